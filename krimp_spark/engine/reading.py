"""Reading a table from wherever users keep it, with an id for every row."""

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, LongType, StringType, StructField, StructType

from krimp_spark.engine import local_text
from krimp_spark.engine.cluster import has_jvm, n_cores, n_partitions
from krimp_spark.engine.columns import quoted, require_columns
from krimp_spark.engine.delimited import Head, read_text_columns
from krimp_spark.engine.files import Location, distinct_files, refuse_skipped
from krimp_spark.engine.local_parquet import local_parquet
from krimp_spark.engine.local_tables import LocalTable
from krimp_spark.engine.number_types import with_number_types
from krimp_spark.engine.results import whole_result
from krimp_spark.engine.table import Table
from krimp_spark.errors import InputError
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings

ROW_ID = "row_id"
_MOST_IDS_ON_DRIVER = 20_000_000
_TABLE_FOLDERS = {"sessionise": "sessions", "impute": "data", "run": "impute/data"}


class _Store(NamedTuple):
    read: Callable[[], DataFrame]  # the rows as they are stored
    kind: str
    files: list[Location]
    read_here: Callable[[], LocalTable | None] | None = None
    separator: str = ""


def is_catalog_table(spark: SparkSession, source: str) -> bool:
    looks_like_name = re.fullmatch(r"[A-Za-z_]\w*(\.\w+){0,2}", source)
    is_path = has_jvm(spark) and looks_like_name and Location.of(spark, source).exists()
    return bool(looks_like_name) and not is_path and spark.catalog.tableExists(source)


def read_table(
    spark: SparkSession, source: str, settings: Settings, text_columns: Sequence[str] = (), measurements: bool = False
) -> Table:
    """`text_columns` stay text in a CSV, like those that the settings call categorical.

    With `measurements`, a CSV's column is taken for numbers wherever it can be, however few its values.
    """
    with stage("read", "Reading the table"):
        store = _open(spark, source)
        local = store.read_here() if store.read_here and not settings.spark.partitions else None
        id_column = id_column_of(local.schema.names, settings) if local else ""
        if local and (schema := _schema_if_ids_are_sound(local, id_column)):
            table = _local_table(spark, local, schema, id_column, partial(_prepared, store, source, settings))
        else:
            frame = _prepared(store, source, settings)
            table = Table.of(frame, id_column_of(frame.columns, settings))
        if store.kind == "delimited":
            table = with_number_types(table, store.files, store.separator, settings.table, text_columns, measurements)
        return table.read_by(settings.table)


def read_own(folder: Location, id_column: str) -> Table:
    """A Parquet table that this run wrote, and that so needs no checks."""

    def open_frame() -> DataFrame:
        return folder.spark.read.parquet(folder.for_reader)

    local = local_parquet(list(folder.files()))
    return (
        _local_table(folder.spark, local, local.schema, id_column, open_frame)
        if local
        else Table.of(open_frame(), id_column)
    )


def frame_table(frame: DataFrame, settings: Settings) -> Table:
    """A caller's DataFrame. Without an id column it gains `row_id`, in the order of its partitions."""
    store = _Store(lambda: frame, "frame", [])
    prepared = _prepared(store, "The DataFrame", settings)
    return Table.of(prepared, id_column_of(prepared.columns, settings)).read_by(settings.table)


def _local_table(
    spark: SparkSession, local: LocalTable, schema: StructType, id_column: str, open_frame: Callable[[], DataFrame]
) -> Table:
    scan = partial(local.batches, numbering=None if id_column in local.schema.names else id_column)
    return Table(schema, id_column, open_frame, scan, n_cores(spark), local.fits_memory)


def id_column_of(names: Sequence[str], settings: Settings) -> str:
    return settings.table.id_column or next((name for name in (ROW_ID, "session_id") if name in names), ROW_ID)


def _schema_if_ids_are_sound(local: LocalTable, id_column: str) -> StructType | None:
    """None leaves it to Spark to check the ids, and to say what is wrong with them."""
    if id_column == ROW_ID and ROW_ID not in map(str.lower, local.schema.names):
        return StructType([StructField(ROW_ID, LongType()), *local.schema])
    if id_column not in local.schema.names or local.n_rows > _MOST_IDS_ON_DRIVER:
        return None
    if not isinstance(local.schema[id_column].dataType, IntegralType | StringType):
        return None
    keys, n_keys = np.empty(local.n_rows, np.uint64), 0
    for batch in local.batches([id_column], None):
        if batch[0].null_count:
            return None
        keys[n_keys : n_keys + len(batch)] = row_keys(batch, 0)
        n_keys += len(batch)
    keys.sort()
    return local.schema if (keys[1:] != keys[:-1]).all() else None


def _prepared(store: _Store, source: str, settings: Settings) -> DataFrame:
    frame, kind = store.read(), store.kind
    id_column = id_column_of(frame.columns, settings)
    numbered_here = id_column == ROW_ID and ROW_ID not in frame.columns
    if numbered_here:
        frame = _numbered(frame, F.spark_partition_id() if kind in ("catalog", "frame") else _file_split())
    require_columns([id_column], frame.columns, "--id-column")

    cores, partitions = n_cores(frame.sparkSession), settings.spark.partitions
    if partitions or (kind != "frame" and n_partitions(frame) < cores):
        frame = frame.repartition(partitions or cores, quoted(id_column)).persist()
    elif kind not in ("parquet", "frame"):  # a caller's frame is the caller's to cache
        frame = frame.persist()
    if kind in ("delimited", "transactions"):
        frame = _without_padding(frame, id_column, numbered_here)
    if frame.isEmpty():
        raise InputError(f"{source} has no rows. Give a table with at least one.")
    if not numbered_here:
        _check_ids(frame, id_column)
    return frame


def _open(spark: SparkSession, source: str) -> _Store:
    if is_catalog_table(spark, source):
        return _Store(lambda: spark.table(source), "catalog", [])
    given = Location.of(spark, source)
    places = [_table_within(place) for place in given.matches()]
    files = distinct_files(places)
    if not files:
        raise InputError(f"{source} holds no files. Give a table.")
    root = given.fixed_part()
    has_folder_columns = any("=" in file.uri.removeprefix(root.uri).rpartition("/")[0] for file in files)  # as in day=1

    def reader() -> DataFrameReader:
        return spark.read.option("basePath", root.uri) if has_folder_columns else spark.read

    endings = {file.name.lower().removesuffix(".gz").rpartition(".")[2] for file in files}
    if endings <= {"csv", "tsv", "txt"}:
        refuse_skipped(files)
        head = Head.of(files[0])
        here = None if has_folder_columns else partial(local_text.delimited, files, head)
        return _Store(lambda: read_text_columns(files, head, reader()), "delimited", files, here, head.separator)
    if endings == {"dat"}:
        refuse_skipped(files)
        here = None if has_folder_columns else partial(local_text.transactions, files)
        return _Store(lambda: _transactions(files, reader()), "transactions", files, here)
    refuse_skipped([place for place in places if not place.is_folder()])
    first = next((file for file in files if not file.name.startswith("_")), files[0])
    if first.read(4) != b"PAR1":
        raise InputError(f"{first} is not Parquet. A table is Parquet, or files that end in .csv, .tsv or .dat.")
    paths = [place.for_reader for place in places]
    # Spark skips the files in a plain sub-folder, and takes columns from the others' names.
    is_flat = all(file.parent in places or file in places for file in files)
    here = partial(local_parquet, files) if is_flat and not has_folder_columns else None
    return _Store(lambda: reader().parquet(*paths, mergeSchema=True), "parquet", files, here)


def _transactions(files: list[Location], reader: DataFrameReader) -> DataFrame:
    lines = reader.text([file.for_reader for file in files])
    return lines.select(F.array_remove(F.split("value", r"\s+"), "").alias("items"), *map(quoted, lines.columns[1:]))


def _table_within(place: Location) -> Location:
    manifest = whole_result(place)
    if manifest is None:
        return place
    if manifest["command"] == "mcmc":
        raise InputError(f"{place} holds several tables. Give {place}/mean or {place}/median.")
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
