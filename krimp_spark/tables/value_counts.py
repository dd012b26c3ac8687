"""Counting how often each value occurs in some columns. Only the most frequent values are kept."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.itemsets.vocabulary import value_counts
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.randomness import text_hashes
from krimp_spark.kernels.spellings import merged_spellings
from krimp_spark.partitions.progress import stage
from krimp_spark.partitions.shards import sharded
from krimp_spark.tables.table import Table

FEW_VALUES = 50
DRIVER_BYTES = 40_000_000
_CELLS_PER_SHARD = 2_000_000


class ValueCounts(NamedTuple):
    """One column's values. A member of a set counts once in each row that holds it."""

    counts: dict[str, int]  # of the most frequent values, from the top
    n_distinct: int
    n_observed: int

    def with_spellings_merged(self) -> ValueCounts:
        counts = merged_spellings(self.counts)
        return ValueCounts(counts, self.n_distinct - len(self.counts) + len(counts), self.n_observed)


class _Top(NamedTuple):
    """The most frequent values of each column, and how many there are in all."""

    counts: pa.Table  # the column's position, the value, and its count
    n_distinct: Ints
    n_observed: Ints

    @classmethod
    def of(cls, counts: pa.Table, limits: list[int]) -> _Top:
        counts = _summed(counts).sort_by([("column", "ascending"), ("n", "descending"), ("value", "ascending")])
        columns = counts["column"].to_numpy()
        ranks = np.arange(len(counts)) - np.searchsorted(columns, columns)
        n_observed = np.bincount(columns, counts["n"], len(limits)).astype(np.int64)
        return cls(
            counts.filter(ranks < np.take(limits, columns)), np.bincount(columns, minlength=len(limits)), n_observed
        )

    def merge(self, other: _Top, limits: list[int]) -> _Top:
        """The two must have no value in common."""
        counts = _Top.of(pa.concat_tables([self.counts, other.counts]), limits).counts
        return _Top(counts, self.n_distinct + other.n_distinct, self.n_observed + other.n_observed)


def count_values(table: Table, limits: Mapping[str, int], only_if_few: Collection[str] = ()) -> dict[str, ValueCounts]:
    """Count the columns in `limits`, which says how many values to keep of each.

    Of a column in `only_if_few` that has more than `FEW_VALUES`, the result shows only that it has. The counts are
    merged on the driver if they fit, and otherwise in shards by value.
    """
    names, most = list(limits), list(limits.values())
    if not names:
        return {}

    def count(batch: pa.RecordBatch) -> pa.RecordBatch:
        parts = []
        for position, name in enumerate(names):
            values, counts = value_counts(batch[name])
            own = pa.record_batch([np.full(len(values), position), values, counts], ["column", "value", "n"])
            parts.append(own[: FEW_VALUES + 1] if name in only_if_few else own)
        return pa.concat_batches(parts)

    with stage("count", "Counting values"):
        counted = table.batches(names).map(count)
        if (everything := counted.map(pa.table).reduce(_within_budget)) is not None:
            top = _Top.of(everything, most)
        else:
            n_shards = max(counted.n_cores, table.n_rows * len(names) // _CELLS_PER_SHARD)
            shards = sharded(counted, lambda batch: text_hashes(batch["value"]), n_shards)
            top = shards.map(lambda shard: _Top.of(pa.table(shard[1]), most)).reduce(partial(_Top.merge, limits=most))
    found = [ValueCounts({}, *totals) for totals in zip(top.n_distinct.tolist(), top.n_observed.tolist(), strict=True)]
    for position, value, n in zip(*top.counts.to_pydict().values(), strict=True):
        found[position].counts[value] = n
    return dict(zip(names, found, strict=True))


def _within_budget(one: pa.Table | None, other: pa.Table | None) -> pa.Table | None:
    """Return both counts, or None once their distinct values take more memory than the driver can afford."""
    if one is None or other is None:
        return None
    both = pa.concat_tables([one, other])
    if both.get_total_buffer_size() <= 2 * DRIVER_BYTES:
        return both
    return summed if (summed := _summed(both)).nbytes <= DRIVER_BYTES else None


def _summed(counts: pa.Table) -> pa.Table:
    sums = counts.group_by(["column", "value"], use_threads=False).aggregate([("n", "sum")])
    return sums.select(["column", "value", "n_sum"]).rename_columns(counts.column_names)
