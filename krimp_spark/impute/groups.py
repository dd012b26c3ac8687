"""Filling each group of rows in a gap by a completer of its own, so that no row's result depends on other rows.

How likely a member is depends on what else the gap hides. A completer that is fitted to a table's mix of gaps would
therefore change with every row that is added. Here a group's completer is fitted from the stored model alone. It
knows only the columns' kinds of hole and one gap, so the way that a table numbers its globs does not matter either.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.impute.fills import Fills
from krimp_spark.impute.holes import GapGroup, gap_groups
from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.impute.network.filling import Chooser
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags

_MASKS = 256
_WITH_CELLS = 0.25  # the share of the masks that hide cells too


class GroupedFiller(NamedTuple):
    """Passes each row to the completer of its group. The first four fields are those of every completer."""

    kinds: HoleKinds
    choice: str
    stream: int
    n_shards: int
    outside_gaps: Filler
    shared: Filler  # for the rows in a gap whose group has no completer
    by_group: dict[GapGroup, Filler]

    def fills(self, rows: Rows) -> Itemsets:
        """Return, for each row, the items that are filled in."""
        return self.choose(rows).by_row(rows.size)

    def choose(self, rows: Rows, has_members: Flags | bool = False) -> Fills:
        """Fill the rows' holes, and return the items with their probabilities. See `gap_groups` for `has_members`."""
        parts, in_gap = [], self.kinds.with_unknown_members(rows)
        is_left = in_gap.copy()
        for group, places in gap_groups(rows, self.kinds, has_members) if self.by_group else ():
            if filler := self.by_group.get(group):
                parts.append((places, filler.choose(_with_one_gap(rows.take(places), self.kinds, filler.kinds))))
                is_left[places] = False
        for filler, flags in ((self.outside_gaps, ~in_gap), (self.shared, is_left)):
            parts.append((np.flatnonzero(flags), filler.choose(rows.take(flags))))
        owners, items, probabilities, expected = zip(*((at[own.rows], *own[1:]) for at, own in parts), strict=True)
        return Fills(np.concatenate(owners), np.concatenate(items), np.concatenate(probabilities), np.sum(expected, 0))


Filler = Completer | Chooser | GroupedFiller


def group_kinds(group: GapGroup, kinds: HoleKinds, n_columns: int) -> HoleKinds:
    """Return the kinds of hole that a group's completer knows: a null in each column, and then the group's gap."""
    options = Itemsets.concat([kinds.options.take(np.arange(n_columns)), Itemsets.of([group.hidden])])
    return HoleKinds(options, np.append(kinds.is_cell[:n_columns], False))


def random_masks(kinds: HoleKinds, count: int) -> Itemsets:
    """Return `count` sets of holes to fit a group's completer on, given the group's kinds of hole.

    Each has the gap, unless that hides nothing. Some also have cells, at a rate that varies from mask to mask.
    """
    random = np.random.default_rng(0)
    rates = random.random((_MASKS, 1)) * (random.random((_MASKS, 1)) < _WITH_CELLS)
    is_hole = (random.random((_MASKS, len(kinds.is_cell))) < rates) & kinds.is_cell
    is_hole[:, -1] = kinds.options.lengths[-1] > 0
    return Itemsets.of(map(np.flatnonzero, is_hole)).take(np.arange(count) % _MASKS)


def _with_one_gap(rows: Rows, table_kinds: HoleKinds, own_kinds: HoleKinds) -> Rows:
    """Replace the rows' globs and null sets by the one gap that is the last of `own_kinds`."""
    holes = np.where(table_kinds.is_cell[rows.holes.items], rows.holes.items, len(own_kinds.is_cell) - 1)
    return rows._replace(holes=Itemsets.from_pairs(rows.holes.owners, holes, rows.size))
