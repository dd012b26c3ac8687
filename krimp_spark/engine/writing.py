"""Writing tables that Python derives from a frame's batches."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from operator import add
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem
from pyspark import TaskContext
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from krimp_spark.engine.columns import arrow_type
from krimp_spark.engine.files import Location
from krimp_spark.engine.local_parquet import SPARK_SCHEMA_KEY
from krimp_spark.engine.spark_partitions import Batches, SparkPartitions
from krimp_spark.engine.thread_partitions import ThreadPartitions
from krimp_spark.kernels.dictionaries import plain_columns

Blocks = SparkPartitions[Any] | ThreadPartitions[Any]

_FILE_BATCHES = 200  # a writer keeps notes on each until it is closed


class Derived(NamedTuple):
    schema: StructType
    make: Callable[[Any], Iterable[pa.RecordBatch]]  # with the schema's names and types, but texts may be encoded

    def rows(self, blocks: Iterable[Any]) -> Iterator[pa.RecordBatch]:
        return (plain_columns(batch) for block in blocks for batch in self.make(block))


def write_derived(source: Blocks, tables: Mapping[str, Derived], folder: Location) -> int:
    """Write each table to the sub-folder of its name. Returns how many rows that made.

    Where the workers share the driver's disk, they write all tables themselves, in one pass. That is three times
    as fast as handing the rows back to Spark, which alone knows how to reach any other store.
    """
    if not folder.is_on_driver:
        counted = {name: Observation() for name in tables}
        for name, table in tables.items():
            as_frame(source, table).observe(counted[name], F.count("*").alias("rows")).write.parquet(
                (folder / name).uri
            )
        return sum(each.get["rows"] for each in counted.values())
    root, version = str(folder), folder.spark.version

    def write(batches: Batches) -> Iterator[int]:
        task = TaskContext.get()
        part = f"{task.partitionId():05}" if task else uuid.uuid4().hex  # a retried task writes over its own files
        with ExitStack() as stack:
            files = {
                name: stack.enter_context(closing(_Files(f"{root}/{name}/part-{part}", table.schema, version)))
                for name, table in tables.items()
            }
            for batch in batches:
                for name, table in tables.items():
                    yield from map(files[name].write, table.make(batch))

    for name in tables:
        (folder / name).make_folder()
    n_rows = source.stream(write).reduce(add, 0)
    for name, table in tables.items():
        if not (folder / name).children():
            _writer(f"{root}/{name}/part-0.parquet", pa.schema(arrow_type(table.schema)), table.schema, version).close()
        (folder / name / "_SUCCESS").write(b"")
    return n_rows


def as_frame(source: Blocks, table: Derived) -> DataFrame:
    return source.to_spark().stream(table.rows).to_frame(table.schema)


class _Files:
    """One task's share of a table."""

    def __init__(self, stem: str, for_spark: StructType, version: str) -> None:
        self._stem, self._for_spark, self._version, self._n_batches = stem, for_spark, version, 0

    def write(self, batch: pa.RecordBatch) -> int:
        number, place = divmod(self._n_batches, _FILE_BATCHES)
        if not place:
            self.close()
            self._writer = _writer(f"{self._stem}-{number}.parquet", batch.schema, self._for_spark, self._version)
        self._n_batches += 1
        self._writer.write_batch(batch)
        return len(batch)

    def close(self) -> None:
        if self._n_batches:
            self._writer.close()


def _writer(path: str, schema: pa.Schema, for_spark: StructType, version: str) -> pq.ParquetWriter:
    """Spark takes a file's exact types, and its calendar, from the notes that its own writer leaves."""
    leaves = list(_leaves(schema))
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]  # only text repeats enough
    plain = [leaf.path for leaf in leaves if not leaf.max_repetition_level]  # no reader skips by a list's extremes
    writer = pq.ParquetWriter(
        path,
        schema,
        use_dictionary=texts,
        write_statistics=plain,
        write_batch_size=2**14,
        store_schema=False,
        filesystem=LocalFileSystem(),
    )
    writer.add_key_value_metadata({SPARK_SCHEMA_KEY: for_spark.json(), "org.apache.spark.version": version})
    return writer


def _leaves(schema: pa.Schema) -> Iterator[pq.ColumnSchema]:
    sink = pa.BufferOutputStream()
    pq.write_metadata(schema, sink)
    return iter(pq.read_metadata(pa.BufferReader(sink.getvalue())).schema)
