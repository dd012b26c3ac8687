"""Completing rows from a code table: by the shortest completion (SC), or with probability 2^-length (KC).

The second is the function CHOICE of the paper. A row's completions are listed if it lacks only cells and has few
completions. Otherwise they are sampled, which the paper does not do.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.cover import Coder, move_to, new_coder, row_length
from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.fills import Fills
from krimp_spark.impute.krimp.gibbs import Sampler, new_sampler, sample
from krimp_spark.impute.krimp.slots import (
    ABSENT,
    MAX_ENUMERATED,
    Slots,
    choose,
    clear,
    lengths_to_weights,
    n_values,
    new_slots,
    open_slots,
    pick,
    value,
)
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.kernels.randomness import derive, uniform


class Completer(NamedTuple):
    """Fills rows from a code table. A row's result depends only on these fields and on that row."""

    table: CodeTable
    offsets: Floats  # [item]: bits taken off a row for holding it
    kinds: HoleKinds
    choice: str  # "shortest" or "draw"
    stream: int  # gives each iteration its own random numbers
    n_shards: int = 1  # only `balanced` needs more, which a code table does not offer

    def fills(self, rows: Rows) -> Itemsets:
        """Return, for each row, the items that are filled in."""
        return self.choose(rows).by_row(rows.size)

    def completed(self, rows: Rows) -> Rows:
        """Return the rows with the filled items added and no holes left."""
        no_holes = rows.holes.keep_entries(np.zeros(len(rows.holes.items), bool))
        return Rows(rows.observed.union(self.fills(rows)), no_holes, rows.keys)

    def choose(self, rows: Rows) -> Fills:
        """Fill the rows' holes. The result has no probabilities, and expected counts only for set members."""
        incomplete = np.flatnonzero(self.kinds.incomplete(rows))
        classes = rows.observed.take(incomplete).classes() * rows.size + rows.holes.take(incomplete).classes()
        order = np.argsort(classes)
        run_starts = np.append(np.flatnonzero(np.diff(classes[order], prepend=-1)), len(order))
        runs = Itemsets(run_starts, incomplete[order].astype(np.int32), np.diff(run_starts))
        rows = rows._replace(keys=derive(rows.keys, self.stream))

        coder = new_coder(self.table, self.offsets)
        slots, sampler = new_slots(self.kinds, self.table.n_items), new_sampler(self.table, coder, self.kinds)
        owners, items = _complete(coder, slots, sampler, self.kinds, rows, runs, self.choice == "shortest")
        return Fills(owners, items, np.full(len(items), np.nan), sampler.expected)


@kernel
def _complete(
    coder: Coder, slots: Slots, sampler: Sampler, kinds: HoleKinds, rows: Rows, runs: Itemsets, shortest: bool
) -> tuple[Ints, Ints]:
    """Fill the rows, and return the row and the item of each fill.

    Each set in `runs` lists identical rows, whose completions are weighed once for all. The runs are sorted by their
    items, so the coder changes little from one to the next.
    """
    owners, items, held = [], [], -1
    for run in range(len(runs.counts)):
        alike = runs.items[runs.starts[run] : runs.starts[run + 1]]
        move_to(coder, rows.observed, held, alike[0])
        held = alike[0]
        n_cells, n_slots = open_slots(slots, kinds, rows, held)
        n_listed = _list_completions(coder, slots, n_cells) if 0 < n_cells == n_slots else 0
        for row in alike:
            if n_listed:
                digits = pick(slots.weights, n_listed, uniform(rows.keys[row], 0), shortest)
                for cell in range(n_cells):
                    digits, place = divmod(digits, n_values(slots, cell))
                    owners.append(row)
                    items.append(np.int64(value(slots, cell, place)))
            else:
                sample(coder, slots, sampler, n_cells, n_slots, rows.keys[row], shortest)
                for item in slots.chosen[:n_slots]:
                    if item != ABSENT:
                        owners.append(row)
                        items.append(item)
                clear(coder, slots, n_slots)
    return np.array(owners), np.array(items)


@step
def _list_completions(coder: Coder, slots: Slots, n_cells: int) -> int:
    """Put every completion's weight in `slots.weights`. Return their number, or 0 if there are too many.

    A completion's number has one digit for each cell, and the first cell's is the lowest.
    """
    count = n_values(slots, 0)
    for cell in range(1, n_cells):
        count *= n_values(slots, cell)
        if count > MAX_ENUMERATED:
            return 0
    for completion in range(count):
        digits = completion
        for cell in range(n_cells):
            digits, place = divmod(digits, n_values(slots, cell))
            choose(coder, slots, cell, value(slots, cell, place))
        slots.weights[completion] = row_length(coder)
    clear(coder, slots, n_cells)
    lengths_to_weights(slots.weights, count)
    return count
