"""The transformers for scikit-learn, and the other kinds of DataFrame."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import krimp_spark
from krimp_spark.sklearn import KrimpImputer, McmcImputer

BOTH = pytest.mark.parametrize("kind", [KrimpImputer, McmcImputer])


def houses(n_rows=400):
    random = np.random.default_rng(0)
    size = random.normal(100, 20, n_rows)
    rows = pd.DataFrame(
        {"size": size, "garden": 3 * size + random.normal(0, 5, n_rows), "kind": np.where(size > 100, "house", "flat")}
    )
    return rows.mask(random.random(rows.shape) < 0.2).set_axis(np.arange(n_rows)[::-1]), size


@parametrize_with_checks([KrimpImputer(), McmcImputer()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@BOTH
def test_they_beat_the_mean_in_a_cross_validated_pipeline(kind):
    def score(imputer):
        columns = ColumnTransformer([("numbers", imputer, ["size", "garden"]), ("kinds", OneHotEncoder(), ["kind"])])
        return cross_val_score(make_pipeline(columns, LinearRegression()), *houses(), cv=3, error_score="raise").mean()

    assert score(kind()) > score(SimpleImputer()) + 0.02


@BOTH
def test_a_row_is_filled_alike_in_any_company_and_any_container(kind):
    rows, _ = houses()
    imputer = pickle.loads(pickle.dumps(clone(kind()).fit(rows)))
    filled = imputer.transform(rows)
    assert filled.dtypes.equals(rows.dtypes)
    assert filled.index.equals(rows.index)
    assert filled.isna().sum().tolist() == [0, 0, rows.kind.isna().sum() * (kind is McmcImputer)]
    pd.testing.assert_frame_equal(
        imputer.transform(rows[::-7].reset_index(drop=True)), filled[::-7].reset_index(drop=True)
    )
    assert imputer.transform(pl.from_pandas(rows)).equals(pl.from_pandas(filled))
    assert imputer.set_output(transform="polars").transform(rows).columns == list(rows.columns)


def test_an_array_may_hold_categories_and_may_be_drawn_for():
    rows, _ = houses()
    codes = np.column_stack([rows["size"], rows.kind.map({"flat": 0.5, "house": 2.5})])
    filled = KrimpImputer(categorical=[1], choice="draw").fit_transform(codes)
    assert set(filled[:, 1]) == {0.5, 2.5}
    assert not pd.isna(KrimpImputer().fit_transform(rows.to_numpy())).any()
    with pytest.raises(krimp_spark.InputError, match="likeliest or draw"):
        KrimpImputer(choice="balanced").fit(rows)


def test_they_do_not_import_spark():
    program = "from krimp_spark.sklearn import *; McmcImputer().fit_transform([[1], [2], [4.5]])"
    program += "; import sys; print(*sys.modules)"
    assert "pyspark" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()


@pytest.mark.parametrize("imputer", [krimp_spark.KrimpImputer(imputations=2), krimp_spark.McmcImputer(imputations=2)])
def test_polars_and_arrow_come_back_in_their_own_types_with_the_rows_of_pandas(imputer):
    rows = houses()[0].assign(row_id=range(400))
    expected = imputer.fit_transform(rows)
    frame = pl.from_pandas(rows).cast({"kind": pl.Enum(["house", "flat", "tent"])})
    filled, table = imputer.fit_transform(frame), imputer.fit_transform(frame.to_arrow())
    assert filled.schema == pl.Schema({**frame.schema, "imputed": pl.List(pl.String), "imputation": pl.Int32})
    assert isinstance(table, pa.Table)
    assert table.to_pylist() == filled.to_dicts() == pa.Table.from_pandas(expected, preserve_index=False).to_pylist()
    means = [
        krimp_spark.pool(each, lambda own: (np.mean(own["size"].to_numpy()), 1.0)) for each in (expected, filled, table)
    ]
    assert means[0] == means[1] == means[2]
