"""Columns to items and back. An item is one value of one column, known by its text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Ints, Words, starts_of
from krimp_spark.kernels.spellings import places_of


class Column(NamedTuple):
    name: str
    is_set: bool

    @property
    def companion(self) -> str:
        """The column that lists, as globs, the members of this set that are unknown."""
        return f"{self.name}_unknown"


@dataclass(frozen=True)
class Vocabulary:
    columns: tuple[Column, ...]
    item_columns: Ints
    values: pa.Array
    ordered: tuple[str, ...] = ()  # the columns whose values' texts sort in their true order

    @classmethod
    def of(cls, counts: Mapping[Column, Mapping[str, int]], ordered: Iterable[str] = ()) -> Vocabulary:
        """Number the values from frequent to rare, which is the order that the kernels like."""
        items = sorted(
            (-count, position, value)
            for position, values in enumerate(counts.values())
            for value, count in values.items()
        )
        item_columns = np.array([position for _, position, _ in items], np.int64)
        return cls(tuple(counts), item_columns, pa.array([value for *_, value in items], pa.string()), tuple(ordered))

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def is_member(self) -> Flags:
        """Which items belong to set columns."""
        return np.array([column.is_set for column in self.columns], bool)[self.item_columns]

    def items_of(self, position: int) -> Ints:
        return np.flatnonzero(self.item_columns == position)

    def values_of(self, position: int) -> pa.Array:
        return self.values.take(self.items_of(position))

    def runs(self) -> Itemsets:
        """The items of each ordered column. Unlike those of other sets, they go by value, from low to high."""
        positions = [at for at, column in enumerate(self.columns) if column.name in self.ordered]
        runs = Itemsets.of(map(self.items_of, positions))
        for run, position in enumerate(positions):
            runs.at(run)[:] = runs.at(run)[pc.sort_indices(self.values_of(position)).to_numpy()]
        return runs

    @property
    def labels(self) -> pa.Array:
        """Each item as `column=value`, or as its bare value if all there is is one set column."""
        if [column.is_set for column in self.columns] == [True]:
            return self.values
        names = pa.array([column.name for column in self.columns]).take(self.item_columns)
        return pc.binary_join_element_wise(names, self.values, "=")

    def labelled(self, sets: Itemsets) -> pa.Array:
        return pa.ListArray.from_arrays(sets.starts, self.labels.take(sets.items))


class Encoder:
    """Turns batches into rows of items. Hole kind `i` is a null in column `i`; the globs' kinds follow."""

    def __init__(self, vocabulary: Vocabulary, unknown: Mapping[Column, Iterable[str]]) -> None:
        """`unknown` gives, for each set column that has a companion, all the globs in it."""
        self.vocabulary = vocabulary
        self._items = [vocabulary.items_of(position) for position in range(len(vocabulary.columns))]
        self._values = [vocabulary.values_of(position) for position in range(len(vocabulary.columns))]
        self._globs: dict[Column, tuple[pa.Array, Ints]] = {}
        self.kind_names = [column.name for column in vocabulary.columns]
        options = list(self._items)
        for column, items, values in zip(vocabulary.columns, self._items, self._values, strict=True):
            if column in unknown:
                patterns = sorted(unknown[column])
                self._globs[column] = pa.array(patterns, pa.string()), len(options) + np.arange(len(patterns))
                self.kind_names += patterns
                options += [items[globs.matches(values, [pattern])] for pattern in patterns]
        is_cell = np.zeros(len(options), bool)
        is_cell[: len(self._items)] = [not column.is_set for column in vocabulary.columns]
        self.kinds = HoleKinds(Itemsets.of(options), is_cell)

    def encode(self, batch: pa.RecordBatch, keys: Words) -> Rows:
        """A value outside the vocabulary is no item, and no hole either."""
        observed: list[tuple[Ints, Ints]] = []
        holes: list[tuple[Ints, Ints]] = []
        for position, column in enumerate(self.vocabulary.columns):
            cells = batch[column.name]
            observed.append(_look_up(cells, self._values[position], self._items[position]))
            nulls = np.flatnonzero(cells.is_null().to_numpy(zero_copy_only=False))
            holes.append((nulls, np.full(len(nulls), position)))
            if column in self._globs:
                holes.append(_look_up(batch[column.companion], *self._globs[column]))
        return Rows(_as_sets(observed, len(batch)), _as_sets(holes, len(batch)), keys)

    def fill(self, batch: pa.RecordBatch, fills: Itemsets, kinds: HoleKinds) -> tuple[pa.RecordBatch, Flags]:
        """The batch with the filled items written in, and [row, column]: which cells changed."""
        owners, changed = fills.owners, np.zeros((len(batch), len(self.vocabulary.columns)), bool)
        positions = self.vocabulary.item_columns[fills.items]
        for position, column in enumerate(self.vocabulary.columns):
            here = positions == position
            cells = batch[column.name]
            rows, values = owners[here], self.vocabulary.values.take(fills.items[here])
            is_filled = np.bincount(rows, minlength=len(cells)) > 0
            if column.is_set:
                is_null = cells.is_null().to_numpy(zero_copy_only=False)
                is_filled |= is_null & (len(kinds.options.at(position)) > 0)  # perhaps with no member at all
                cells = _with_members(cells, rows, values, stays_null=is_null & ~is_filled)
            elif len(rows):
                cells = pc.replace_with_mask(cells, pa.array(is_filled), values.cast(cells.type))
            index, changed[:, position] = batch.schema.get_field_index(column.name), is_filled
            batch = batch.set_column(index, batch.field(index), cells)
        return batch, changed


def value_counts(cells: pa.Array) -> tuple[pa.Array, Ints]:
    """The distinct values of a column, as text, and the number of rows that hold each."""
    owners, codes, texts = _coded(cells)
    return texts, Itemsets.from_pairs(owners, codes, len(cells)).item_counts(len(texts))


def _coded(cells: pa.Array) -> tuple[Ints, Ints, pa.Array]:
    """For each value in a column: its row, and its place among the distinct values' texts."""
    owners = np.arange(len(cells))
    if pa.types.is_list(cells.type):
        owners = np.repeat(owners, cells.value_lengths().fill_null(0))
        cells = cells.flatten()
    encoded = cells.drop_null().dictionary_encode()
    present = cells.is_valid().to_numpy(zero_copy_only=False)
    return owners[present], encoded.indices.to_numpy(), encoded.dictionary.cast(pa.string())


def _look_up(cells: pa.Array, values: pa.Array, numbers: Ints) -> tuple[Ints, Ints]:
    owners, codes, texts = _coded(cells)
    find = pc.index_in if pa.types.is_list(cells.type) else places_of  # pages that differ in case are two pages
    places = find(texts, values).fill_null(-1).to_numpy()[codes]
    return owners[places >= 0], numbers[places[places >= 0]]


def _as_sets(pairs: Sequence[tuple[Ints, Ints]], size: int) -> Itemsets:
    owners, items = zip(*pairs, strict=True)
    return Itemsets.from_pairs(np.concatenate(owners), np.concatenate(items), size)


def _with_members(sets: pa.Array, rows: Ints, values: pa.Array, stays_null: Flags) -> pa.Array:
    """Each list as it was, followed by its row's new values."""
    owners = np.append(np.repeat(np.arange(len(sets)), sets.value_lengths().fill_null(0)), rows)
    members = pa.concat_arrays([sets.flatten(), values.cast(sets.type.value_type)])
    starts = starts_of(np.bincount(owners, minlength=len(sets)))
    return pa.ListArray.from_arrays(
        starts, members.take(np.argsort(owners, kind="stable")), sets.type, mask=pa.array(stays_null)
    )
