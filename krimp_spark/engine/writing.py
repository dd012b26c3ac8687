"""Writing tables that Python derives from a frame's batches."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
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

Blocks = SparkPartitions[Any] | ThreadPartitions[Any]


class Derived(NamedTuple):
    schema: StructType
    make: Callable[[Any], Iterable[pa.RecordBatch]]  # with the schema's names and types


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
        task, writers = TaskContext.get(), {}
        part = f"{task.partitionId():05}" if task else uuid.uuid4().hex  # a retried task writes over its own file
        with ExitStack() as files:
            for batch in batches:
                for name, table in tables.items():
                    for made in table.make(batch):
                        if name not in writers:
                            path = f"{root}/{name}/part-{part}.parquet"
                            writers[name] = files.enter_context(_writer(path, made.schema, table.schema, version))
                        writers[name].write_batch(made)
                        yield len(made)

    for name in tables:
        (folder / name).make_folder()
    n_rows = source.stream(write).reduce(add, 0)
    for name, table in tables.items():
        if not (folder / name).children():
            _writer(f"{root}/{name}/part-0.parquet", pa.schema(arrow_type(table.schema)), table.schema, version).close()
        (folder / name / "_SUCCESS").write(b"")
    return n_rows


def as_frame(source: Blocks, table: Derived) -> DataFrame:
    made = source.to_spark().stream(lambda batches: (each for batch in batches for each in table.make(batch)))
    return made.to_frame(table.schema)


def _writer(path: str, schema: pa.Schema, for_spark: StructType, version: str) -> pq.ParquetWriter:
    """Spark takes a file's exact types, and its calendar, from the notes that its own writer leaves."""
    leaves = list(_leaves(schema))
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]  # only text repeats enough
    plain = [leaf.path for leaf in leaves if not leaf.max_repetition_level]  # no reader skips by a list's extremes
    writer = pq.ParquetWriter(
        path, schema, use_dictionary=texts, write_statistics=plain, store_schema=False, filesystem=LocalFileSystem()
    )
    writer.add_key_value_metadata({SPARK_SCHEMA_KEY: for_spark.json(), "org.apache.spark.version": version})
    return writer


def _leaves(schema: pa.Schema) -> Iterator[pq.ColumnSchema]:
    sink = pa.BufferOutputStream()
    pq.write_metadata(schema, sink)
    return iter(pq.read_metadata(pa.BufferReader(sink.getvalue())).schema)
