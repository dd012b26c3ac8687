"""Getting the number of restored set members right, by rehearsing on rows where they are known.

Only present members are items, so 2^-length undercounts them. The rehearsal hides in known rows what the
gaps hide, fills them as the real rows will be filled, and moves one offset a member until each member
comes back as often as it was hidden.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.arrays import Flags, Floats
from krimp_spark.completion.choice import Completer
from krimp_spark.itemsets.rows import HoleKinds, Rows, Sample
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.randomness import derive

ROUNDS = 10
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


def rehearsal(known: Rows, gaps: Sample, kinds: HoleKinds, is_member: Flags) -> Rehearsal:
    """Give each known row the holes of some row in `gaps`."""
    n_items = len(is_member)
    if not gaps.rows.size or not known.size:
        return Rehearsal(known.take(np.zeros(0, int)), np.zeros(n_items), 0.0)
    shapes = gaps.rows.holes.distinct()
    lots = np.repeat(np.arange(shapes.size), shapes.counts)
    shape_of_row = lots[derive(known.keys, len(lots)) % np.uint64(len(lots))]
    unknown = _options(shapes, kinds)
    observed = known.observed
    is_hidden = np.isin(
        shape_of_row[observed.owners] * n_items + observed.items, unknown.owners * n_items + unknown.items
    )
    shown, hidden = observed.keep_entries(~is_hidden), observed.keep_entries(is_hidden & is_member[observed.items])

    # A session whose pages all lie in a gap leaves no row. Where no row in a gap is empty, none here may be.
    survives = np.ones(known.size, bool)
    if gaps.rows.observed.sum_over_items(is_member).all():
        survives = shown.sum_over_items(is_member) > 0
    vanished = hidden.lengths[~survives].sum() * gaps.population / max(survives.sum(), 1)

    # Where the known rows have unknown members of their own, they show a member only part of the time.
    own_cells = known.holes.keep_entries(kinds.is_cell[known.holes.items])
    share_known = 1 - _options(known.holes.distinct(), kinds).item_counts(n_items) / known.size
    times_hidden = hidden.take(survives).item_counts(n_items) / np.maximum(share_known, 1 / known.size)
    rows = Rows(shown, own_cells.union(shapes.take(shape_of_row)), known.keys).take(survives)
    return Rehearsal(rows, times_hidden, float(vanished))


def _options(holes: Itemsets, kinds: HoleKinds) -> Itemsets:
    """For each set of holes, all the items that it could hide."""
    each = kinds.options.take(holes.items)
    return Itemsets.from_pairs(holes.owners[each.owners], each.items, holes.size)._replace(counts=holes.counts)
