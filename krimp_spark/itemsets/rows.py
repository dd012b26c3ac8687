"""Rows of a table as items, and bounded digests of any number of them."""

from typing import NamedTuple

import numpy as np

from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags, Ints, Words
from krimp_spark.kernels.randomness import lowest_keys
from krimp_spark.partitions.interface import Partitions

ITEMS_PER_ROW = 50  # a budget of rows also caps their items, at this many a row on average


class Rows(NamedTuple):
    observed: Itemsets
    holes: Itemsets  # numbers into `HoleKinds`
    keys: Words  # random, and fixed by each row's id and the seed

    @classmethod
    def concat(cls, *parts: Rows) -> Rows:
        return cls(
            Itemsets.concat([part.observed for part in parts]),
            Itemsets.concat([part.holes for part in parts]),
            np.concatenate([part.keys for part in parts]),
        )

    @property
    def size(self) -> int:
        return len(self.keys)

    def take(self, chosen: Ints | Flags) -> Rows:
        return Rows(self.observed.take(chosen), self.holes.take(chosen), self.keys[chosen])


class HoleKinds(NamedTuple):
    """What a hole may hide: exactly one of its options if it is a cell, or else any subset of them."""

    options: Itemsets
    is_cell: Flags

    def among(self, rows: Rows, kinds: Flags) -> Flags:
        """Which rows have a hole of the flagged kinds that could be filled."""
        return rows.holes.sum_over_items(kinds & (self.options.lengths > 0)) > 0

    def incomplete(self, rows: Rows) -> Flags:
        return self.among(rows, np.ones_like(self.is_cell))

    def with_unknown_members(self, rows: Rows) -> Flags:
        return self.among(rows, ~self.is_cell)

    def without(self, kinds: list[int], items: Flags) -> HoleKinds:
        """The same kinds, but holes of the given ones are never filled, nor is any with a flagged item."""
        dropped = np.isin(self.options.owners, kinds) | items[self.options.items]
        return self._replace(options=self.options.keep_entries(~dropped))


class Sample(NamedTuple):
    """The rows with the lowest keys: a uniform sample that does not depend on how rows are split up."""

    rows: Rows
    population: int
    budget: int

    @classmethod
    def of(cls, rows: Rows, budget: int) -> Sample:
        lowest = lowest_keys(rows.keys, budget)
        lengths = (rows.observed.lengths + rows.holes.lengths)[lowest]
        items_before = np.cumsum(lengths) - lengths
        return cls(rows.take(lowest[items_before < ITEMS_PER_ROW * budget]), rows.size, budget)

    def merge(self, other: Sample) -> Sample:
        merged = Sample.of(Rows.concat(self.rows, other.rows), self.budget)
        return merged._replace(population=self.population + other.population)


class RowSummary(NamedTuple):
    """What the driver sees of the observed items: all distinct rows while they fit, and a sample."""

    distinct: Itemsets | None
    sample: Sample

    @classmethod
    def gather(cls, blocks: Partitions[Rows], budget: int, sample_rows: int) -> RowSummary:
        def of(rows: Rows) -> RowSummary:
            return cls(_distinct_within([rows.observed], budget), Sample.of(rows, min(budget, sample_rows)))

        def merge(one: RowSummary, other: RowSummary) -> RowSummary:
            return cls(_distinct_within([one.distinct, other.distinct], budget), one.sample.merge(other.sample))

        return blocks.map(of).reduce(merge)

    @property
    def n_rows(self) -> int:
        return self.sample.population

    @property
    def exact(self) -> bool:
        return self.distinct is not None

    def transactions(self) -> Itemsets:
        return self.sample.rows.observed.distinct() if self.distinct is None else self.distinct


def _distinct_within(parts: list[Itemsets | None], budget: int) -> Itemsets | None:
    fitting = [part for part in parts if part is not None]
    if len(fitting) < len(parts):
        return None
    distinct = Itemsets.concat(fitting).distinct()
    return distinct if distinct.size <= budget and len(distinct.items) <= ITEMS_PER_ROW * budget else None
