"""Counting every column's values in one pass. Only the most frequent reach the driver."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Window
from pyspark.sql import functions as F

from krimp_spark.engine.spark_partitions import Batches, SparkPartitions
from krimp_spark.engine.table import Table
from krimp_spark.itemsets.vocabulary import value_counts
from krimp_spark.partitions.progress import stage

FEW_VALUES = 50
_DRIVER_VALUES = 1_000_000

Ranked = tuple[int, str, int, int, int]  # a column, a value, its count, and the column's distinct and observed values


class ValueCounts(NamedTuple):
    """One column's most frequent values, and how many there are in all."""

    counts: dict[str, int]
    n_distinct: int
    n_observed: int


def profiles_of(table: Table, limits: Mapping[str, int], only_if_few: Collection[str] = ()) -> dict[str, ValueCounts]:
    """`limits` gives the columns, and how many values to keep of each."""
    names = list(limits)
    profiles = {name: ValueCounts({}, 0, 0) for name in names}
    if not names:
        return profiles

    def count(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for position, name in enumerate(names):
                values, counts = value_counts(batch[name])
                counted = pa.record_batch([np.full(len(values), position), values, counts], ["at", "value", "n"])
                yield counted[: FEW_VALUES + 1] if name in only_if_few else counted

    counted, most = table.batches(names).stream(count), list(limits.values())
    with stage("profile", "Counting values"):
        budget = np.inf if table.fits_memory else _DRIVER_VALUES
        here = counted.map(lambda batch: pa.table(batch)).reduce(partial(_within, budget)) if table.scan else None
        ranked = _ranked_on_spark(counted.to_spark(), most) if here is None else _ranked_here(_summed(here), most)
        for position, value, n, n_distinct, n_observed in ranked:
            name = names[position]
            profiles[name] = ValueCounts(profiles[name].counts, n_distinct, n_observed)
            profiles[name].counts[value] = n
    return profiles


def _within(budget: float, one: pa.Table | None, other: pa.Table | None) -> pa.Table | None:
    """Both counts, or None once they hold more distinct values than the driver can afford."""
    if one is None or other is None:
        return None
    both = pa.concat_tables([one, other])
    if len(both) <= 2 * budget:
        return both
    return summed if len(summed := _summed(both)) <= budget else None


def _summed(counts: pa.Table) -> pa.Table:
    sums = counts.group_by(["at", "value"], use_threads=False).aggregate([("n", "sum")])
    return sums.select(["at", "value", "n_sum"]).rename_columns(counts.column_names)


def _ranked_here(counts: pa.Table, limits: list[int]) -> Iterator[Ranked]:
    counts = counts.sort_by([("at", "ascending"), ("n", "descending"), ("value", "ascending")])
    starts = np.searchsorted(counts["at"], np.arange(len(limits) + 1))
    for position, limit in enumerate(limits):
        own = counts[starts[position] : starts[position + 1]]
        n_observed = int(own["n"].to_numpy().sum())
        yield from ((position, row["value"], row["n"], len(own), n_observed) for row in own[:limit].to_pylist())


def _ranked_on_spark(counted: SparkPartitions[pa.RecordBatch], limits: list[int]) -> Iterator[Ranked]:
    counts = counted.to_frame("at long, value string, n long").groupBy("at", "value").agg(F.sum("n").alias("n"))
    whole = Window.partitionBy("at")
    ranked = counts.select(
        "*",
        F.count("*").over(whole).alias("n_distinct"),
        F.sum("n").over(whole).alias("n_observed"),
        F.row_number().over(whole.orderBy(F.desc("n"), "value")).alias("rank"),
    )
    limit = F.array(*map(F.lit, limits))[F.col("at")]
    return (tuple(row[:-1]) for row in sorted(ranked.where(F.col("rank") <= limit).collect(), key=lambda row: row.rank))
