"""Whether a stored model suits a new table: its patterns must compress new rows as well as they did held-out ones.

A cell's cost is the bits that it takes given the rest of its row, where each value has a probability in proportion to
2 ** -length of the row with it. A set's cost is what the row saves without it. A column that has changed no longer
fits its patterns, and so costs more. Holes are filled first, since their number must make no difference.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, xlogy

from krimp_spark.codetable.cover import (
    BIT,
    Coder,
    completes_pattern,
    length_with,
    move_to,
    new_coder,
    put,
    remove,
    row_length,
)
from krimp_spark.codetable.pipeline import compress
from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.groups import Filler, GroupedFiller
from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import KrimpSettings

_SELECTION_ROWS, _CANDIDATES = 5_000, 20_000
_LEAST_ROWS, _MOST_TRIALS = 30, 4_000_000  # the latter is rows times items
_RANGES = 5
_SIGNIFICANCE = 1e-6  # of one column's test
_LEAST_BITS = 0.05  # by which a column must have changed in the average row
_PARTNER_SHARE = 0.7  # a column's partners in its patterns cost more too, but seldom this much of what it does


class Costs(NamedTuple):
    """How a code table compressed some rows. Each list has an entry for each column, over the rows that have it."""

    row_bits: float  # the mean
    n_rows: list[int]
    means: list[float]
    variances: list[float]
    item_counts: list[int]  # [item]


class Baseline(NamedTuple):
    """A code table, and its costs on rows that it was not selected on."""

    table: CodeTable
    held_out: list[Costs]  # see `Sampled.costs`

    def as_json(self) -> dict[str, Any]:
        patterns = {name: part.tolist() for name, part in self.table.patterns._asdict().items()}
        held_out = [each._asdict() for each in self.held_out]
        return {"patterns": patterns, "item_usage": self.table.item_usage.tolist(), "held_out": held_out}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Baseline:
        starts, items, counts = stored["patterns"].values()
        patterns = Itemsets(np.array(starts, np.int64), np.array(items, np.int32), np.array(counts, np.int64))
        return cls(CodeTable(patterns, np.array(stored["item_usage"])), [Costs(**each) for each in stored["held_out"]])


class Drift(NamedTuple):
    columns: list[str]  # those that have changed, the worst first
    percent: float  # the worst one's extra bits, as a share of a held-out row's; 0 if none has changed


class Sampled(NamedTuple):
    """Sampled rows, what fills their holes, and the columns that are bound to change, as dates are."""

    rows: Rows
    completer: Filler
    vocabulary: Vocabulary
    unchecked: Collection[str]
    binned: Collection[str]

    def coarse_items(self) -> Ints:
        """Return the item that stands for each one. Patterns need numbers in a few ranges, not in dozens of bins."""
        coarse = np.arange(self.vocabulary.size, dtype=np.int32)
        for position in (at for at, (name, _) in enumerate(self.vocabulary.columns) if name in self.binned):
            ascending = self.vocabulary.items_of(position)[np.argsort(self.vocabulary.values_of(position).to_pylist())]
            for bins in filter(len, np.array_split(ascending, _RANGES)):
                coarse[bins] = bins.min()
        return coarse

    def completed(self, chosen: slice) -> tuple[Rows, Itemsets]:
        """Return some rows as they are, and their coarse items once the holes are filled, less the unchecked."""
        n_rows = max(_MOST_TRIALS // self.vocabulary.size, 10 * _LEAST_ROWS)
        rows = self.rows.take(np.arange(self.rows.size)[chosen][:n_rows])
        completer = self.completer.outside_gaps if isinstance(self.completer, GroupedFiller) else self.completer
        items = self._filled(rows, rows.observed, completer._replace(choice="draw"))
        items = items.keep_entries(self._is_checked()[items.items])
        return rows, Itemsets.from_pairs(items.owners, self.coarse_items()[items.items], rows.size)

    def costs(self, chosen: slice, table: CodeTable) -> list[Costs]:
        """Return the costs of some rows with the holes in their numbers left open, and with those drawn from the table.

        A network fills no numbers. Open holes break patterns and raise the other columns' costs, while drawn values fit
        too well and lower them. So a cost that rises both ways has not risen because of the holes.
        """
        (rows, items), vocabulary = self.completed(chosen), self.vocabulary
        values = np.unique(self.coarse_items()[self._is_checked()])
        options = Itemsets.from_pairs(vocabulary.item_columns[values], values, len(vocabulary.columns))
        drawing = Completer(
            table, np.zeros(vocabulary.size), HoleKinds(options, np.ones(options.size, bool)), "draw", 0
        )
        versions = [items, self._filled(rows, items, drawing)] if self.binned else [items]
        return [_costs(table, vocabulary, rows, own) for own in versions]

    def _is_checked(self) -> Flags:
        return np.array([name not in self.unchecked for name, _ in self.vocabulary.columns])[
            self.vocabulary.item_columns
        ]

    def _filled(self, rows: Rows, items: Itemsets, completer: Filler) -> Itemsets:
        """Fill each cell that has no item. A value that the model lacks has none, and its partners must not pay."""
        lacks = np.tile([not column.is_set for column in self.vocabulary.columns], (rows.size, 1))
        lacks[items.owners, self.vocabulary.item_columns[items.items]] = False
        holes = Itemsets.from_pairs(np.nonzero(lacks)[0], np.nonzero(lacks)[1], rows.size)
        return items.union(completer.fills(Rows(items, holes, rows.keys)))


def baseline_of(sample: Sampled) -> Baseline | None:
    """Select a code table on up to half of the rows, and hold out the rest. None if there are too few."""
    n_selected = min(sample.rows.size // 2, _SELECTION_ROWS)
    if n_selected < _LEAST_ROWS:
        return None
    rows, items = sample.completed(slice(n_selected))
    blocks = in_memory([rows._replace(observed=items)])
    table = compress(blocks, sample.vocabulary.size, KrimpSettings(candidate_budget=_CANDIDATES), quickly=True).table
    return Baseline(table, sample.costs(slice(n_selected, None), table))


def drift_from(baseline: Baseline, sample: Sampled) -> Drift | None:
    """None if there are too few rows to tell. A column has changed if its cost has, or the shares of its values."""
    if sample.rows.size < _LEAST_ROWS:
        return None
    vocabulary, costs = sample.vocabulary, sample.costs(slice(None), baseline.table)
    old, new = baseline.held_out[0], costs[0]
    gains = np.min([np.subtract(now.means, then.means) for then, now in zip(baseline.held_out, costs, strict=True)], 0)
    squared_errors = sum(np.divide(each.variances, np.maximum(each.n_rows, 1)) for each in (old, new))
    is_testable = (np.minimum(old.n_rows, new.n_rows) >= _LEAST_ROWS) & [
        name not in sample.unchecked for name, _ in vocabulary.columns
    ]
    gains *= is_testable & (gains**2 > chdtri(1, _SIGNIFICANCE) * squared_errors)
    gains *= gains >= _PARTNER_SHARE * gains.max()
    shifts = [_shift(old, new, vocabulary, position) for position in range(len(vocabulary.columns))]
    changes = np.maximum(gains, shifts * is_testable)
    drifted = [position for position in np.argsort(-changes) if changes[position] >= _LEAST_BITS]
    percent = 100 * changes.max() / max(old.row_bits, 1) if drifted else 0.0
    return Drift([vocabulary.columns[position].name for position in drifted], float(percent))


def _shift(old: Costs, new: Costs, vocabulary: Vocabulary, position: int) -> float:
    """Return the bits a row that the old shares of a cell's values waste on the new rows, or 0 if that may be chance.

    That is their Kullback-Leibler divergence, and the test is the G-test. Values that the model lacks count as one.
    """
    if vocabulary.columns[position].is_set:
        return 0.0
    known = np.array([np.take(each.item_counts, vocabulary.items_of(position)) for each in (old, new)])
    counts = np.column_stack([known, [old.n_rows[position], new.n_rows[position]] - known.sum(axis=1)])
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    if 2 * np.sum(xlogy(counts, counts) - xlogy(counts, expected)) <= chdtri(counts.shape[1], _SIGNIFICANCE):
        return 0.0
    before, now = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
    return float(now @ np.log2(now / before))


def _costs(table: CodeTable, vocabulary: Vocabulary, rows: Rows, completed: Itemsets) -> Costs:
    width, is_set = len(vocabulary.columns), np.array([column.is_set for column in vocabulary.columns])
    values = Itemsets.of(map(vocabulary.items_of, range(width)))
    lengths, bits = _column_bits(new_coder(table), completed, vocabulary.item_columns, values, is_set)
    is_known, nulls = np.ones(bits.shape, bool), rows.holes.keep_entries(rows.holes.items < width)
    is_known[nulls.owners, nulls.items] = False
    counts = np.maximum(is_known.sum(axis=0), 1)
    means = np.sum(bits * is_known, axis=0) / counts
    variances = np.sum((bits - means) ** 2 * is_known, axis=0) / counts
    item_counts = rows.observed.item_counts(vocabulary.size).tolist()
    return Costs(float(lengths.mean()), is_known.sum(axis=0).tolist(), means.tolist(), variances.tolist(), item_counts)


@kernel
def _column_bits(
    coder: Coder, rows: Itemsets, item_columns: Ints, values: Itemsets, is_set: Flags
) -> tuple[Floats, Floats]:
    """Return each row's length, and each column's cost in it as [row, column]. `values` has each column's items."""
    lengths, bits = np.empty(len(rows.counts)), np.zeros((len(rows.counts), len(is_set)))
    for row in range(len(lengths)):
        move_to(coder, rows, row - 1, row)
        length, items = row_length(coder), rows.items[rows.starts[row] : rows.starts[row + 1]]
        lengths[row] = length / BIT
        for column in np.unique(item_columns[items]):
            own = items[item_columns[items] == column]
            for item in own:
                remove(coder, item)
            if is_set[column]:
                bits[row, column] = (length - row_length(coder)) / BIT
            else:
                bits[row, column] = _cell_bits(
                    coder, values.items[values.starts[column] : values.starts[column + 1]], length
                )
            for item in own:
                put(coder, item)
    return lengths, bits


@step
def _cell_bits(coder: Coder, values: Ints, length: int) -> float:
    """The coder holds a row without one cell, whose own value makes it `length` long."""
    without, total = row_length(coder), 0.0
    for value in values:
        other = length_with(coder, value) if completes_pattern(coder, value) else without + coder.item_length[value]
        total += np.exp2((length - other) / BIT)
    return np.log2(total)
