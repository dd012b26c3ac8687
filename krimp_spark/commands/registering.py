"""`--table-prefix`: which of a result's tables go to the catalog, under which names, and the day of each row."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from krimp_spark.errors import InputError
from krimp_spark.partitions.interface import Engine
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.logs import LogSettings
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.catalog import catalog_table
from krimp_spark.storage.dataframes import as_frame
from krimp_spark.storage.locations import Location
from krimp_spark.storage.parquet import open_parquet
from krimp_spark.storage.registering import DAY, check_registrable, replace_days, replace_table
from krimp_spark.storage.results import read_manifest

_TOLERANCE = timedelta(hours=1)  # a rerun with other settings may lose a day's first or last session
_NAMES = {  # by command and folder
    "sessionise": {"sessions": "sessions", "views": "views"},
    "repair": {"sessions": "repaired_sessions", "views": "repaired_views", "traffic": "traffic"},
    "impute": {"data": "filled"},
    "mcmc": {"data": "mcmc_data", "mean": "mcmc_mean", "median": "mcmc_median"},
}
_NAMES["run"] = {f"{step}/{folder}": name for step, own in _NAMES.items() for folder, name in own.items()}


def check_tables(engine: Engine, command: str, sources: Sequence[str], settings: Settings) -> None:
    """Fail before any work if the result could not be registered."""
    _window_days(_log_settings(engine, command, sources, settings))
    for name in _tables(command, settings).values():
        check_registrable(engine.spark, name)


def register(engine: Engine, command: str, sources: Sequence[str], result: Location, settings: Settings) -> list[str]:
    """Copy a result's tables to the catalog, and return their names there. `run` may have skipped a stage."""
    tables = {
        folder: name for folder, name in _tables(command, settings).items() if read_manifest((result / folder).parent)
    }
    logs = _log_settings(engine, command, sources, settings)
    with stage("register", "Writing the catalog's tables"):
        for folder, name in tables.items():
            source = open_parquet(engine, [file.location for file in (result / folder).files()], result / folder)
            rows = as_frame(engine, source.read(source.schema.names), source.schema)
            if dated := _with_day(rows, logs.time_zone or "UTC"):
                if not _window_days(logs):
                    _refuse_part_of_a_day(dated, name)
                replace_days(dated, name, _window_days(logs))
            else:
                replace_table(rows, name)
    return list(tables.values())


def _log_settings(engine: Engine, command: str, sources: Sequence[str], settings: Settings) -> LogSettings:
    """Filled sessions have the days of the run that cut them: its window and its time zone."""
    is_of_a_table = command in ("impute", "mcmc") and catalog_table(engine, sources[0]) is None
    manifest = read_manifest(Location.of(sources[0], engine.spark)) if is_of_a_table else None
    if not manifest or manifest["command"] not in ("sessionise", "repair"):
        return settings.logs
    given = {name: manifest["settings"]["logs"][name] for name in ("since", "until", "time_zone")}
    return LogSettings.model_validate({name: value for name, value in given.items() if value})


def _refuse_part_of_a_day(sessions: DataFrame, name: str) -> None:
    """With no window, a result may start or end within a day whose other hours an earlier run has registered."""
    spark = sessions.sparkSession
    if "start" not in sessions.columns or not spark.catalog.tableExists(name) or DAY not in spark.table(name).columns:
        return
    spans = sessions.groupBy(DAY).agg(F.min("start").alias("(first)"), F.max("start").alias("(last)"))
    is_near = F.col("start").between(F.col("(first)") - F.lit(_TOLERANCE), F.col("(last)") + F.lit(_TOLERANCE))
    if lost := spark.table(name).join(spans, DAY).where(~is_near).select(DAY).first():
        raise InputError(
            f"The result was written, but it covers only part of {lost[0]}, and would replace all of that day in "
            f"{name}. Give the logs of whole days, with --from and --until."
        )


def _tables(command: str, settings: Settings) -> dict[str, str]:
    return {folder: f"{settings.table_prefix}{name}" for folder, name in _NAMES.get(command, {}).items()}


def _with_day(rows: DataFrame, zone: str) -> DataFrame | None:
    """A view belongs to the day on which its session started, as it does in a window. Not every table has days."""
    columns = set(rows.dtypes)
    if {("date", "date"), ("metric", "string"), ("status", "string")} <= columns:
        return rows.withColumn(DAY, F.col("date"))
    if {("session_id", "string"), ("start", "timestamp")} <= columns:
        start = F.col("start")
    elif {("session_id", "string"), ("time", "timestamp")} <= columns:
        start = F.min("time").over(Window.partitionBy("session_id"))
    else:
        return None
    in_session_zone = start.cast("timestamp_ntz")
    return rows.withColumn(DAY, F.convert_timezone(F.current_timezone(), F.lit(zone), in_session_zone).cast("date"))


def _window_days(settings: LogSettings) -> list[date]:
    zone = ZoneInfo(settings.time_zone or "UTC")
    ends = [datetime.fromtimestamp(settings.seconds(each), zone) for each in (settings.since, settings.until) if each]
    if any(each.time() != time() for each in ends):
        raise InputError(
            f"--table-prefix replaces whole days, so --from and --until must be at midnight in {zone}. "
            "Give them as dates."
        )
    return [ends[0].date() + timedelta(n) for n in range((ends[1].date() - ends[0].date()).days)] if ends[1:] else []
