"""The profile of a table's holes, gathered in one pass before anything is filled.

A hole is a null cell, a null set, or a glob of unknown set members. A row with either of the last two is in a gap.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from krimp_spark.itemsets.rows import HoleKinds, Rows, Sample
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.partitions.interface import Partitions

SAMPLE_ROWS = 30_000
MOST_GAP_GROUPS = 32  # each costs a fit, and a completer that is sent to every partition
_LEAST_KNOWN_ROWS = 50

# Rows that lack a column are told apart if most hold a value that rows with the column all but never do.
_LEAST_LACKING_ROWS = 20
_LEAST_SIGHTINGS = 3
_LEAST_EXPECTED = 5
_ALL_BUT_NEVER = 1 / 50
_MOST = 0.8


class GapGroup(NamedTuple):
    """The rows whose holes hide the same set members, and that alike do or do not show any member.

    The second matters because a row that shows none is likely to have had some of the hidden ones.
    """

    hidden: tuple[int, ...]  # items
    shows_member: bool


class HoleProfile(NamedTuple):
    """Exact counts of a table's items and holes, and bounded samples of its rows. Profiles of parts merge."""

    gaps: Sample  # of the rows with unknown set members
    others: Sample  # of all other rows
    supports: Ints  # [item]: how many rows hold it
    holes: Ints  # [kind]: how many rows have it
    groups: frozenset[GapGroup]  # those of all rows, but only some if there are more than `MOST_GAP_GROUPS`

    @classmethod
    def gather(
        cls, blocks: Partitions[Rows], kinds: HoleKinds, n_items: int, sample_rows: int = SAMPLE_ROWS
    ) -> HoleProfile:
        """Profile all blocks. Each of the two samples has at most `sample_rows` rows."""
        return blocks.map(partial(cls.of, kinds=kinds, n_items=n_items, sample_rows=sample_rows)).reduce(cls.merge)

    @classmethod
    def of(cls, rows: Rows, kinds: HoleKinds, n_items: int, sample_rows: int) -> HoleProfile:
        in_gap = kinds.with_unknown_members(rows)
        groups = [group for group, _ in islice(gap_groups(rows, kinds), MOST_GAP_GROUPS + 1)]
        # A row that seems to show no member may show one that is not in the vocabulary.
        groups += [group._replace(shows_member=True) for group in groups]
        return cls(
            Sample.of(rows.take(in_gap), sample_rows),
            Sample.of(rows.take(~in_gap), sample_rows),
            rows.observed.item_counts(n_items),
            rows.holes.item_counts(len(kinds.is_cell)),
            frozenset(groups),
        )

    def merge(self, other: HoleProfile) -> HoleProfile:
        gaps, others = self.gaps.merge(other.gaps), self.others.merge(other.others)
        groups = frozenset(islice(self.groups | other.groups, MOST_GAP_GROUPS + 1))
        return HoleProfile(gaps, others, self.supports + other.supports, self.holes + other.holes, groups)

    def has_holes(self, kinds: HoleKinds, among: Flags | bool = True) -> bool:
        """Return whether any row has a hole that can be filled, of any kind or of those flagged in `among`."""
        return bool(self.holes[(kinds.options.lengths > 0) & among].any())

    @property
    def everything(self) -> Sample:
        """A sample of all rows, in a gap or not."""
        return self.gaps.merge(self.others)

    @property
    def n_rows(self) -> int:
        return self.gaps.population + self.others.population

    @property
    def training_rows(self) -> Rows:
        """The sampled rows outside the gaps, or all sampled rows if those are too few."""
        return (self.others if self.others.population >= _LEAST_KNOWN_ROWS else self.everything).rows

    def known(self, kinds: HoleKinds) -> Rows:
        """Return the rows to calibrate on: the complete training rows, or all of them if under half are complete."""
        rows = self.training_rows.take(np.arange(min(self.training_rows.size, SAMPLE_ROWS)))
        complete = rows.take(~kinds.incomplete(rows))
        return complete if 2 * complete.size >= rows.size else rows


def gap_groups(rows: Rows, kinds: HoleKinds, has_members: Flags | bool = False) -> Iterator[tuple[GapGroup, Ints]]:
    """Yield each group among the rows that have unknown set members, with the numbers of its rows.

    `has_members` flags rows that count as showing a member even if none of theirs is an item.
    """
    in_gap = np.flatnonzero(kinds.with_unknown_members(rows))
    observed, holes = rows.observed.take(in_gap), rows.holes.take(in_gap)
    is_member = np.isin(observed.items, kinds.options.take(~kinds.is_cell).items)
    gaps = holes.keep_entries(~kinds.is_cell[holes.items])
    hidden = hidden_items(gaps.distinct(), kinds)
    shows_member = (observed.keep_entries(is_member).lengths > 0) | np.broadcast_to(has_members, rows.size)[in_gap]
    distinct, numbers = hidden.distinct(), 2 * hidden.classes()[gaps.classes()] + shows_member
    for number in np.unique(numbers).tolist():
        yield GapGroup(tuple(distinct.at(number // 2).tolist()), bool(number % 2)), in_gap[numbers == number]


def hidden_items(holes: Itemsets, kinds: HoleKinds) -> Itemsets:
    """Return, for each set of holes, all the items that it could hide."""
    each = kinds.options.take(holes.items)
    return Itemsets.from_pairs(holes.owners[each.owners], each.items, holes.size)._replace(counts=holes.counts)


def told_apart(rows: Rows, vocabulary: Vocabulary) -> dict[int, int]:
    """Find the columns that cannot be filled, because no row that has them is like the rows that lack them.

    An example is a log of two sites, of which only one records the device. The result maps each such column's
    position to that of the column whose values set the two kinds of row apart.
    """
    is_null = np.zeros((rows.size, len(vocabulary.columns)), bool)
    nulls = rows.holes.keep_entries(rows.holes.items < len(vocabulary.columns))
    is_null[nulls.owners, nulls.items] = True
    observed, lacking = rows.observed, is_null.astype(np.float32)
    holds = csr_array(
        (np.ones(len(observed.items), np.float32), observed.items, observed.starts), (rows.size, vocabulary.size)
    )
    sightings, totals = lacking.T @ holds, observed.item_counts(vocabulary.size)
    # A value can only be seen in the rows that have its own column.
    beside = lacking.T @ (1 - lacking)
    odds = (np.sum(~is_null, axis=0) - beside) / np.maximum(beside, 1)
    found = {}
    for column in np.flatnonzero(is_null.sum(axis=0) >= _LEAST_LACKING_ROWS).tolist():
        expected = sightings[column] * odds[column, vocabulary.item_columns]
        telling = (sightings[column] >= _LEAST_SIGHTINGS) & (expected >= _LEAST_EXPECTED)
        telling &= totals - sightings[column] <= _ALL_BUT_NEVER * expected
        if telling.any() and np.mean(observed.take(is_null[:, column]).sum_over_items(telling) > 0) >= _MOST:
            found[column] = int(vocabulary.item_columns[np.argmax(sightings[column] * telling)])
    return found
