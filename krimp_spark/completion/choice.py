"""Choosing a completion for each row: the shortest (SC), or one with chance 2^-length (KC's CHOICE).

A row's completions are enumerated while they are few, once for all identical rows. Otherwise each hole is
redrawn in turn given the rest (Gibbs sampling), or set to its shortest value (coordinate descent).
Among equally short values the first wins, which is the most frequent.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.arrays import Floats, Ints
from krimp_spark.codetable.cover import (
    BIT,
    Coder,
    completes_pattern,
    move_to,
    new_coder,
    put,
    remove,
    row_length,
)
from krimp_spark.codetable.table import CodeTable
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernel import kernel, step
from krimp_spark.randomness import derive, mix, uniform

MAX_ENUMERATED = 512
SWEEPS = 6
_ABSENT = -1


class Completer(NamedTuple):
    """All that a partition needs to complete its rows, and to do it alike every time."""

    table: CodeTable
    offsets: Floats  # [item]: bits taken off a row for holding it
    kinds: HoleKinds
    shortest: bool
    stream: int  # tells apart the draws of different iterations

    def fills(self, rows: Rows) -> Itemsets:
        """For each row, the items that its holes get."""
        return self.fills_and_expectation(rows)[0]

    def completed(self, rows: Rows) -> Rows:
        no_holes = rows.holes.keep_entries(np.zeros(len(rows.holes.items), bool))
        return Rows(rows.observed.union(self.fills(rows)), no_holes, rows.keys)

    def fills_and_expectation(self, rows: Rows) -> tuple[Itemsets, Floats]:
        """Also gives the expected number of times that each set member is filled in."""
        incomplete = np.flatnonzero(self.kinds.incomplete(rows))
        classes = rows.observed.take(incomplete).classes() * rows.size + rows.holes.take(incomplete).classes()
        order = np.argsort(classes)
        run_starts = np.append(np.flatnonzero(np.diff(classes[order], prepend=-1)), len(order))
        coder = new_coder(self.table, self.offsets)
        slots = _new_slots(coder, self.kinds)
        keys = derive(rows.keys, self.stream)
        owners, items = _complete(
            coder, slots, self.kinds, rows._replace(keys=keys), incomplete[order], run_starts, self.shortest
        )
        return Itemsets.from_pairs(owners, items, rows.size), slots.expected


class Slots(NamedTuple):
    """The open questions of one row: its cells first, then the members that it may have."""

    subject: Ints  # a cell's kind, or a member's item
    chosen: Ints  # the item that is in the row now, or _ABSENT
    listed_for: Ints  # [item]: the last row that had it, or had a slot for it
    weights: Floats
    lone_chance: Floats  # [item]: its chance as a member where it completes no pattern
    expected: Floats  # [item]


def _new_slots(coder: Coder, kinds: HoleKinds) -> Slots:
    n_items = len(coder.item_length)
    return Slots(
        np.zeros(n_items, np.int64),
        np.full(n_items, _ABSENT, np.int64),
        np.full(n_items, -1, np.int64),
        np.zeros(max(MAX_ENUMERATED, kinds.options.lengths.max(initial=0))),
        1 / (1 + np.exp2(coder.item_length / BIT)),
        np.zeros(n_items),
    )


@kernel
def _complete(
    coder: Coder, slots: Slots, kinds: HoleKinds, rows: Rows, order: Ints, run_starts: Ints, shortest: bool
) -> tuple[Ints, Ints]:
    """Fill the rows in `order`, where identical ones form runs. Returns (row, item) pairs."""
    owners, items, held = [], [], -1
    for run in range(len(run_starts) - 1):
        example = order[run_starts[run]]
        move_to(coder, rows.observed, held, example)
        held = example
        n_cells, n_slots = _open_slots(slots, kinds, rows, example)
        n_completions = _count_completions(slots, kinds.options, n_cells)
        few = n_slots == n_cells and (n_cells == 1 or n_completions <= MAX_ENUMERATED)
        if few:
            _weigh_completions(coder, slots, kinds.options, n_cells, n_completions)
        for row in order[run_starts[run] : run_starts[run + 1]]:
            if few:
                completion = _pick(slots.weights, n_completions, uniform(rows.keys[row], 0), shortest)
            else:
                _sweep(coder, slots, kinds.options, n_cells, n_slots, rows.keys[row], shortest)
            for slot in range(n_slots):
                if few:
                    item, completion = _digit(kinds.options, slots.subject[slot], completion)
                else:
                    item = slots.chosen[slot]
                    _choose(coder, slots, slot, _ABSENT)
                if item != _ABSENT:
                    owners.append(row)
                    items.append(item)
    return np.array(owners), np.array(items)


@step
def _open_slots(slots: Slots, kinds: HoleKinds, rows: Rows, row: int) -> tuple[int, int]:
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
def _count_completions(slots: Slots, options: Itemsets, n_cells: int) -> int:
    """The number of ways to fill the cells, counted only until it is too many."""
    count = 1
    for kind in slots.subject[:n_cells]:
        if count <= MAX_ENUMERATED:
            count *= options.starts[kind + 1] - options.starts[kind]
    return count


@step
def _digit(options: Itemsets, kind: int, completion: int) -> tuple[int, int]:
    """Completions are numbered with a digit a cell. Returns this cell's item, and the digits left."""
    rest, digit = divmod(completion, options.starts[kind + 1] - options.starts[kind])
    return options.items[options.starts[kind] + digit], rest


@step
def _weigh_completions(coder: Coder, slots: Slots, options: Itemsets, n_cells: int, n_completions: int) -> None:
    for completion in range(n_completions):
        digits = completion
        for cell in range(n_cells):
            item, digits = _digit(options, slots.subject[cell], digits)
            _choose(coder, slots, cell, item)
        slots.weights[completion] = row_length(coder)
    for cell in range(n_cells):
        _choose(coder, slots, cell, _ABSENT)
    _lengths_to_weights(slots.weights, n_completions)


@step
def _sweep(
    coder: Coder, slots: Slots, options: Itemsets, n_cells: int, n_slots: int, key: np.uint64, shortest: bool
) -> None:
    """Visit each slot several times, starting from the row with none of them filled."""
    for sweep in range(SWEEPS):
        sweep_key = mix(key, sweep)
        for cell in range(n_cells):
            _redraw_cell(coder, slots, options, cell, uniform(sweep_key, cell), shortest)
        length = row_length(coder)
        for slot in range(n_cells, n_slots):
            item = slots.subject[slot]
            if slots.chosen[slot] != _ABSENT:
                _choose(coder, slots, slot, _ABSENT)
                length = row_length(coder)
            longer, chance = length + coder.item_length[item], slots.lone_chance[item]
            if completes_pattern(coder, item):
                longer = _length_with(coder, item)
                chance = 1 / (1 + 2 ** ((longer - length) / BIT))
            if (0.5 if shortest else uniform(sweep_key, slot)) < chance:
                _choose(coder, slots, slot, item)
                length = longer
            if sweep == SWEEPS - 1:
                slots.expected[item] += chance


@step
def _redraw_cell(coder: Coder, slots: Slots, options: Itemsets, cell: int, draw: float, shortest: bool) -> None:
    _choose(coder, slots, cell, _ABSENT)
    kind, length = slots.subject[cell], row_length(coder)
    values = options.items[options.starts[kind] : options.starts[kind + 1]]
    for place, item in enumerate(values):
        alone = not completes_pattern(coder, item)
        slots.weights[place] = length + coder.item_length[item] if alone else _length_with(coder, item)
    _lengths_to_weights(slots.weights, len(values))
    _choose(coder, slots, cell, values[_pick(slots.weights, len(values), draw, shortest)])


@step
def _length_with(coder: Coder, item: int) -> int:
    put(coder, item)
    length = row_length(coder)
    remove(coder, item)
    return length


@step
def _choose(coder: Coder, slots: Slots, slot: int, item: int) -> None:
    if slots.chosen[slot] != item:
        if slots.chosen[slot] != _ABSENT:
            remove(coder, slots.chosen[slot])
        if item != _ABSENT:
            put(coder, item)
        slots.chosen[slot] = item


@step
def _lengths_to_weights(values: Floats, count: int) -> None:
    """2^-length, scaled so that the shortest has weight 1."""
    least = np.inf
    for length in values[:count]:
        least = min(least, length)
    for place in range(count):
        values[place] = 2 ** ((least - values[place]) / BIT)


@step
def _pick(weights: Floats, count: int, draw: float, shortest: bool) -> int:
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
