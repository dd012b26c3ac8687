"""Reading a table from wherever users keep it, with an id for every row."""

import re
from functools import reduce
from operator import or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from krimp_spark.engine.columns import column, require_columns
from krimp_spark.engine.delimited import read_text_columns, with_number_types
from krimp_spark.engine.files import Location, refuse_skipped
from krimp_spark.engine.results import read_manifest
from krimp_spark.errors import InputError
from krimp_spark.progress import stage
from krimp_spark.settings import Settings, TableSettings

ROW_ID = "row_id"
_TABLE_FOLDERS = {"sessionise": "sessions", "impute": "data", "run": "impute/data"}


class Table(NamedTuple):
    frame: DataFrame
    id_column: str


def is_catalog_table(spark: SparkSession, source: str) -> bool:
    looks_like_name = re.fullmatch(r"[A-Za-z_]\w*(\.\w+){0,2}", source)
    return bool(looks_like_name) and not Location.of(spark, source).exists() and spark.catalog.tableExists(source)


def read_table(spark: SparkSession, source: str, settings: Settings) -> Table:
    with stage("read", "Reading the table"):
        return _read_table(spark, source, settings.table, settings.spark.partitions)


def _read_table(spark: SparkSession, source: str, settings: TableSettings, partitions: int | None) -> Table:
    frame, kind = (spark.table(source), "catalog") if is_catalog_table(spark, source) else _read_files(spark, source)
    present = [name for name in (ROW_ID, "session_id") if name in frame.columns]
    id_column = settings.id_column or (present[0] if present else None)
    if id_column:
        require_columns([id_column], frame.columns, "--id-column")
    else:
        frame = _numbered(frame, F.spark_partition_id() if kind == "catalog" else _file_split())

    cores = spark.sparkContext.defaultParallelism
    if partitions or frame.rdd.getNumPartitions() < cores:
        frame = frame.repartition(partitions or cores, column(id_column or ROW_ID)).persist()
    elif kind != "parquet":
        frame = frame.persist()
    if kind in ("delimited", "transactions"):
        frame = _without_padding(frame, numbered_here=not id_column)
    if frame.isEmpty():
        raise InputError(f"{source} has no rows. Give a table with at least one.")
    if kind == "delimited":
        frame = with_number_types(frame, settings.categorical)
    if id_column:
        _check_ids(frame, id_column)
    return Table(frame, id_column or ROW_ID)


def _read_files(spark: SparkSession, source: str) -> tuple[DataFrame, str]:
    places = [_table_within(place) for place in Location.of(spark, source).matches()]
    files = [file for place in places for file in place.files()]
    if not files:
        raise InputError(f"{source} holds no files. Give a table.")
    endings = {file.name.lower().removesuffix(".gz").rpartition(".")[2] for file in files}
    if endings <= {"csv", "tsv", "txt"}:
        refuse_skipped(files)
        return read_text_columns(spark, files), "delimited"
    if endings == {"dat"}:
        refuse_skipped(files)
        lines = spark.read.text([file.for_reader for file in files])
        return lines.select(F.array_remove(F.split("value", r"\s+"), "").alias("items")), "transactions"
    refuse_skipped([place for place in places if not place.is_folder()])
    for file in [file for file in files if not file.name.startswith("_")][:1]:
        if file.read(4) != b"PAR1":
            raise InputError(f"{file} is not Parquet. A table is Parquet, or files that end in .csv, .tsv or .dat.")
    return spark.read.parquet(*(place.for_reader for place in places)), "parquet"


def _table_within(place: Location) -> Location:
    manifest = read_manifest(place)
    if manifest is None:
        return place
    if manifest["command"] not in _TABLE_FOLDERS:
        raise InputError(f"{place} is the output of {manifest['command']}, which holds no table. Give its input.")
    return place / _TABLE_FOLDERS[manifest["command"]]


def _file_split() -> Column:
    return F.struct("_metadata.file_path", "_metadata.file_block_start")


def _numbered(frame: DataFrame, split: Column) -> DataFrame:
    """Number the rows from 0, by split and then by their order within it."""
    if ROW_ID in map(str.lower, frame.columns):
        raise InputError(f"A column's name differs from '{ROW_ID}' only by case. Pass it as --id-column, or rename it.")
    marked = frame.select("*", split.alias("_split"), F.monotonically_increasing_id().alias("_position"))
    extents = marked.groupBy("_split").agg(F.min("_position"), F.count("*")).collect()
    shifts, n_before = [], 0
    for key, first, count in sorted(extents):
        shifts.append((key, n_before - first))
        n_before += count
    schema = marked.select("_split", F.col("_position").alias("_shift")).schema
    joined = marked.join(F.broadcast(frame.sparkSession.createDataFrame(shifts, schema)), "_split")
    return joined.select((F.col("_position") + F.col("_shift")).alias(ROW_ID), *map(column, frame.columns))


def _without_padding(frame: DataFrame, numbered_here: bool) -> DataFrame:
    """Editors and spreadsheets leave empty rows behind. Without ids, only those at the end are surely such."""
    cells = [(column(name), kind) for name, kind in frame.dtypes[numbered_here:]]
    has_value = reduce(or_, (cell.isNotNull() if kind == "string" else F.size(cell) > 0 for cell, kind in cells))
    if not numbered_here:
        return frame.where(has_value)
    (last,) = frame.where(has_value).agg(F.max(ROW_ID)).collect()[0]
    return frame.where(F.col(ROW_ID) <= F.lit(last))


def _check_ids(frame: DataFrame, name: str) -> None:
    uses = frame.groupBy(column(name).alias("id")).agg(F.count("*").alias("rows"))
    bad = uses.where(F.col("id").isNull() | (F.col("rows") > 1)).first()
    if bad:
        fault = "is empty in" if bad.id is None else f"has the duplicate id {bad.id!r} in"
        raise InputError(
            f"The id column '{name}' {fault} {bad.rows} row(s). Give each row its own id, "
            "or name another column with --id-column."
        )
