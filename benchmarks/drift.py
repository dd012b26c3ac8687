"""Whether a model of one half of a table raises an alarm on the other half, as it is and with one column changed."""

import numpy as np
import pandas as pd
from harness import arguments, header, row

from krimp_spark import KrimpImputer
from krimp_spark.api.common import opened
from krimp_spark.impute.model_files import TableModel
from krimp_spark.impute.pipeline import impute
from krimp_spark.settings.schema import Settings

SPLITS = 20


def drifted(rows: pd.DataFrame, model: TableModel) -> list[str]:
    with opened(rows, Settings()) as given:
        return impute(given.table, given.settings, model).drift.columns


def with_holes(rows: pd.DataFrame, share: float, random: np.random.Generator) -> pd.DataFrame:
    return rows.mask(random.random(rows.shape) < share)


def recoded(cells: pd.Series) -> pd.Series:
    """Numbers get another unit, and each category takes the name of the next most frequent."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells * 12
    names = cells.value_counts().index
    return cells.map(dict(zip(names, np.roll(names, -1), strict=True)))


if __name__ == "__main__":
    table = pd.read_csv(arguments(__doc__).parse_args().data / "tables/adult.csv", keep_default_na=False)
    alarms = []
    for seed in range(SPLITS):
        random = np.random.default_rng(seed)
        is_first = random.permutation(len(table)) < len(table) / 2
        model, others = KrimpImputer(seed=seed).fit(with_holes(table[is_first], 0.05, random)).fitted, table[~is_first]
        alarms.append([bool(drifted(with_holes(others, share, random), model)) for share in (0, 0.05, 0.3)])
    header("Splits", "Alarms with no holes", "With 5%, as in fitting", "With 30%")
    row(SPLITS, *np.sum(alarms, axis=0))
    print()
    header("Column", "Named if shuffled", "Named if recoded")
    for name, cells in others.items():
        changes = random.permutation(cells.to_numpy()), recoded(cells)
        row(
            name,
            *(", ".join(drifted(with_holes(others.assign(**{name: new}), 0.05, random), model)) for new in changes),
        )
