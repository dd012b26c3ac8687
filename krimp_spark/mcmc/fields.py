"""Numbers out of Arrow batches and back into them. Each key of a map counts as a column of its own."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.arrays import Flags, Floats, Ints, starts_of


class Field(NamedTuple):
    column: str
    key: str | None = None

    def __str__(self) -> str:
        return self.column if self.key is None else f"{self.column}[{self.key}]"


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_number_map(kind: pa.DataType) -> bool:
    return bool(pa.types.is_map(kind) and pa.types.is_string(kind.key_type) and is_number(kind.item_type))


def as_floats(cells: pa.Array) -> Floats:
    """Nulls become NaN."""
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


def with_numbers(batch: pa.RecordBatch, fields: Sequence[Field], numbers: Floats, holes: Flags) -> pa.RecordBatch:
    """The batch with `numbers` in its holes. Observed cells keep their very bits, and columns their types."""
    for column, place, keys in by_column(fields):
        if holes[:, place].any():
            cells = batch[column]
            if keys is None:
                hole, number = holes[:, place.start], numbers[:, place.start]
                cells = pc.if_else(hole, _as_type(np.where(hole, number, 0), cells.type), cells)
            else:
                cells = _with_entries(cells, keys, numbers[:, place], holes[:, place])
            index = batch.schema.get_field_index(column)
            batch = batch.set_column(index, batch.field(index), cells)
    return batch


def with_fractions(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
    """The batch with the named columns, or their maps' values, as doubles."""
    for column in columns:
        kind = pa.map_(pa.string(), pa.float64()) if is_number_map(batch[column].type) else pa.float64()
        batch = batch.set_column(batch.schema.get_field_index(column), column, batch[column].cast(kind, safe=False))
    return batch


def hole_names(fields: Sequence[Field], holes: Flags, earlier: pa.Array | None = None) -> pa.Array:
    """For each row, the `earlier` names and then the columns with a hole. After a map's come its holes' `name[key]`."""
    names, flags = [], []
    for column, place, keys in by_column(fields):
        if keys is not None:
            names.append(column)
            flags.append(holes[:, place].any(axis=1))
        names += map(str, fields[place])
        flags.append(holes[:, place])
    named = np.column_stack(flags)
    rows, places = np.divmod(np.flatnonzero(named), named.shape[1])
    listed = pa.array(names).take(places)
    if earlier is not None:
        rows = np.append(np.repeat(np.arange(len(earlier)), earlier.value_lengths().fill_null(0)), rows)
        listed = pa.concat_arrays([earlier.flatten(), listed]).take(np.argsort(rows, kind="stable"))
    return pa.ListArray.from_arrays(starts_of(np.bincount(rows, minlength=len(holes))), listed)


def _with_entries(cells: pa.Array, keys: pa.Array, numbers: Floats, holes: Flags) -> pa.Array:
    old_rows, old_keys, old_values = entries(cells)
    places = pc.index_in(old_keys, keys).fill_null(-1).to_numpy()
    stays = (places < 0) | ~holes[old_rows, places]
    new_rows, new_places = np.nonzero(holes)
    rows = np.append(old_rows[stays], new_rows)
    order = np.argsort(rows, kind="stable")
    key_places = np.append(len(keys) + np.flatnonzero(stays), new_places)[order]
    values = pa.concat_arrays([old_values.filter(stays), _as_type(numbers[holes], old_values.type)])
    starts = starts_of(np.bincount(rows, minlength=len(cells)))
    return pa.MapArray.from_arrays(
        starts, pa.concat_arrays([keys, old_keys]).take(key_places), values.take(order), cells.type
    )


def _as_type(numbers: Floats, kind: pa.DataType) -> pa.Array:
    """The nearest values that the type can hold."""
    if pa.types.is_floating(kind):
        most = float(np.finfo(kind.to_pandas_dtype()).max)
    elif pa.types.is_decimal(kind):
        most = 10.0 ** (kind.precision - kind.scale) * (1 - 10.0 ** -min(kind.precision, 15))
    else:
        numbers, most = np.rint(numbers), min(np.iinfo(kind.to_pandas_dtype()).max, 2**62)
    return pa.array(np.clip(numbers, -most, most)).cast(kind, safe=False)
