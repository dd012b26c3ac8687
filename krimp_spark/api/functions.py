"""The jobs that fit nothing, as plain functions. `settings` is a dict in the shape of the TOML file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from krimp_spark.api.common import Frame, opened, settings_of
from krimp_spark.errors import InputError
from krimp_spark.evaluation.pipeline import Experiment, scores_table
from krimp_spark.evaluation.sampling import draw_sample
from krimp_spark.itemsets import pipeline as itemsets
from krimp_spark.logs import pipeline as sessions
from krimp_spark.logs.sessions.tables import sessions_table
from krimp_spark.partitions.spark import Spark
from krimp_spark.pooling.rubin import Pooled, rubins_rules
from krimp_spark.storage.dataframes import as_frame
from krimp_spark.tables.encoding import learn_encoding
from krimp_spark.tables.roles import IMPUTATION

Given = Mapping[str, Any] | None


def sessionise(spark: SparkSession, *logs: str | PathLike[str] | DataFrame, settings: Given = None) -> DataFrame:
    """One row a session, from files, folders, globs, or tables of events. The sessions stay in Spark's cache."""
    own = settings_of(settings, {})
    engine = Spark(spark, own.spark.partitions)
    result = sessions.sessionise(engine, [str(log) if isinstance(log, PathLike) else log for log in logs], own)
    output = sessions_table(result.schema)
    return as_frame(engine, result.batches.flat_map(output.rows), output.schema).persist()


def closed_itemsets(table: DataFrame, min_support: int | str | None = None, settings: Given = None) -> DataFrame:
    """The columns `items` and `freq`. `min_support` is a number of rows, or a share such as "0.5%"."""
    if isinstance(table, pd.DataFrame):
        raise InputError("closed_itemsets takes a Spark DataFrame. Make one with spark.createDataFrame.")
    with opened(table, settings_of(settings, {"krimp__min_support": min_support})) as (_, rows, own):
        encoding = learn_encoding(rows, own.table, own.krimp.max_values).not_empty()
        mined = itemsets.mine(encoding.rows(rows, own), encoding.vocabulary, encoding.least_support, own.krimp)
    return as_frame(Spark(table.sparkSession), mined.itemsets, itemsets.SCHEMA)


def evaluate(
    table: Frame, methods: Sequence[str] | None = None, mechanism: str | None = None, settings: Given = None
) -> pd.DataFrame:
    """Hide known values, refill them by each method, and give a row of scores for each method and repeat."""
    with opened(
        table, settings_of(settings, {"evaluate__methods": methods, "evaluate__mechanism": mechanism})
    ) as given:
        experiment = Experiment(draw_sample(given.table, given.settings), given.settings)
    return scores_table(experiment.trials(experiment.named_methods())).to_pandas()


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
