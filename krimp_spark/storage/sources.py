"""What every stored table looks like to its readers, and the columns that folders such as `day=1` add to it."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from krimp_spark.partitions.interface import Partitions
from krimp_spark.storage.filesystems import as_utf8

ROW_NUMBER = "(row number)"
BATCH_ROWS, BATCH_BYTES = 50_000, 32_000_000  # the most in a batch; the bytes are counted after decoding
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_TYPES = {r"0|-?[1-9]\d{0,8}": pa.int32(), r"0|-?[1-9]\d{0,17}": pa.int64(), r"-?(0|[1-9]\d*)\.\d+": pa.float64()}
_TYPES[r"\d{4}-\d\d-\d\d"] = pa.date32()


class Source(NamedTuple):
    """A stored table. `read` gives the named columns in batches, and among them may be `ROW_NUMBER`, from 0."""

    schema: pa.Schema
    read: Callable[[Sequence[str]], Partitions[pa.RecordBatch]]
    n_rows: int | None = None  # where it is known without a further pass


def folder_columns(uris: Sequence[str], root: str) -> dict[str, dict[str, pa.Scalar]]:
    """For each file, return the columns that its folders below `root` name, as `day=1` does.

    A column is whole numbers, decimals or dates only if every value is written as such: `zip=007` stays text.
    """
    named = [dict(re.findall(r"([^/=]+)=([^/]*)(?=/)", as_utf8(uri.removeprefix(root)))) for uri in uris]
    columns = {}
    for name in dict.fromkeys(name for own in named for name in own):
        texts = [unquote(own[name]) if own.get(name, _NULL_FOLDER) != _NULL_FOLDER else None for own in named]
        columns[unquote(name)] = _typed(pa.array(texts, pa.string()))
    return {uri: {name: cells[at] for name, cells in columns.items()} for at, uri in enumerate(uris)}


def _typed(texts: pa.Array) -> pa.Array:
    distinct = texts.drop_null().unique()
    for pattern, kind in _TYPES.items():
        if all(re.fullmatch(pattern, text) for text in distinct.to_pylist()):
            try:
                if len(distinct.cast(kind).unique()) == len(distinct):  # versions 3.1 and 3.10 must stay apart
                    return texts.cast(kind)
            except pa.ArrowInvalid:  # no such date
                break
    return texts


def with_folder_fields(schema: pa.Schema, columns: dict[str, dict[str, pa.Scalar]]) -> pa.Schema:
    """Append the fields of `folder_columns`, but for those that the files hold themselves."""
    example = next(iter(columns.values()))
    return pa.schema([*schema, *((name, value.type) for name, value in example.items() if name not in schema.names)])


def selected(
    batch: pa.RecordBatch, names: Sequence[str], schema: pa.Schema, first_row: int, constants: dict[str, pa.Scalar]
) -> pa.RecordBatch:
    """Give the named columns of a batch of one file. Those that it lacks are its folders' `constants`, or null."""
    stored = set(batch.schema.names)

    def column(name: str) -> pa.Array:
        if name == ROW_NUMBER:
            return pa.array(first_row + np.arange(len(batch)))
        kind = schema.field(name).type
        return (batch[name] if name in stored else pa.repeat(constants.get(name), len(batch))).cast(kind)

    return pa.record_batch(list(map(column, names)), list(names))


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Return the one type by which the product knows values of this kind, however they are encoded."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    return pa.float32() if pa.types.is_float16(kind) else kind


def without_null_type(kind: pa.DataType) -> pa.DataType:
    """A column that holds nothing but nulls or empty lists has no type of its own, and is taken for text."""
    if pa.types.is_list(kind):
        return pa.list_(without_null_type(kind.value_type))
    return pa.string() if pa.types.is_null(kind) else kind
