"""Opening a table wherever users keep it: in Parquet, CSV or transaction files, in a result, or in Spark's catalog."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import TableSettings
from krimp_spark.storage.catalog import catalog_table
from krimp_spark.storage.locations import File, Location, distinct_files
from krimp_spark.storage.parquet import open_parquet
from krimp_spark.storage.results import whole_result
from krimp_spark.storage.sources import ROW_NUMBER, Source
from krimp_spark.storage.text import ending_of
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.ids import ROW_ID, count_ids, id_column_of
from krimp_spark.tables.table import Table
from krimp_spark.tables.text.csv import open_csv
from krimp_spark.tables.text.files import TRANSACTIONS, open_text_table
from krimp_spark.tables.text.header import holds_transactions
lazy from krimp_spark.storage.dataframes import frame_source

TABLE_FOLDERS = {"sessionise": "sessions", "repair": "sessions", "impute": "data", "run": "impute/data"}


def read_table(engine: Engine, name: str, settings: TableSettings, text_columns: Collection[str] = ()) -> Table:
    """Open a path, a glob or a catalog table. In a CSV, the `text_columns` stay text whatever they look like."""
    with stage("read", "Reading the table"):
        if (frame := catalog_table(engine, name)) is not None:
            return table_of(frame_source(engine, frame), name, settings)
        given = Location.of(name, engine.spark)
        files, root = distinct_files(map(_table_within, given.matches())), given.fixed_part()
        if not files:
            raise InputError(f"{name} holds no files. Give a table.")
        endings = {ending_of(file.location) for file in files}
        if endings == {"dat"} or (endings == {"txt"} and holds_transactions(files[0].location)):
            source = open_text_table(engine, files, root, TRANSACTIONS, {}).source
        elif endings <= {"csv", "tsv", "txt"}:
            source = open_csv(engine, files, root, settings, text_columns)
        else:
            source = open_parquet(engine, _parquet_files(files), root)
        is_sessions = (whole_result(given) or {}).get("command") in ("sessionise", "repair")
        return table_of(source, name, settings, trusted_id="session_id" if is_sessions else None)


def table_of(source: Source, name: str, settings: TableSettings, trusted_id: str | None = None) -> Table:
    """Give a source its id column, and count its rows. Ids are checked, unless their column is `trusted_id`."""
    schema, id_column = source.schema, id_column_of(source.schema.names, settings)
    is_numbered = id_column == ROW_ID and ROW_ID not in schema.names
    if is_numbered:
        schema = schema.insert(0, pa.field(ROW_ID, pa.int64()))
    require_columns([id_column], schema.names, "--id-column")

    def read(names: Sequence[str]) -> Partitions[pa.RecordBatch]:
        stored = [ROW_NUMBER if is_numbered and each == ROW_ID else each for each in names]
        return source.read(stored).map(lambda batch: batch.rename_columns(names))

    if not is_numbered and id_column != trusted_id:
        n_rows = count_ids(read([id_column]), id_column)
    else:
        n_rows = source.n_rows or read([id_column]).map(len).reduce(int.__add__, 0)
    if not n_rows:
        raise InputError(f"{name} has no rows. Give a table with at least one.")
    return Table(schema, id_column, n_rows, read, is_numbered).with_settings(settings)


def _parquet_files(files: list[File]) -> list[Location]:
    """Beside the data, a name that starts with _ is by custom a side file."""
    locations = [file.location for file in files]
    data = [each for each in locations if not each.name.startswith("_")] or locations
    if data[0].read(4) != b"PAR1":
        raise InputError(f"{data[0]} is not Parquet. A table is Parquet, or files that end in .csv, .tsv or .dat.")
    return data


def _table_within(place: Location) -> Location:
    """Return the folder of a result's table, or the place itself if it is no result."""
    manifest = whole_result(place)
    if manifest is None:
        return place
    if manifest["command"] == "mcmc":
        raise InputError(f"{place} holds several tables. Give {place}/mean or {place}/median.")
    if manifest["command"] not in TABLE_FOLDERS:
        raise InputError(f"{place} is the output of {manifest['command']}, which holds no table. Give its input.")
    return place / TABLE_FOLDERS[manifest["command"]]
