"""Completing a row that has too many completions to list.

Each slot is redrawn in turn given the rest, or for SC set to its shortest value. Such single steps cannot
leave one pattern for another when cells go together, as device, browser and system do. So the cells start
from one of several whole guesses, picked by importance weight, which has about the right distribution.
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
    item_usage: Ints
    cell_kind: Ints  # [item]: the kind of the cell that can hold it; members share one that is never open
    open_from: Ints  # [kind]: its cell's slot in this row, or -1
    best_guess: Ints  # [slot]
    lone_chance: Floats  # [item]: its chance as a member where it completes no pattern
    expected: Floats  # [item]: those chances, summed over the rows so far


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
    """Fill a row's empty slots."""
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
            longer, chance = length + coder.item_length[item], sampler.lone_chance[item]
            if completes_pattern(coder, item):
                longer = length_with(coder, item)
                chance = 1 / (1 + 2 ** ((longer - length) / BIT))
            if (0.5 if shortest else uniform(sweep_key, slot)) < chance:
                choose(coder, slots, slot, item)
                length = longer
            if sweep == SWEEPS - 1:
                sampler.expected[item] += chance


@step
def _redraw_cell(coder: Coder, slots: Slots, cell: int, draw: float, shortest: bool) -> None:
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
    """Keep one guess, with chance proportional to 2^-length over the chance of guessing it."""
    for cell in range(n_cells):
        sampler.open_from[slots.subject[cell]] = cell
    least = np.inf
    for guess in range(GUESSES):
        guess_key = mix(key, guess)
        log_chance = _guess(coder, slots, sampler, n_cells, guess_key)
        # In a race of exponential clocks, each wins in proportion to its rate.
        handicap = log_chance + math.log2(-math.log1p(-uniform(guess_key, n_cells)))
        finish = row_length(coder) / BIT + (0.0 if shortest else handicap)
        if finish < least:
            least = finish
            for cell in range(n_cells):
                sampler.best_guess[cell] = slots.chosen[cell]
        clear(coder, slots, n_cells)
    for cell in range(n_cells):
        choose(coder, slots, cell, sampler.best_guess[cell])
        sampler.open_from[slots.subject[cell]] = -1


@step
def _guess(coder: Coder, slots: Slots, sampler: Sampler, n_cells: int, key: np.uint64) -> float:
    """Fill the cells in turn, each value by the usage of its elements that the row can still contain."""
    log_chance = 0.0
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
        log_chance += math.log2(slots.weights[place] / total)
        choose(coder, slots, cell, value(slots, cell, place))
    return log_chance


@step
def _items_in_open_cells(coder: Coder, sampler: Sampler, pattern: int, first_open: int) -> int:
    count = 0
    for item in coder.patterns.items[coder.patterns.starts[pattern] : coder.patterns.starts[pattern + 1]]:
        count += sampler.open_from[sampler.cell_kind[item]] >= first_open
    return count
