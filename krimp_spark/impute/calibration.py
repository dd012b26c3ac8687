"""Getting the number of restored set members right, by rehearsing on rows where they are known.

Only present members are items, so 2^-length undercounts them. The rehearsal hides in known rows what the
gaps hide, fills them as the real rows will be filled, and moves one offset a member until each member
comes back as often as it was hidden.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.itemsets.rows import HoleKinds, Rows, Sample
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.randomness import derive

ROUNDS = 10
_LEAST_ROWS = 20
_CLOSE_EACH, _CLOSE_IN_ALL = 0.03, 0.01  # errors, as shares of all that was hidden
_DAMPING = 0.7  # members draw in other members, so a full step overshoots
_SMOOTHING = 0.01  # keeps the offset of a member that was never seen finite


class Rehearsal(NamedTuple):
    rows: Rows
    hidden: Floats  # [item]: how often it was hidden in those rows
    vanished: float  # an estimate of the members lost together with their whole rows

    def calibrated(self, completer: Completer) -> Completer:
        """The completer with fitted offsets, starting from its own."""
        offsets = completer.offsets
        for number in range(ROUNDS if self.rows.size else 0):
            trying = completer._replace(offsets=offsets, shortest=False, stream=number)
            _, expected = trying.fills_and_expectation(self.rows)
            errors, n_hidden = expected - self.hidden, self.hidden.sum()
            if np.abs(errors).sum() < _CLOSE_EACH * n_hidden and abs(errors.sum()) < _CLOSE_IN_ALL * n_hidden:
                break
            offsets = offsets + _DAMPING * np.log2((self.hidden + _SMOOTHING) / (expected + _SMOOTHING))
        return completer._replace(offsets=offsets)


def too_seldom_known(known: Rows, kinds: HoleKinds, is_member: Flags) -> Flags:
    """The members whose presence or absence too few rows show, so that nothing can be said of them."""
    return is_member & (_times_known(known, kinds, len(is_member)) < _LEAST_ROWS)


def rehearsal(known: Rows, gaps: Sample, kinds: HoleKinds, is_member: Flags) -> Rehearsal:
    """Give each known row the holes of some row in `gaps`."""
    n_items = len(is_member)
    if not gaps.rows.size or not known.size:
        return Rehearsal(known.take(np.zeros(0, int)), np.zeros(n_items), 0.0)
    donors = (derive(known.keys, 0) % np.uint64(gaps.rows.size)).astype(np.int64)
    holes, observed = gaps.rows.holes.take(donors), known.observed
    is_hidden = _hidden_by(holes, observed, kinds, n_items)
    shown = observed.keep_entries(~is_hidden)
    # A member seen in spite of a row's own gap says nothing of how often it occurs.
    is_target = is_hidden & is_member[observed.items] & ~_hidden_by(known.holes, observed, kinds, n_items)
    hidden = observed.keep_entries(is_target)

    survives = _survivors(shown, gaps.rows.observed, is_member)
    vanished = hidden.lengths[~survives].sum() * gaps.population / survives.sum()
    share_known = np.maximum(_times_known(known, kinds, n_items), 1) / known.size
    own_cells = known.holes.keep_entries(kinds.is_cell[known.holes.items])
    rows = Rows(shown, own_cells.union(holes), known.keys).take(survives)
    return Rehearsal(rows, hidden.take(survives).item_counts(n_items) / share_known, float(vanished))


def _survivors(shown: Itemsets, in_gaps: Itemsets, is_member: Flags) -> Flags:
    """Which rehearsed rows would exist. A session whose pages all lie in a gap leaves no row at all.

    That shows as a lack of empty rows in the real gaps. A few may look empty for holding only unseen members.
    """
    not_empty = shown.sum_over_items(is_member) > 0
    rows_vanish = np.mean(in_gaps.sum_over_items(is_member) == 0) < np.mean(~not_empty) / 2
    return not_empty if rows_vanish and not_empty.sum() >= _LEAST_ROWS else np.ones(shown.size, bool)


def _times_known(rows: Rows, kinds: HoleKinds, n_items: int) -> Ints:
    return rows.size - hidden_items(rows.holes.distinct(), kinds).item_counts(n_items)


def _hidden_by(holes: Itemsets, observed: Itemsets, kinds: HoleKinds, n_items: int) -> Flags:
    """Which entries of `observed` are options of their own row's holes."""
    options, shape_of_row = hidden_items(holes.distinct(), kinds), holes.classes()
    return np.isin(shape_of_row[observed.owners] * n_items + observed.items, options.owners * n_items + options.items)


def hidden_items(holes: Itemsets, kinds: HoleKinds) -> Itemsets:
    """For each set of holes, all the items that it could hide."""
    each = kinds.options.take(holes.items)
    return Itemsets.from_pairs(holes.owners[each.owners], each.items, holes.size)._replace(counts=holes.counts)
