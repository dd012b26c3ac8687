"""The one writer of Parquet. Each worker writes its own files, and the driver commits those that it is told of."""

import base64
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.partitions.threads import Threads, in_memory
from krimp_spark.storage.locations import Location
from krimp_spark.storage.parquet import LEGACY_CALENDAR, SPARK_FIELD, SPARK_SCHEMA
from krimp_spark.storage.stores.drafts import Part, record_parts, uploading
from krimp_spark.storage.stores.locations import StoreLocation
lazy from krimp_spark.storage.dataframes import spark_schema, write_with_spark

FILE_BATCHES = 200  # a writer holds each batch's statistics in memory until it is closed
_UNCOMMITTED = "_temporary"
_SPARK_VERSION = {b"org.apache.spark.version": b"3.5.0"}  # without one, a reader on Spark 3 refuses ancient dates


class Output(NamedTuple):
    """A table to be made from blocks. Its batches have the schema's names and types, but for dictionary-encoded texts.

    All batches of a table must be encoded alike.
    """

    schema: pa.Schema
    rows: Callable[[Any], Iterable[pa.RecordBatch]]


class Tally(NamedTuple):
    """Something to be added up over the blocks while they are written, which saves a pass."""

    of: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]
    zero: Any


_NO_TALLY = Tally(lambda _block: 0, max, 0)


@dataclass
class Written:
    total: Any  # of the tally
    n_rows: Counter[str] = field(default_factory=Counter)  # by table
    files: list[tuple[str, Part]] = field(default_factory=list)  # each with the name of its table


def write_tables(
    engine: Engine, blocks: Partitions[Any], outputs: Mapping[str, Output], folder: Location, tally: Tally = _NO_TALLY
) -> Written:
    """Write each output to the sub-folder of its name, in one pass over the blocks."""
    if folder.needs_hadoop:
        return _write_through_hadoop(engine, blocks, outputs, folder, tally)

    def merge(one: Written, other: Written) -> Written:
        return Written(tally.merge(one.total, other.total), one.n_rows + other.n_rows, one.files + other.files)

    (folder / _UNCOMMITTED).make_folder()
    written = blocks.stream(partial(_write, outputs, folder, tally)).reduce(merge, Written(tally.zero))
    for table, output in outputs.items():
        if not written.n_rows[table]:
            with _new_file(folder, table, written) as stream:
                _writer(stream, output.schema, output.schema).close()
        _commit(folder / table, [part for own, part in written.files if own == table])
    (folder / _UNCOMMITTED).delete()
    return written


def write_table(table: pa.Table, folder: Location) -> None:
    """Write a small table from the driver, as a folder like those of `write_tables`."""
    if folder.needs_hadoop:
        write_part(folder / "part-0.parquet", table)
    else:
        output = Output(table.schema, pa.Table.to_batches)
        write_tables(Threads(), in_memory([table]), {folder.name: output}, folder.parent)


def write_part(file: Location, table: pa.Table) -> None:
    """Write a part of a model from the driver, as one file with checksums."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    file.write(sink.getvalue().to_pybytes())


def _write(outputs: Mapping[str, Output], folder: Location, tally: Tally, blocks: Iterable[Any]) -> Iterator[Written]:
    """Write one worker's share."""
    written, writers, n_batches = Written(tally.zero), {}, Counter[str]()
    with ExitStack() as all_files:
        open_file = {table: all_files.enter_context(ExitStack()) for table in outputs}
        for block in blocks:
            written.total = tally.merge(written.total, tally.of(block))
            for table, output in outputs.items():
                for batch in filter(len, output.rows(block)):
                    if n_batches[table] % FILE_BATCHES == 0:
                        open_file[table].close()
                        stream = open_file[table].enter_context(_new_file(folder, table, written))
                        writers[table] = open_file[table].enter_context(_writer(stream, batch.schema, output.schema))
                    writers[table].write_batch(batch)
                    n_batches[table] += 1
                    written.n_rows[table] += len(batch)
    yield written


def _new_file(folder: Location, table: str, written: Written) -> AbstractContextManager[IO[bytes]]:
    """Open a file that belongs to its table only once it is committed, since its task may fail or run twice."""
    if isinstance(folder, StoreLocation):
        return uploading(folder / table, lambda part: written.files.append((table, part)))
    name = f"part-{uuid.uuid4().hex}.parquet"
    written.files.append((table, Part(name)))
    return (folder / _UNCOMMITTED / name).create()


def _commit(table: Location, parts: list[Part]) -> None:
    if isinstance(table, StoreLocation):
        record_parts(table, parts)
        return
    (table / "_SUCCESS").write(b"")  # this makes the folder, which no reader sees before it is published
    for part in parts:
        (table.parent / _UNCOMMITTED / part.name).rename(table / part.name)


def _writer(stream: IO[bytes], encoded: pa.Schema, schema: pa.Schema) -> pq.ParquetWriter:
    """Open a writer for batches of the `encoded` schema, whose file declares the plain `schema` to its readers.

    Arrow would store the encoded schema in the footer, so the plain one is put there by hand. The footer's other keys
    tell Spark its own types and the calendar of old dates.
    """
    leaves = _leaves(encoded)
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]  # only text repeats enough
    flat = [leaf.path for leaf in leaves if not leaf.max_repetition_level]  # no reader skips by a list's extremes
    options = {"use_dictionary": texts, "write_statistics": flat, "write_batch_size": 2**14, "store_schema": False}
    writer = pq.ParquetWriter(stream, encoded, **options)
    bare = pa.schema(zip(schema.names, schema.types, strict=True))
    notes = _SPARK_VERSION | {b"ARROW:schema": base64.b64encode(bare.serialize())}
    if LEGACY_CALENDAR in (schema.metadata or {}):
        notes[LEGACY_CALENDAR] = b""
    if any(SPARK_FIELD in (each.metadata or {}) for each in schema):
        notes[SPARK_SCHEMA] = spark_schema(schema).json().encode()
    writer.add_key_value_metadata(notes)
    return writer


def _leaves(schema: pa.Schema) -> list[pq.ColumnSchema]:
    """Return the physical columns that Parquet makes of a schema."""
    sink = pa.BufferOutputStream()
    pq.write_metadata(schema, sink)
    return list(pq.read_metadata(pa.BufferReader(sink.getvalue())).schema)


def _write_through_hadoop(
    engine: Engine, blocks: Partitions[Any], outputs: Mapping[str, Output], folder: Location, tally: Tally
) -> Written:
    """Spark's writer takes one table at a time and adds up nothing else, so a tally is a pass of its own."""
    written = Written(tally.zero)
    with ExitStack() as stack:
        if len(outputs) + (tally is not _NO_TALLY) > 1:
            blocks = stack.enter_context(blocks.cached())
        if tally is not _NO_TALLY:
            written.total = blocks.map(tally.of).reduce(tally.merge, tally.zero)
        for table, output in outputs.items():
            written.n_rows[table] = write_with_spark(
                engine, blocks.flat_map(output.rows), output.schema, folder / table
            )
    return written
