"""The unknown variables of one row, called slots, and weighted choices among their values."""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.cover import BIT, Coder, put, remove
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import step

ABSENT = -1
MAX_ENUMERATED = 512


class Slots(NamedTuple):
    """The slots of one row: first its null cells, and then the set members that it may have."""

    options: Itemsets  # of each hole kind
    subject: Ints  # [slot]: a cell's kind, or a member's item
    chosen: Ints  # [slot]: the item that is in the row now, or ABSENT
    listed_for: Ints  # [item]: the last row that had it, or had a slot for it
    weights: Floats  # scratch: the code lengths of the alternatives, and then their weights


def new_slots(kinds: HoleKinds, n_items: int) -> Slots:
    return Slots(
        kinds.options,
        np.zeros(n_items, np.int64),
        np.full(n_items, ABSENT, np.int64),
        np.full(n_items, -1, np.int64),
        np.zeros(max(MAX_ENUMERATED, int(kinds.options.lengths.max(initial=0)))),
    )


@step
def open_slots(slots: Slots, kinds: HoleKinds, rows: Rows, row: int) -> tuple[int, int]:
    """List the slots of one row, and return the number of cells and the number of all slots.

    A member gets no slot if the row shows it, and only one if several holes hide it.
    """
    holes, options = rows.holes.items[rows.holes.starts[row] : rows.holes.starts[row + 1]], kinds.options
    n_slots = 0
    for kind in holes:
        if kinds.is_cell[kind] and options.starts[kind] < options.starts[kind + 1]:
            slots.subject[n_slots] = kind
            n_slots += 1
    n_cells = n_slots
    for item in rows.observed.items[rows.observed.starts[row] : rows.observed.starts[row + 1]]:
        slots.listed_for[item] = row
    for kind in holes:
        if not kinds.is_cell[kind]:
            for item in options.items[options.starts[kind] : options.starts[kind + 1]]:
                if slots.listed_for[item] != row:
                    slots.listed_for[item], slots.subject[n_slots] = row, item
                    n_slots += 1
    return n_cells, n_slots


@step
def n_values(slots: Slots, cell: int) -> int:
    """Return the number of values that the cell in a slot can take."""
    return slots.options.starts[slots.subject[cell] + 1] - slots.options.starts[slots.subject[cell]]


@step
def value(slots: Slots, cell: int, place: int) -> int:
    """Return the item of a cell's value number `place`. Values go from frequent to rare."""
    return slots.options.items[slots.options.starts[slots.subject[cell]] + place]


@step
def choose(coder: Coder, slots: Slots, slot: int, item: int) -> None:
    """Put an item, or ABSENT, in a slot, and update the coder's row to match."""
    if slots.chosen[slot] != item:
        if slots.chosen[slot] != ABSENT:
            remove(coder, slots.chosen[slot])
        if item != ABSENT:
            put(coder, item)
        slots.chosen[slot] = item


@step
def clear(coder: Coder, slots: Slots, n_slots: int) -> None:
    """Empty the first `n_slots` slots."""
    for slot in range(n_slots):
        choose(coder, slots, slot, ABSENT)


@step
def lengths_to_weights(values: Floats, count: int) -> None:
    """Turn the first `count` code lengths, given in `BIT`s, into 2^-length, scaled so that the shortest gets 1."""
    least = np.inf
    for length in values[:count]:
        least = min(least, length)
    for place in range(count):
        values[place] = 2 ** ((least - values[place]) / BIT)


@step
def pick(weights: Floats, count: int, draw: float, shortest: bool) -> int:
    """Return a place below `count` with probability proportional to its weight, given a uniform `draw` in [0, 1).

    If `shortest`, return the first place with weight 1, so that ties go to the most frequent value.
    """
    total = 0.0
    for place in range(count):
        if shortest and weights[place] == 1:
            return place
        total += weights[place]
    left = draw * total
    for place in range(count - 1):
        left -= weights[place]
        if left < 0:
            return place
    return count - 1
