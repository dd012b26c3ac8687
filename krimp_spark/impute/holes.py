"""One look at all rows before anything is filled: bounded samples, and which columns cannot be."""

from functools import partial
from typing import NamedTuple

import numpy as np

from krimp_spark.itemsets.rows import HoleKinds, Rows, Sample
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.kernels.arrays import Ints
from krimp_spark.partitions.interface import Partitions

SAMPLE_ROWS = 30_000
_LEAST_KNOWN_ROWS = 50

# Rows that lack a column are told apart if most hold a value that rows with the column all but never do.
_LEAST_LACKING_ROWS = 20
_LEAST_SIGHTINGS = 3
_LEAST_EXPECTED = 5
_ALL_BUT_NEVER = 1 / 50
_MOST = 0.8


class HoleProfile(NamedTuple):
    gaps: Sample  # of the rows with unknown set members
    others: Sample
    supports: Ints  # [item]
    holes: Ints  # [kind]

    @classmethod
    def gather(
        cls, blocks: Partitions[Rows], kinds: HoleKinds, n_items: int, sample_rows: int = SAMPLE_ROWS
    ) -> "HoleProfile":
        return blocks.map(partial(cls.of, kinds=kinds, n_items=n_items, sample_rows=sample_rows)).reduce(cls.merge)

    @classmethod
    def of(cls, rows: Rows, kinds: HoleKinds, n_items: int, sample_rows: int) -> "HoleProfile":
        in_gap = kinds.with_unknown_members(rows)
        return cls(
            Sample.of(rows.take(in_gap), sample_rows),
            Sample.of(rows.take(~in_gap), sample_rows),
            rows.observed.item_counts(n_items),
            rows.holes.item_counts(len(kinds.is_cell)),
        )

    def merge(self, other: "HoleProfile") -> "HoleProfile":
        gaps, others = self.gaps.merge(other.gaps), self.others.merge(other.others)
        return HoleProfile(gaps, others, self.supports + other.supports, self.holes + other.holes)

    @property
    def everything(self) -> Sample:
        return self.gaps.merge(self.others)

    @property
    def n_rows(self) -> int:
        return self.gaps.population + self.others.population

    @property
    def instructive(self) -> Rows:
        """The rows outside the gaps, if there are enough of them."""
        return (self.others if self.others.population >= _LEAST_KNOWN_ROWS else self.everything).rows

    def known(self, kinds: HoleKinds) -> Rows:
        """Rows to learn set members from: as complete as can be had in good number."""
        rows = self.instructive.take(np.arange(min(self.instructive.size, SAMPLE_ROWS)))
        complete = rows.take(~kinds.incomplete(rows))
        return complete if 2 * complete.size >= rows.size else rows


def told_apart(rows: Rows, vocabulary: Vocabulary) -> dict[int, int]:
    """The columns whose holes have no comparable rows, each with the column that gives those rows away."""
    is_null = np.zeros((rows.size, len(vocabulary.columns)), bool)
    nulls = rows.holes.keep_entries(rows.holes.items < len(vocabulary.columns))
    is_null[nulls.owners, nulls.items] = True
    found = {}
    for column, lacks in enumerate(is_null.T):
        if lacks.sum() < _LEAST_LACKING_ROWS:
            continue
        lacking = rows.observed.take(lacks)
        sightings = lacking.item_counts(vocabulary.size)
        elsewhere = rows.observed.take(~lacks).item_counts(vocabulary.size)
        # A value can only be seen in the rows that have its own column.
        odds = (~is_null[~lacks]).sum(axis=0) / np.maximum((~is_null[lacks]).sum(axis=0), 1)
        expected = sightings * odds[vocabulary.item_columns]
        telling = (sightings >= _LEAST_SIGHTINGS) & (expected >= _LEAST_EXPECTED)
        telling &= elsewhere <= _ALL_BUT_NEVER * expected
        if np.mean(lacking.sum_over_items(telling) > 0) >= _MOST:
            found[column] = int(vocabulary.item_columns[np.argmax(sightings * telling)])
    return found
