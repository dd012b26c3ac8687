"""The jobs that fit nothing, as plain functions. `settings` is a dict in the shape of the TOML file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from krimp_spark.api.common import Frame, opened, settings_of
from krimp_spark.engine.writing import as_frame
from krimp_spark.errors import InputError
from krimp_spark.evaluation.trials import SCORES, Experiment
from krimp_spark.frames import patterns, sessions
from krimp_spark.frames.encoding import IMPUTATION
from krimp_spark.frames.evaluation import sampled
from krimp_spark.frames.parsing import parse_logs
from krimp_spark.pooling.rubin import Pooled, rubins_rules

Given = Mapping[str, Any] | None


def sessionise(spark: SparkSession, *logs: str | PathLike[str] | DataFrame, settings: Given = None) -> DataFrame:
    """One row a session, from files, folders, globs, or tables of events. The sessions stay in Spark's cache."""
    own = settings_of(settings, {})
    parsed = parse_logs(spark, [str(log) if isinstance(log, PathLike) else log for log in logs], own.logs)
    return as_frame(sessions.sessionise(parsed, own).everything, sessions.published())


def closed_itemsets(table: DataFrame, min_support: int | str | None = None, settings: Given = None) -> DataFrame:
    """The columns `items` and `freq`. `min_support` is a number of rows, or a share such as "0.5%"."""
    if isinstance(table, pd.DataFrame):
        raise InputError("closed_itemsets takes a Spark DataFrame. Make one with spark.createDataFrame.")
    mined = patterns.closed_itemsets(*opened(table, settings_of(settings, {"krimp__min_support": min_support})))
    return as_frame(mined.source, mined.itemsets)


def evaluate(
    table: Frame, methods: Sequence[str] | None = None, mechanism: str | None = None, settings: Given = None
) -> pd.DataFrame:
    """Hide known values, refill them by each method, and give a row of scores for each method and repeat."""
    given, own = opened(table, settings_of(settings, {"evaluate__methods": methods, "evaluate__mechanism": mechanism}))
    sample = sampled(given, own)
    rows = [trial.row for trial in Experiment(sample.truth, sample.legend, own).trials()]
    return pd.DataFrame(rows, columns=["method", "repeat", *SCORES]).astype(dict.fromkeys(SCORES, float))


def pool(
    data: Frame, estimate: Callable[[Any], tuple[float, float]], complete_df: float = np.inf, confidence: float = 0.95
) -> Pooled:
    """Pool any estimate. `estimate` takes one imputation's rows, and gives a value and its squared standard error."""
    if IMPUTATION not in data.columns:
        raise InputError(f"Pooling needs a multiple imputation, with its column '{IMPUTATION}'. Ask for 5 imputations.")
    if isinstance(data, pd.DataFrame):
        numbers = data[IMPUTATION].unique().tolist()
    else:
        numbers = [row[0] for row in data.select(IMPUTATION).distinct().collect()]
    results = [estimate(data[data[IMPUTATION] == number]) for number in sorted(numbers)]
    if np.shape(results)[1:] != (2,):
        raise InputError(
            "The function given to pool must return two figures: an estimate and its squared standard error."
        )
    values, variances = zip(*results, strict=True)
    return rubins_rules(values, variances, complete_df, confidence)
