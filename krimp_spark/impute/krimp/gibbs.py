"""Gibbs sampling of a row that has too many completions to list.

The paper considers every completion. Here each slot is redrawn in turn given the others, or for SC set to its
shortest value, so the result is approximate. Such single steps cannot move from one pattern to another when cells go
together, as device, browser and system do. So the cells start from one of several joint guesses, which is picked by
importance weight and has about the right distribution.
"""

import math
from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.cover import BIT, Coder, completes_pattern, length_with, row_length
from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.krimp.slots import ABSENT, Slots, choose, clear, lengths_to_weights, n_values, pick, value
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import step
from krimp_spark.kernels.randomness import mix, uniform

GUESSES = 32
SWEEPS = 4


class Sampler(NamedTuple):
    """The look-up tables and scratch arrays of Gibbs sampling."""

    item_usage: Ints
    cell_kind: Ints  # [item]: the kind of the cell that can hold it; members share one that is never open
    open_from: Ints  # [kind]: its cell's slot in this row, or -1
    best_guess: Ints  # [slot]
    lone_probability: Floats  # [item]: its probability as a member, where it completes no pattern
    expected: Floats  # [item]: a member's probabilities in the last sweep, summed over the rows so far


def new_sampler(table: CodeTable, coder: Coder, kinds: HoleKinds) -> Sampler:
    cell_kind = np.full(table.n_items, kinds.options.size)
    in_cells = kinds.options.keep_entries(kinds.is_cell[kinds.options.owners])
    cell_kind[in_cells.items] = in_cells.owners
    return Sampler(
        table.item_usage,
        cell_kind,
        np.full(kinds.options.size + 1, -1),
        np.zeros(kinds.options.size, np.int64),
        1 / (1 + np.exp2(coder.item_length / BIT)),
        np.zeros(table.n_items),
    )


@step
def sample(
    coder: Coder, slots: Slots, sampler: Sampler, n_cells: int, n_slots: int, key: np.uint64, shortest: bool
) -> None:
    """Fill a row's empty slots by `SWEEPS` sweeps, and leave the result in `slots.chosen`.

    An item that completes no pattern adds just its own code length, so most alternatives need no new cover. If
    `shortest`, a member is added only if it makes the row strictly shorter.
    """
    if n_cells > 1:
        _start_cells(coder, slots, sampler, n_cells, mix(key, SWEEPS), shortest)
    for sweep in range(SWEEPS):
        sweep_key = mix(key, sweep)
        for cell in range(n_cells):
            _redraw_cell(coder, slots, cell, uniform(sweep_key, cell), shortest)
        length = row_length(coder)
        for slot in range(n_cells, n_slots):
            item = slots.subject[slot]
            if slots.chosen[slot] != ABSENT:
                choose(coder, slots, slot, ABSENT)
                length = row_length(coder)
            longer, probability = length + coder.item_length[item], sampler.lone_probability[item]
            if completes_pattern(coder, item):
                longer = length_with(coder, item)
                probability = 1 / (1 + 2 ** ((longer - length) / BIT))
            if (0.5 if shortest else uniform(sweep_key, slot)) < probability:
                choose(coder, slots, slot, item)
                length = longer
            if sweep == SWEEPS - 1:
                sampler.expected[item] += probability


@step
def _redraw_cell(coder: Coder, slots: Slots, cell: int, draw: float, shortest: bool) -> None:
    """Draw one cell's value with probability proportional to 2^-length, given the rest of the row."""
    choose(coder, slots, cell, ABSENT)
    length, count = row_length(coder), n_values(slots, cell)
    for place in range(count):
        item = value(slots, cell, place)
        alone = not completes_pattern(coder, item)
        slots.weights[place] = length + coder.item_length[item] if alone else length_with(coder, item)
    lengths_to_weights(slots.weights, count)
    choose(coder, slots, cell, value(slots, cell, pick(slots.weights, count, draw, shortest)))


@step
def _start_cells(coder: Coder, slots: Slots, sampler: Sampler, n_cells: int, key: np.uint64, shortest: bool) -> None:
    """Guess all cells `GUESSES` times, and keep one guess by importance resampling.

    A guess's weight is 2^-length over the probability of guessing it. If `shortest`, the first shortest is kept.
    """
    for cell in range(n_cells):
        sampler.open_from[slots.subject[cell]] = cell
    least = np.inf
    for guess in range(GUESSES):
        guess_key = mix(key, guess)
        log_probability = _guess(coder, slots, sampler, n_cells, guess_key)
        # The least of several exponential variables is each one with probability proportional to its rate.
        noise = log_probability + math.log2(-math.log1p(-uniform(guess_key, n_cells)))
        score = row_length(coder) / BIT + (0.0 if shortest else noise)
        if score < least:
            least = score
            for cell in range(n_cells):
                sampler.best_guess[cell] = slots.chosen[cell]
        clear(coder, slots, n_cells)
    for cell in range(n_cells):
        choose(coder, slots, cell, sampler.best_guess[cell])
        sampler.open_from[slots.subject[cell]] = -1


@step
def _guess(coder: Coder, slots: Slots, sampler: Sampler, n_cells: int, key: np.uint64) -> float:
    """Draw the cells in turn, and return log2 of the probability of this guess.

    A value's weight is one more than its own usage, plus the usage of its patterns that the open cells can still
    complete.
    """
    log_probability = 0.0
    for cell in range(n_cells):
        total, count = 0.0, n_values(slots, cell)
        for place in range(count):
            item = value(slots, cell, place)
            usage = 1 + sampler.item_usage[item]
            for pattern in coder.holders.items[coder.holders.starts[item] : coder.holders.starts[item + 1]]:
                lacking = coder.lacking[np.uint32(pattern)]
                if lacking <= n_cells - cell and lacking == _items_in_open_cells(coder, sampler, pattern, cell):
                    usage += coder.patterns.counts[pattern]
            slots.weights[place] = usage
            total += usage
        place = pick(slots.weights, count, uniform(key, cell), False)
        log_probability += math.log2(slots.weights[place] / total)
        choose(coder, slots, cell, value(slots, cell, place))
    return log_probability


@step
def _items_in_open_cells(coder: Coder, sampler: Sampler, pattern: int, first_open: int) -> int:
    """Count the pattern's items that belong to the cells from slot `first_open` on."""
    count = 0
    for item in coder.patterns.items[coder.patterns.starts[pattern] : coder.patterns.starts[pattern + 1]]:
        count += sampler.open_from[sampler.cell_kind[item]] >= first_open
    return count
