"""The jobs that fit nothing, as plain functions. `settings` is a dict in the shape of the TOML file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from krimp_spark.api.common import Frame, as_source, is_frame, opened, settings_of
from krimp_spark.errors import InputError
from krimp_spark.evaluation.pipeline import Experiment, scores_table
from krimp_spark.evaluation.sampling import draw_sample
from krimp_spark.itemsets import pipeline as itemsets
from krimp_spark.logs import pipeline as sessions
from krimp_spark.logs.repair import pipeline as repairing
from krimp_spark.logs.sessions.tables import sessions_table
from krimp_spark.logs.traffic.table import TRAFFIC, traffic
from krimp_spark.partitions.progress import log
from krimp_spark.partitions.spark import Spark
from krimp_spark.pooling.pipeline import refuse_repaired_log
from krimp_spark.pooling.rubin import Pooled, rubins_rules
from krimp_spark.report.findings import finding_notes
from krimp_spark.storage.dataframes import as_frame
from krimp_spark.tables.encoding import learn_encoding
from krimp_spark.tables.roles import IMPUTATION, is_sessions

Given = Mapping[str, Any] | None


def sessionise(spark: SparkSession, *logs: str | PathLike[str] | DataFrame, settings: Given = None) -> DataFrame:
    """One row a session, from files, folders, globs, or tables of events. The sessions stay in Spark's cache."""
    own = settings_of(settings, {})
    engine = Spark(spark, own.spark.partitions)
    result = sessions.sessionise(engine, _sources(logs), own)
    output = sessions_table(result.schema)
    return as_frame(engine, result.batches.flat_map(output.rows), output.schema).persist()


class Repaired(NamedTuple):
    views: DataFrame
    sessions: DataFrame
    traffic: DataFrame


def repair(spark: SparkSession, *logs: str | PathLike[str] | DataFrame, settings: Given = None) -> Repaired:
    """The three tables of the command `repair`. What they are made of stays in Spark's cache."""
    own = settings_of(settings, {})
    engine, sources = Spark(spark, own.spark.partitions), _sources(logs)
    result = repairing.repair(sessions.sessionise(engine, sources, own, own.repair.history_days), own)
    for note in finding_notes(result.findings):
        log.warning(note)
    batches = result.batches.cache()
    tables = {name: as_frame(engine, batches.flat_map(each.rows), each.schema) for name, each in result.outputs.items()}
    return Repaired(traffic=as_frame(engine, traffic(result), TRAFFIC), **tables)


def _sources(logs: Sequence[Any]) -> list[Any]:
    return [str(source) if isinstance(source, PathLike) else source for source in logs]


def closed_itemsets(table: DataFrame, min_support: int | str | None = None, settings: Given = None) -> DataFrame:
    """The columns `items` and `freq`. `min_support` is a number of rows, or a share such as "0.5%"."""
    if is_frame(table):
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
    rows = nw.from_native(data) if is_frame(data) else data
    if IMPUTATION not in rows.columns:
        raise InputError(f"Pooling needs a multiple imputation, with its column '{IMPUTATION}'. Ask for 5 imputations.")
    native = nw.to_native if is_frame(data) else lambda frame: frame
    if is_sessions(rows.columns):
        names = [name for name in ("pages", "pages_unknown", "entry_page", "origin") if name in rows.columns]
        refuse_repaired_log(as_source(native(rows.select(names))))
    distinct = rows.select(IMPUTATION)
    numbers = distinct.unique().rows() if is_frame(data) else distinct.distinct().collect()
    results = [estimate(native(rows.filter(rows[IMPUTATION] == number))) for (number,) in sorted(numbers)]
    if np.shape(results)[1:] != (2,):
        raise InputError(
            "The function given to pool must return two figures: an estimate and its squared standard error."
        )
    values, variances = zip(*results, strict=True)
    return rubins_rules(values, variances, complete_df, confidence)
