"""Columns that another column determines, as a postcode does the town. These are functional dependencies."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.kernels.spellings import merged_spellings, places_of

_UNKNOWN = -1
_LEAST_SURPRISE = 25  # in nats: how unlikely it must be that the repeats all agree by chance
_LEAST_REPEATS = 0.2  # the share of the rows whose key an earlier row has too


class Lookup(NamedTuple):
    """For each value of the column `key`, what the determined columns hold beside it."""

    key: str
    values: list[str]  # those of the sample come first
    counts: list[int]  # how many sampled rows had each of those
    determined: dict[str, list[str | None]]  # None where that column was never seen beside the value

    def __str__(self) -> str:
        return f"{self.key} determines {' and '.join(self.determined)}"

    def entries(self, keys: pa.Array) -> pa.Array:
        """Return the place of each key among `values`, or null."""
        return places_of(as_texts(keys), pa.array(self.values, pa.string()))

    def suiting(self, entries: pa.Array, settled: dict[str, pa.Array], quantiles: Floats) -> pa.Array:
        """Replace each entry that contradicts the settled cells of its row by one that does not, drawn by its count."""
        table, rows = [], []
        for name, cells in settled.items():
            own = pa.array(self.determined[name], pa.string())
            distinct = own.drop_null().unique()
            table.append(pc.index_in(own, distinct).fill_null(_UNKNOWN).to_numpy())
            rows.append(places_of(as_texts(cells), distinct).fill_null(_UNKNOWN).to_numpy())
        chosen = np.array(entries.fill_null(_UNKNOWN))
        _redraw_conflicts(np.column_stack(table), np.array(self.counts), np.column_stack(rows), quantiles, chosen)
        return pa.array(chosen, mask=chosen == _UNKNOWN)


def as_texts(cells: pa.Array) -> pa.Array:
    return pc.if_else(cells.is_null(nan_is_null=True), None, cells).cast(pa.string())


def find_lookups(sample: pa.RecordBatch, fillable: Collection[str]) -> Iterator[Lookup]:
    """Yield a lookup for each column that determines some of the `fillable` ones, from most values to fewest."""
    coded = {name: _coded(sample[name]) for name in sample.schema.names}
    names = sorted((name for name in coded if len(coded[name][0]) > 1), key=lambda name: -len(coded[name][0]))
    if not names:
        return
    codes, targets = np.array([coded[name][1] for name in names]), np.flatnonzero([name in fillable for name in names])
    for name, keys in zip(names, codes, strict=True):
        values, counts, determined = coded[name][0], np.bincount(keys[keys >= 0]), {}
        if len(values) > (1 - _LEAST_REPEATS) * counts.sum():
            continue
        for target in targets[_agree(keys, len(values), codes, targets)]:
            if names[target] != name and (found := _determined(keys, len(values), codes[target])) is not None:
                determined[names[target]] = coded[names[target]][0].take(pa.array(found, mask=found < 0)).to_pylist()
        if determined:
            yield Lookup(name, values.to_pylist(), counts.tolist(), determined)


def _coded(cells: pa.Array) -> tuple[pa.Array, Ints]:
    """Return a column's distinct values as text, and each cell's place among them."""
    encoded = pc.if_else(cells.is_null(nan_is_null=True), None, cells).dictionary_encode()
    values, codes = encoded.dictionary.cast(pa.string()), encoded.indices
    if pa.types.is_string(cells.type):
        counts = dict(zip(values.to_pylist(), np.bincount(codes.drop_null()).tolist(), strict=True))
        usual = pa.array(list(merged_spellings(counts)), pa.string())
        values, codes = usual, places_of(values, usual).take(codes)
    return values, codes.fill_null(_UNKNOWN).to_numpy()


def _determined(keys: Ints, n_keys: int, codes: Ints) -> Ints | None:
    """Return each key's code, or None if so much agreement could be chance, as it is where one code is nearly all."""
    both = (keys >= 0) & (codes >= 0)
    found, counts = np.full(n_keys, _UNKNOWN), np.bincount(codes[both])
    found[keys[both]] = codes[both]
    repeats = np.bincount(keys[both], minlength=n_keys)[found >= 0] - 1
    surprise = -repeats @ np.log(counts[found[found >= 0]] / counts.sum())
    return found if surprise >= _LEAST_SURPRISE else None


@kernel
def _agree(keys: Ints, n_keys: int, codes: Ints, targets: Ints) -> Flags:
    """Return, for each target row of `codes`, whether all cells with one key have one code."""
    agree, seen = np.ones(len(targets), np.bool_), np.empty(n_keys, np.int32)
    for place, target in enumerate(targets):
        seen[:] = _UNKNOWN
        for row, key in enumerate(keys):
            if key >= 0 and codes[target, row] >= 0:
                if seen[key] >= 0 and seen[key] != codes[target, row]:
                    agree[place] = False
                    break
                seen[key] = codes[target, row]
    return agree


@kernel
def _redraw_conflicts(table: Ints, counts: Ints, rows: Ints, quantiles: Floats, chosen: Ints) -> None:
    """`table` [entry, column] and `rows` [row, column] hold codes. A row that no sampled entry suits keeps its own."""
    reach = np.empty(len(counts))
    for row, entry in enumerate(chosen):
        if entry >= 0 and _conflicts(table[entry], rows[row]):
            total = 0.0
            for option in range(len(counts)):
                total += counts[option] * (not _conflicts(table[option], rows[row]))
                reach[option] = total
            if total:
                chosen[row] = np.searchsorted(reach, quantiles[row] * total, side="right")


@step
def _conflicts(one: Ints, other: Ints) -> bool:
    conflicts = False
    for column in range(len(one)):
        conflicts |= one[column] != other[column] and one[column] >= 0 and other[column] >= 0
    return conflicts
