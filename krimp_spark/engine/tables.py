"""Reading a table from wherever users keep it, with an id for every row."""

import re
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from krimp_spark.engine.columns import quoted, require_columns
from krimp_spark.engine.delimited import read_text_columns, with_number_types
from krimp_spark.engine.files import Location, distinct_files, refuse_skipped
from krimp_spark.engine.results import read_manifest
from krimp_spark.errors import InputError
from krimp_spark.progress import stage
from krimp_spark.settings import Settings

ROW_ID = "row_id"
_TABLE_FOLDERS = {"sessionise": "sessions", "impute": "data", "mcmc": "data", "run": "impute/data"}


class Table(NamedTuple):
    frame: DataFrame
    id_column: str


def is_catalog_table(spark: SparkSession, source: str) -> bool:
    looks_like_name = re.fullmatch(r"[A-Za-z_]\w*(\.\w+){0,2}", source)
    return bool(looks_like_name) and not Location.of(spark, source).exists() and spark.catalog.tableExists(source)


def read_table(
    spark: SparkSession, source: str, settings: Settings, text_columns: Sequence[str] = (), measurements: bool = False
) -> Table:
    """`text_columns` stay text in a CSV, like those that the settings call categorical.

    With `measurements`, a CSV's decimals are numbers however they are written, and NA among them is a hole.
    """
    with stage("read", "Reading the table"):
        frame, kind, files = _open(spark, source)
        present = [name for name in (ROW_ID, "session_id") if name in frame.columns]
        id_column = settings.table.id_column or (present[0] if present else ROW_ID)
        numbered_here = id_column == ROW_ID and ROW_ID not in frame.columns
        if numbered_here:
            frame = _numbered(frame, F.spark_partition_id() if kind == "catalog" else _file_split())
        require_columns([id_column], frame.columns, "--id-column")

        cores, partitions = spark.sparkContext.defaultParallelism, settings.spark.partitions
        if partitions or frame.rdd.getNumPartitions() < cores:
            frame = frame.repartition(partitions or cores, quoted(id_column)).persist()
        elif kind != "parquet":
            frame = frame.persist()
        if kind in ("delimited", "transactions"):
            frame = _without_padding(frame, id_column, numbered_here)
        if frame.isEmpty():
            raise InputError(f"{source} has no rows. Give a table with at least one.")
        if kind == "delimited":
            unchanged = [*settings.table.categorical, *text_columns]
            lenient = set(frame.columns) - {id_column, *settings.table.ignore} if measurements else ()
            frame = with_number_types(frame, unchanged, lenient, files)
        if not numbered_here:
            _check_ids(frame, id_column)
        return Table(frame, id_column)


def _open(spark: SparkSession, source: str) -> tuple[DataFrame, str, list[Location]]:
    """The rows as they are stored, the kind of store, and its files."""
    if is_catalog_table(spark, source):
        return spark.table(source), "catalog", []
    given = Location.of(spark, source)
    places = [_table_within(place) for place in given.matches()]
    files = distinct_files(places)
    if not files:
        raise InputError(f"{source} holds no files. Give a table.")
    reader, root = spark.read, given.fixed_part()
    if any("=" in file.uri.removeprefix(root.uri).rpartition("/")[0] for file in files):
        reader = reader.option("basePath", root.uri)  # folders such as day=1 are columns

    endings = {file.name.lower().removesuffix(".gz").rpartition(".")[2] for file in files}
    if endings <= {"csv", "tsv", "txt"}:
        refuse_skipped(files)
        return read_text_columns(spark, files, reader), "delimited", files
    if endings == {"dat"}:
        refuse_skipped(files)
        lines = reader.text([file.for_reader for file in files])
        items = F.array_remove(F.split("value", r"\s+"), "").alias("items")
        return lines.select(items, *map(quoted, lines.columns[1:])), "transactions", files
    refuse_skipped([place for place in places if not place.is_folder()])
    first = next((file for file in files if not file.name.startswith("_")), files[0])
    if first.read(4) != b"PAR1":
        raise InputError(f"{first} is not Parquet. A table is Parquet, or files that end in .csv, .tsv or .dat.")
    return reader.parquet(*(place.for_reader for place in places), mergeSchema=True), "parquet", files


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
    return joined.select((F.col("_position") + F.col("_shift")).alias(ROW_ID), *map(quoted, frame.columns))


def _without_padding(frame: DataFrame, id_column: str, numbered_here: bool) -> DataFrame:
    """Editors and spreadsheets leave empty rows behind. Without ids, only those at the end are surely such."""
    cells = [(quoted(name), kind) for name, kind in frame.dtypes[numbered_here:]]
    has_value = reduce(
        or_, (F.size(cell) > 0 if kind.startswith("array") else cell.isNotNull() for cell, kind in cells)
    )
    if not numbered_here:
        # A lasting filter on all columns would take Spark's optimiser time exponential in their number.
        has_id = quoted(id_column).isNotNull()
        return frame.where(has_id) if frame.where(~has_id & has_value).isEmpty() else frame
    (last,) = frame.where(has_value).agg(F.max(ROW_ID)).collect()[0]
    return frame.where(F.col(ROW_ID) <= F.lit(last))


def _check_ids(frame: DataFrame, name: str) -> None:
    uses = frame.groupBy(quoted(name).alias("id")).agg(F.count("*").alias("rows"))
    bad = uses.where(F.col("id").isNull() | (F.col("rows") > 1)).first()
    if bad:
        fault = "is empty in" if bad.id is None else f"has the duplicate id {bad.id!r} in"
        raise InputError(
            f"The id column '{name}' {fault} {bad.rows} row(s). Give each row its own id, "
            "or name another column with --id-column. --id-column row_id adds one, if there is none."
        )
