"""Numbers out of Arrow batches and back into them. Each key of a map counts as a column of its own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.kernels.dictionaries import plain_columns
from krimp_spark.tables.times import as_seconds, from_seconds, is_time, kind_of


class Field(NamedTuple):
    column: str
    key: str | None = None

    def __str__(self) -> str:
        return self.column if self.key is None else f"{self.column}[{self.key}]"


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_amount(kind: pa.DataType) -> bool:
    """Whether the models treat this type as a number, as they also do dates, times and durations."""
    return is_number(kind) or is_time(kind)


def measures(kind: pa.DataType, what: str) -> bool:
    """Whether a type holds what `times.kind_of` named. A date and a timestamp can stand for each other."""
    return is_amount(kind) and (kind_of(kind) == what or {kind_of(kind), what} == {"date", "timestamp"})


def is_number_map(kind: pa.DataType) -> bool:
    return bool(pa.types.is_map(kind) and pa.types.is_string(kind.key_type) and is_number(kind.item_type))


def as_floats(cells: pa.Array) -> Floats:
    """Nulls become NaN, and dates and times become seconds."""
    if is_time(cells.type):
        return as_seconds(cells)
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def entries(cells: pa.Array) -> tuple[Ints, pa.Array, pa.Array]:
    """The row, the key and the value of each entry of some maps."""
    lists = cells.cast(pa.list_(pa.struct([cells.type.key_field, cells.type.item_field])))
    keys, values = lists.flatten().flatten()
    return np.repeat(np.arange(len(cells)), lists.value_lengths().fill_null(0)), keys, values


def by_column(fields: Sequence[Field]) -> Iterator[tuple[str, slice, pa.Array | None]]:
    """Each column, the place of its fields, and their keys if it is a map."""
    first = 0
    for column, group in groupby(fields, lambda field: field.column):
        keys = [field.key for field in group]
        yield column, slice(first, first + len(keys)), None if keys == [None] else pa.array(keys, pa.string())
        first += len(keys)


def read_numbers(batch: pa.RecordBatch, fields: Sequence[Field]) -> Floats:
    """[row, field], with NaN in the holes."""
    numbers = np.full((len(fields), len(batch)), np.nan)
    for column, place, keys in by_column(fields):
        if keys is None:
            numbers[place] = as_floats(batch[column])
        else:
            rows, their_keys, values = entries(batch[column])
            places = pc.index_in(their_keys, keys).fill_null(-1).to_numpy()
            numbers[place][places[places >= 0], rows[places >= 0]] = as_floats(values)[places >= 0]
    return numbers.T


def read_holes(batch: pa.RecordBatch, fields: Sequence[Field], with_absent_keys: bool) -> Flags:
    """[row, field]: whether the cell is null. A key that a map lacks is no null, unless `with_absent_keys`."""
    holes = np.zeros((len(fields), len(batch)), bool)
    for column, place, keys in by_column(fields):
        if keys is None:
            holes[place] = np.isnan(as_floats(batch[column]))
        else:
            rows, their_keys, values = entries(batch[column])
            places = pc.index_in(their_keys, keys).fill_null(-1).to_numpy()
            holes[place] = with_absent_keys
            holes[place][places[places >= 0], rows[places >= 0]] = np.isnan(as_floats(values))[places >= 0]
    return holes.T


def with_numbers(batch: pa.RecordBatch, fields: Sequence[Field], numbers: Floats, holes: Flags) -> pa.RecordBatch:
    return plain_columns(filler(batch, fields, holes)(numbers))


def filler(batch: pa.RecordBatch, fields: Sequence[Field], holes: Flags) -> Callable[[Floats], pa.RecordBatch]:
    """A function from numbers to the batch with them in its holes, and with its maps' keys dictionary-encoded.

    Observed cells keep their very bits.
    """
    fillers = []
    for column, place, keys in by_column(fields):
        cells, own = batch[column], holes[:, place]
        fill = partial(_with_cells, cells, own[:, 0]) if keys is None else _map_filler(cells, keys, own)
        fillers.append((batch.schema.get_field_index(column), place, fill))

    def filled(numbers: Floats) -> pa.RecordBatch:
        columns = batch.columns
        for index, place, fill in fillers:
            columns[index] = fill(numbers[:, place])
        return pa.record_batch(columns, batch.schema.names)

    return filled


def with_fractions(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
    """The batch with the named columns, or their maps' values, as doubles."""
    for column in columns:
        kind = pa.map_(pa.string(), pa.float64()) if is_number_map(batch[column].type) else pa.float64()
        batch = batch.set_column(batch.schema.get_field_index(column), column, batch[column].cast(kind, safe=False))
    return batch


def hole_names(fields: Sequence[Field], holes: Flags, earlier: pa.Array | None = None) -> pa.Array:
    """For each row, the `earlier` names and then the columns with a hole. After a map's come its holes' `name[key]`.

    They are dictionary-encoded.
    """
    names, flags = [], []
    for column, place, keys in by_column(fields):
        if keys is not None:
            names.append(column)
            flags.append(holes[:, place].any(axis=1))
        names += map(str, fields[place])
        flags.append(holes[:, place])
    named = np.column_stack(flags)
    if earlier is None:
        earlier = pa.nulls(len(holes), pa.list_(pa.string()))
    starts, order = _interleaved(np.array(earlier.value_lengths().fill_null(0)), named.sum(axis=1))
    return pa.ListArray.from_arrays(starts, _texts_and_flagged(earlier.flatten(), pa.array(names), named).take(order))


def _with_cells(cells: pa.Array, holes: Flags, numbers: Floats) -> pa.Array:
    """A NaN becomes null."""
    if not holes.any():
        return cells
    has_number = holes & ~np.isnan(numbers[:, 0])
    filled = pc.if_else(holes, _as_type(np.where(has_number, numbers[:, 0], 0), cells.type), cells)
    return pc.if_else(holes ^ has_number, None, filled) if (holes ^ has_number).any() else filled


def _map_filler(cells: pa.Array, keys: pa.Array, holes: Flags) -> Callable[[Floats], pa.Array]:
    """Each map's entries that stay, and then its holes'."""
    old_rows, old_keys, old_values = entries(cells)
    places = pc.index_in(old_keys, keys).fill_null(-1).to_numpy()
    stays = (places < 0) | ~holes[old_rows, places]
    starts, order = _interleaved(np.bincount(old_rows[stays], minlength=len(cells)), holes.sum(axis=1))
    all_keys, staying = _texts_and_flagged(old_keys.filter(stays), keys, holes).take(order), old_values.filter(stays)
    is_null = pc.and_(cells.is_null(), pa.array(~holes.any(axis=1)))

    def filled(numbers: Floats) -> pa.Array:
        values = pa.concat_arrays([staying, _as_type(numbers[holes], staying.type)])
        return pa.MapArray.from_arrays(starts, all_keys, values.take(order), mask=is_null)

    return filled


def _texts_and_flagged(texts: pa.Array, names: pa.Array, flags: Flags) -> pa.Array:
    """The texts and then, row by row, the names that are flagged; dictionary-encoded."""
    encoded = pa.concat_arrays([names, texts]).dictionary_encode()
    codes, flagged = encoded.indices[len(names) :], np.broadcast_to(encoded.indices[: len(names)], flags.shape)[flags]
    return pa.DictionaryArray.from_arrays(pa.concat_arrays([codes, pa.array(flagged)]), encoded.dictionary, safe=False)


def _interleaved(first_lengths: Ints, second_lengths: Ints) -> tuple[Ints, Ints]:
    """Of two runs of lists, one after the other: where each row starts, and the order that joins its two lists."""
    lengths = np.column_stack([first_lengths, second_lengths])
    sources, targets = starts_of(lengths.T.ravel())[:-1].reshape(2, -1).T.ravel(), starts_of(lengths.ravel())
    return targets[::2].copy(), np.repeat(sources - targets[:-1], lengths.ravel()) + np.arange(targets[-1])


def _as_type(numbers: Floats, kind: pa.DataType) -> pa.Array:
    """The nearest values that the type can hold."""
    if is_time(kind):
        return from_seconds(numbers, kind)
    if pa.types.is_floating(kind):
        most = float(np.finfo(kind.to_pandas_dtype()).max)
    elif pa.types.is_decimal(kind):
        most = 10.0 ** (kind.precision - kind.scale) * (1 - 10.0 ** -min(kind.precision, 15))
    else:
        numbers, most = np.rint(numbers), min(np.iinfo(kind.to_pandas_dtype()).max, 2**62)
    least = 0 if pa.types.is_unsigned_integer(kind) else -most
    return pa.array(np.clip(numbers, least, most)).cast(kind, safe=False)
