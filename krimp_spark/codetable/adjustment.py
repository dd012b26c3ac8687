"""Adjusting a code table that was selected on a sample to all of the rows.

In one pass, partitions report what dropping each pattern, and adding each proposed one, would do to the
usages. Those effects add up over rows, so the driver knows the exact worth of every single move.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.changes import make_change
from krimp_spark.codetable.cover import usage_on
from krimp_spark.codetable.deltas import clear_delta, try_change
from krimp_spark.codetable.index import ADD, DROP, CoverIndex, UsageDelta, cover_index, new_delta, with_more_room
from krimp_spark.codetable.table import CodeTable, encoded_size, in_cover_order
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.decorators import kernel
from krimp_spark.partitions.interface import Partitions

ROUNDS = 3
PROPOSALS = 2_000


class Effects(NamedTuple):
    """A sparse matrix of changes in usage, with cell `move * n_elements + element`."""

    cells: Ints
    changes: Ints

    def merge(self, other: Effects) -> Effects:
        cells, places = np.unique(np.append(self.cells, other.cells), return_inverse=True)
        return Effects(cells, np.bincount(places, np.append(self.changes, other.changes)).astype(np.int64))


def recounted(blocks: Partitions[Itemsets], table: CodeTable) -> CodeTable:
    """The table with its usages on all rows."""
    return table.with_usage(blocks.map(partial(usage_on, table=table)).reduce(np.add))


def adjusted(blocks: Partitions[Itemsets], table: CodeTable, proposals: Itemsets) -> CodeTable:
    """Prune and extend a recounted table. Moves can clash, so a round counts only if the size falls."""
    for _ in range(ROUNDS):
        proposals = proposals.take(~proposals.is_in(table.patterns))
        unused = proposals._replace(counts=np.zeros_like(proposals.counts))
        moves = table._replace(patterns=Itemsets.concat([table.patterns, unused]))
        effects = blocks.map(partial(effects_on, moves=moves, n_held=table.patterns.size)).reduce(Effects.merge)
        changed = recounted(blocks, _after_best_moves(moves, table.patterns.size, effects))
        if changed.total_bits() >= table.total_bits():
            break
        table = changed
    return table


def effects_on(rows: Itemsets, moves: CodeTable, n_held: int) -> Effects:
    """Move `i` drops pattern `i` if it is among the first `n_held`, and otherwise adds it."""
    index = cover_index(rows.distinct(), moves.n_items)
    delta = new_delta(index, len(moves.usage))
    loaded = 0
    while (loaded := _load(index, delta, moves.patterns, loaded, n_held)) < n_held:
        index = with_more_room(index)
    cells, changes = _try_moves(index, delta, moves.patterns, n_held)
    order = np.argsort(cells)
    return Effects(cells[order], changes[order])


def _after_best_moves(moves: CodeTable, n_held: int, effects: Effects) -> CodeTable:
    """Make moves from the best down, while each still helps on top of those made."""
    usage, lengths = moves.usage, moves.standard_lengths()
    bounds = np.searchsorted(effects.cells, np.arange(moves.patterns.size + 1) * len(usage))

    def after(move: int) -> Ints:
        moved, span = usage.copy(), slice(bounds[move], bounds[move + 1])
        moved[effects.cells[span] % len(usage)] += effects.changes[span]
        return moved

    size = encoded_size(usage, lengths)
    alone = np.array([encoded_size(after(move), lengths) for move in range(moves.patterns.size)])
    kept = moves.patterns.counts > 0
    for move in np.argsort(alone, kind="stable")[: np.count_nonzero(alone < size)]:
        moved = after(move)
        if moved.min() >= 0 and (smaller := encoded_size(moved, lengths)) < size:
            usage, size, kept[move] = moved, smaller, move >= n_held
    return moves._replace(patterns=in_cover_order(moves.patterns.take(kept)))


@kernel
def _load(index: CoverIndex, delta: UsageDelta, patterns: Itemsets, first: int, end: int) -> int:
    for pattern in range(first, end):
        items = patterns.items[patterns.starts[pattern] : patterns.starts[pattern + 1]]
        if not make_change(index, delta, items, len(delta.in_pattern) + pattern, ADD):
            return pattern
    return end


@kernel
def _try_moves(index: CoverIndex, delta: UsageDelta, patterns: Itemsets, n_held: int) -> tuple[Ints, Ints]:
    cells, changes = [], []
    for move in range(len(patterns.counts)):
        items = patterns.items[patterns.starts[move] : patterns.starts[move + 1]]
        n_touched = try_change(index, delta, items, len(delta.in_pattern) + move, DROP if move < n_held else ADD)
        for element in delta.touched[:n_touched]:
            cells.append(move * len(delta.change) + element)
            changes.append(delta.change[element])
        clear_delta(delta, n_touched)
    return np.array(cells), np.array(changes)
