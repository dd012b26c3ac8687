"""The forest imputers that `impute` is measured against. Each takes and gives a pandas DataFrame."""

import os
import warnings

import miceforest
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

ROUNDS, TREES = 3, 100


def missforest(holes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Stekhoven and Bühlmann's method on scikit-learn's forests, with categories as their codes."""
    values = {name: pd.factorize(holes[name], sort=True) for name in holes.select_dtypes(exclude="number")}
    table = holes.assign(**{name: np.where(codes < 0, np.nan, codes) for name, (codes, _) in values.items()})
    table = table.astype(float).fillna(
        {name: table[name].mode()[0] if name in values else table[name].mean() for name in table}
    )
    for name in list(holes.isna().sum().loc[lambda count: count > 0].sort_values().index) * ROUNDS:
        kind, lacks = RandomForestClassifier if name in values else RandomForestRegressor, holes[name].isna()
        forest, others = kind(TREES, max_features="sqrt", n_jobs=-1, random_state=seed), table.drop(columns=name)
        table.loc[lacks, name] = forest.fit(others[~lacks], table[name][~lacks]).predict(others[lacks])
    return table.assign(**{name: texts[table[name].astype(int)] for name, (_, texts) in values.items()})


def mice(holes: pd.DataFrame, seed: int, strategy: str = "normal") -> pd.DataFrame:
    texts = list(holes.select_dtypes(exclude="number"))
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(
            holes.astype(dict.fromkeys(texts, "category")), mean_match_strategy=strategy, random_state=seed
        )
        kernel.mice(ROUNDS, num_threads=os.cpu_count())
        return kernel.complete_data().astype(dict.fromkeys(texts, object))


def fast_mice(holes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Draws categories from their predicted chances. Matching on them, the default, fails where a value is rare."""
    return mice(holes, seed, "fast")
