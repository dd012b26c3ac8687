"""The one reader of Parquet files. A split is a row group."""

import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from krimp_spark.errors import InputError
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.storage.locations import Location
from krimp_spark.storage.sources import (
    BATCH_BYTES,
    BATCH_ROWS,
    Source,
    folder_columns,
    plain_type,
    selected,
    with_folder_fields,
    without_null_type,
)
lazy from krimp_spark.storage.dataframes import hadoop_parquet

# Spark keeps a column's comment, and types such as vectors and intervals, as JSON in a file's metadata.
# Here each field carries its part of that JSON under SPARK_FIELD, so that it can be written again.
SPARK_SCHEMA, SPARK_FIELD = b"org.apache.spark.sql.parquet.row.metadata", b"spark"
LEGACY_CALENDAR = b"org.apache.spark.legacyDateTime"
_DECODED_ROWS = 2_048  # at a time, since a file does not say how large its dictionary-encoded texts will turn out
_FOOTER_THREADS = 16


class RowGroup(NamedTuple):
    file: Location
    number: int
    n_rows: int
    n_bytes: int  # decompressed, but still encoded


def open_parquet(engine: Engine, files: Sequence[Location], root: Location) -> Source:
    """Open files as one table. A column that some files lack is null in their rows."""
    if any(file.needs_hadoop for file in files):
        return hadoop_parquet(engine, files, root)
    stored, groups = read_footers(files)
    constants = folder_columns([file.uri for file in files], root.uri)
    schema = with_folder_fields(stored, constants).with_metadata(stored.metadata or {})
    *first_rows, n_rows = accumulate((group.n_rows for group in groups), initial=0)

    def read(names: Sequence[str]) -> Partitions[pa.RecordBatch]:
        def read_split(split: tuple[RowGroup, int]) -> Iterator[pa.RecordBatch]:
            group, first_row = split
            for batch in row_group_batches(group, names):
                yield selected(batch, names, schema, first_row, constants[group.file.uri])
                first_row += len(batch)

        return engine.read(list(zip(groups, first_rows, strict=True)), read_split, [group.n_bytes for group in groups])

    return Source(schema, read, n_rows)


def read_footers(files: Sequence[Location]) -> tuple[pa.Schema, list[RowGroup]]:
    """Return the files' joint schema, and their row groups in order."""
    schemas, groups = [], []
    with ThreadPoolExecutor(_FOOTER_THREADS) as pool:
        for schema, own in pool.map(_footer, files):
            schemas += [schema] if schema not in schemas else []
            groups += own
    try:
        joint = pa.unify_schemas(schemas)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The files in {files[0].parent} do not make one table ({error}). Cast them alike.") from None
    return pa.schema([field.with_type(without_null_type(field.type)) for field in joint], joint.metadata), groups


@contextmanager
def _opened(file: Location, int96_unit: str) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit)
    except (pa.ArrowException, OSError) as error:
        cause = getattr(error, "strerror", None) or "it is not Parquet, or is cut short or damaged"
        raise InputError(f"{file} cannot be read: {cause}. Fetch it again, or leave it out.") from None


def _footer(file: Location) -> tuple[pa.Schema, list[RowGroup]]:
    # No other Parquet type reads as seconds, so this unit marks the INT96 columns.
    with _opened(file, int96_unit="s") as parquet:
        stored, footer = parquet.schema_arrow, parquet.metadata
    notes = footer.metadata or {}
    for_spark = {each["name"]: json.dumps(each) for each in json.loads(notes.get(SPARK_SCHEMA, "{}")).get("fields", ())}
    fields = [pa.field(field.name, _with_instants(plain_type(field.type))) for field in stored]
    fields = [f.with_metadata({SPARK_FIELD: for_spark[f.name]}) if f.name in for_spark else f for f in fields]
    sizes = ((group.num_rows, group.total_byte_size) for group in map(footer.row_group, range(footer.num_row_groups)))
    groups = [RowGroup(file, number, n_rows, n_bytes) for number, (n_rows, n_bytes) in enumerate(sizes) if n_rows]
    return pa.schema(fields, {LEGACY_CALENDAR: b""} if LEGACY_CALENDAR in notes else None), groups


def _with_instants(kind: pa.DataType) -> pa.DataType:
    """Spark stores instants as INT96 by default, which names no zone."""
    if pa.types.is_map(kind):
        return pa.map_(_with_instants(kind.key_type), _with_instants(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(_with_instants(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _with_instants(field.type)) for field in kind])
    return pa.timestamp("us", "UTC") if pa.types.is_timestamp(kind) and kind.unit == "s" else kind


def row_group_batches(group: RowGroup, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    with _opened(group.file, int96_unit="us") as parquet:
        stored = parquet.schema_arrow
        columns = [name for name in dict.fromkeys(names) if name in stored.names]
        has_fixed_size = all(pa.types.is_primitive(stored.field(name).type) for name in columns)
        row_bytes = 1 + 8 * len(columns) + (0 if has_fixed_size else group.n_bytes // group.n_rows)
        n_rows = min(BATCH_ROWS if has_fixed_size else _DECODED_ROWS, 1 + BATCH_BYTES // row_bytes)
        yield from _joined(parquet.iter_batches(n_rows, [group.number], columns, use_threads=False))


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Decode small batches, and join them up to the usual number of rows or bytes."""
    waiting, n_rows, n_bytes = [], 0, 0
    for batch in batches:
        plain = pa.schema([(field.name, plain_type(field.type)) for field in batch.schema])
        waiting.append(batch if plain.types == batch.schema.types else batch.cast(plain))
        n_rows, n_bytes = n_rows + len(batch), n_bytes + waiting[-1].get_total_buffer_size()
        if n_rows >= BATCH_ROWS or n_bytes >= BATCH_BYTES:
            yield pa.concat_batches(waiting) if waiting[1:] else waiting[0]
            waiting, n_rows, n_bytes = [], 0, 0
    if waiting:
        yield pa.concat_batches(waiting)
