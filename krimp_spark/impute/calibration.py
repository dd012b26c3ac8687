"""Rows on which to calibrate how often set members are filled in.

The holes of the rows in gaps are cut into rows whose members are known, which is called amputation. A method fills
those rows as it will fill the real ones, and adjusts itself until each member comes back as often as it was hidden.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.impute.holes import hidden_items
from krimp_spark.itemsets.rows import HoleKinds, Rows, Sample
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.randomness import derive

_LEAST_ROWS = 20


class CalibrationSet(NamedTuple):
    """Amputed rows, and the true counts of the members that were removed from them."""

    rows: Rows
    hidden: Floats  # [item]: how often it was hidden in those rows
    vanished: float  # the estimated number of members in rows that the gaps removed completely


def too_seldom_known(known: Rows, kinds: HoleKinds, is_member: Flags) -> Flags:
    """Flag the members whose presence or absence fewer than `_LEAST_ROWS` rows show. They are never filled in."""
    return is_member & (_times_known(known, kinds, len(is_member)) < _LEAST_ROWS)


def ampute(
    known: Rows, gaps: Sample, kinds: HoleKinds, is_member: Flags, shows_member: bool | None = None
) -> CalibrationSet:
    """Give each known row the holes of a random row in `gaps`, and remove the items that those holes hide.

    If `shows_member` is True, only the rows that still show a set member are kept, and if it is False, only the
    others. If it is None, the gaps decide. A session whose pages all lie in a gap leaves no row, so if the gaps have
    far fewer empty rows than amputation makes, the empty ones are dropped. All rows are kept if too few would remain.
    """
    n_items = len(is_member)
    if not gaps.rows.size or not known.size:
        return CalibrationSet(known.take(np.zeros(0, int)), np.zeros(n_items), 0.0)
    donors = (derive(known.keys, 0) % np.uint64(gaps.rows.size)).astype(np.int64)
    holes, observed = gaps.rows.holes.take(donors), known.observed
    is_hidden = _hidden_by(holes, observed, kinds, n_items)
    shown = observed.keep_entries(~is_hidden)
    # A member seen in spite of a row's own gap says nothing of how often it occurs.
    is_target = is_hidden & is_member[observed.items] & ~_hidden_by(known.holes, observed, kinds, n_items)
    hidden = observed.keep_entries(is_target)

    is_empty = shown.sum_over_items(is_member) == 0
    # A few rows in a gap may look empty only because their members are not in the vocabulary.
    if shows_member is None and np.mean(gaps.rows.observed.sum_over_items(is_member) == 0) < np.mean(is_empty) / 2:
        shows_member = True
    kept = is_empty != shows_member  # all rows, if that is still None
    kept |= kept.sum() < _LEAST_ROWS
    vanished = hidden.lengths[is_empty & ~kept].sum() * gaps.population / kept.sum()
    share_known = np.maximum(_times_known(known, kinds, n_items), 1) / known.size
    own_cells = known.holes.keep_entries(kinds.is_cell[known.holes.items])
    rows = Rows(shown, own_cells.union(holes), known.keys).take(kept)
    return CalibrationSet(rows, hidden.take(kept).item_counts(n_items) / share_known, float(vanished))


def _times_known(rows: Rows, kinds: HoleKinds, n_items: int) -> Ints:
    """Return, for each item, the number of rows in which no hole hides it."""
    return rows.size - hidden_items(rows.holes.distinct(), kinds).item_counts(n_items)


def _hidden_by(holes: Itemsets, observed: Itemsets, kinds: HoleKinds, n_items: int) -> Flags:
    """Flag the entries of `observed` that the holes of their own row would hide."""
    options, shape_of_row = hidden_items(holes.distinct(), kinds), holes.classes()
    return np.isin(shape_of_row[observed.owners] * n_items + observed.items, options.owners * n_items + options.items)
