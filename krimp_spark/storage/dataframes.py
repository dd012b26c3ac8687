"""Spark's DataFrames as sources and as results: those of callers, of the catalog, and of Hadoop's stores.

A DataFrame's partitions, and the order within them, can differ from one job to the next. So a row is never known
by its partition. It is known by its place in a file, or else by its content and its rank among identical rows.
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from inspect import signature
from itertools import accumulate
from typing import Any, cast
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Observation, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import StructField, StructType

from krimp_spark.errors import InputError
from krimp_spark.kernels.dictionaries import plain_columns
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.partitions.spark import Spark, SparkPartitions
from krimp_spark.storage.hadoop import for_reader
from krimp_spark.storage.locations import Location
from krimp_spark.storage.parquet import SPARK_FIELD
from krimp_spark.storage.sources import ROW_NUMBER, Source, folder_columns, plain_type, without_null_type

_GROUP, _PLACE, _FIRST = "(group)", "(place in group)", "(first row of group)"
_BUCKETS = 1024


def quoted(name: str) -> Column:
    """Refer to a column by a name that may hold dots or backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def frame_source(engine: Engine, frame: DataFrame) -> Source:
    """Open a DataFrame. Unless it has a column `ROW_NUMBER`, its rows are numbered when that is first asked for."""
    spark = cast(Spark, engine)
    n_tasks = spark.count_partitions(frame)
    numbered = cache(lambda: frame if ROW_NUMBER in frame.columns else _numbered(frame))

    def read(names: Sequence[str]) -> Partitions[pa.RecordBatch]:
        rows = (numbered() if ROW_NUMBER in names else frame).select(*map(quoted, names))
        return spark.batches(rows, n_tasks).stream(lambda batches: filter(len, batches))

    return Source(pa.schema(_arrow_field(field) for field in frame.schema if field.name != ROW_NUMBER), read)


def with_content_ids(engine: Engine, frame: DataFrame, name: str) -> DataFrame:
    """Put first a column of ids, each of which rests on its own row and on that row's rank among identical ones."""
    spark, digest = cast(Spark, engine), quoted(name)
    hashed = frame.select(_content_hash(frame).alias(name), "*")
    together = hashed.repartition(spark.count_tasks(spark.count_partitions(frame)), digest)
    return together.withColumn(
        name, F.xxhash64(digest, F.row_number().over(Window.partitionBy(digest).orderBy(digest)))
    )


def hadoop_parquet(engine: Engine, files: Sequence[Location], root: Location) -> Source:
    """Do what `open_parquet` does, with Spark as the reader."""
    uris = [file.uri for file in files]
    rows = parquet_frame(engine, files)
    placed, constants = _in_files(rows), folder_columns(uris, root.uri)
    added = [name for name in constants[uris[0]] if name not in rows.columns]
    if added:
        urls = [row[0] for row in placed.select(quoted(_GROUP)).distinct().collect()]
        cells = [(url, *(constants[unquote(url)][name].as_py() for name in added)) for url in urls]
        fields = [(_GROUP, pa.string()), *((name, constants[uris[0]][name].type) for name in added)]
        by_file = engine.spark.createDataFrame(cells, spark_schema(pa.schema(fields)))
        placed = placed.join(F.broadcast(by_file), _GROUP)
    return frame_source(engine, _numbered_by_group(placed))


def frame_within(
    engine: Engine, frame: DataFrame, time_column: Callable[[pa.Schema], str], wanted: tuple[float, float]
) -> tuple[Source, tuple[float, float]]:
    """Open a DataFrame with at least the rows whose time lies within `wanted`, in seconds since 1970.

    Also return the span of all rows, if some are left out. At least one row is kept, since an empty day is no empty
    table. `ROW_NUMBER` is distinct, and ascends within a batch, but may skip numbers.
    """
    name, logged = time_column(pa.schema(map(_arrow_field, frame.schema))), (math.inf, -math.inf)
    if (name, "timestamp") in frame.dtypes and any(map(math.isfinite, wanted)):
        first, last = frame.agg(F.unix_seconds(F.min(quoted(name))), F.unix_seconds(F.max(quoted(name)))).collect()[0]
        logged = logged if first is None else (first, last)
        within = frame.where(quoted(name).between(*(F.timestamp_seconds(F.lit(min(max(s, 0), 2**33))) for s in wanted)))
        frame = frame.limit(1) if within.isEmpty() else within
    return frame_source(engine, frame.withColumn(ROW_NUMBER, F.monotonically_increasing_id())), logged


def parquet_frame(engine: Engine, files: Sequence[Location]) -> DataFrame:
    return engine.spark.read.parquet(
        *for_reader(file.uri for file in files), mergeSchema=True, recursiveFileLookup=True
    )


def _numbered(frame: DataFrame) -> DataFrame:
    """Number the rows from 0: in file order for a table of Parquet files, and otherwise in the order of a hash."""
    try:
        return _numbered_by_group(_in_files(frame))
    except AnalysisException:
        digest = _content_hash(frame)
        bucket = F.pmod(digest, F.lit(_BUCKETS))
        place = F.row_number().over(Window.partitionBy(bucket).orderBy(digest)) - 1
        return _numbered_by_group(frame.withColumns({_GROUP: bucket, _PLACE: place}))


def _in_files(frame: DataFrame) -> DataFrame:
    return frame.select("*", F.col("_metadata.file_path").alias(_GROUP), F.col("_metadata.row_index").alias(_PLACE))


def _numbered_by_group(placed: DataFrame) -> DataFrame:
    """Each row has a group and a place in it that no evaluation can change, so the join on the group is safe."""
    sizes: dict[Any, int] = dict(sorted(placed.groupBy(quoted(_GROUP)).count().collect()))
    firsts = list(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    schema = StructType([placed.schema[_GROUP]]).add(_FIRST, "long")
    joined = placed.join(F.broadcast(placed.sparkSession.createDataFrame(firsts, schema)), _GROUP, "left")
    return joined.withColumn(ROW_NUMBER, quoted(_FIRST) + quoted(_PLACE)).drop(_GROUP, _PLACE, _FIRST)


def _content_hash(frame: DataFrame) -> Column:
    """JSON has a form for every type, and tells which of the cells are null."""
    return F.xxhash64(F.to_json(F.struct("*"), {"timeZone": "UTC"}))


def _arrow_field(field: StructField) -> pa.Field:
    zone: dict[str, Any] = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}  # from 4.0
    try:
        kind = plain_type(to_arrow_type(field.dataType, **zone))
    except TypeError:
        raise InputError(f"Column '{field.name}' has a type that Spark cannot hand to Python. Cast it.") from None
    return pa.field(field.name, kind, metadata={SPARK_FIELD: field.json()})


def spark_schema(schema: pa.Schema) -> StructType:
    """Fields that came from Spark get back their own type and metadata."""

    def converted(field: pa.Field) -> StructField:
        if field.metadata and SPARK_FIELD in field.metadata:
            return StructField.fromJson(json.loads(field.metadata[SPARK_FIELD]) | {"nullable": True})
        return StructField(field.name, from_arrow_type(without_null_type(field.type), prefer_timestamp_ntz=True))

    return StructType(list(map(converted, schema)))


def as_frame(engine: Engine, batches: Partitions[pa.RecordBatch], schema: pa.Schema) -> DataFrame:
    """Give batches as a lazy DataFrame. Those that the driver has made are sent along with the task."""
    if not isinstance(batches, SparkPartitions):
        batches = engine.read([batches.collect()], iter, [0])
    return cast(SparkPartitions[Any], batches.map(plain_columns)).to_frame(spark_schema(schema))


def write_with_spark(engine: Engine, batches: Partitions[pa.RecordBatch], schema: pa.Schema, folder: Location) -> int:
    """Write Parquet to a store that only Hadoop reaches, and return the number of rows."""
    counted = Observation()
    as_frame(engine, batches, schema).observe(counted, F.count("*").alias("rows")).write.parquet(folder.uri)
    return counted.get["rows"]
