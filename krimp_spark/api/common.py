"""Settings from arguments, and Spark's or pandas' DataFrames as tables and back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from krimp_spark.errors import InputError, check_row_count
from krimp_spark.kernels.dictionaries import plain_columns
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.spark import Spark
from krimp_spark.settings.loading import checked
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.dataframes import as_frame, frame_source, with_content_ids
from krimp_spark.storage.sources import ROW_NUMBER, Source
from krimp_spark.tables.ids import ROW_ID, id_column_of
from krimp_spark.tables.numbers import is_number
from krimp_spark.tables.pandas import filled_frame, pandas_table
from krimp_spark.tables.reading import table_of
from krimp_spark.tables.roles import IMPUTATION
from krimp_spark.tables.table import Table

type Frame = DataFrame | pd.DataFrame


class Opened(NamedTuple):
    """A caller's DataFrame, and the table and settings that the pipelines take for it."""

    frame: Frame
    table: Table
    settings: Settings

    def result(
        self, batches: Partitions[pa.RecordBatch], schema: pa.Schema, changed: Iterable[str], n_copies: int
    ) -> Any:
        """Give `n_copies` of each row as the caller's kind of DataFrame, without any id that was added for the work."""
        frame, table = self.frame, self.table
        if not isinstance(frame, pd.DataFrame):
            result = as_frame(Spark(frame.sparkSession), batches, schema)
            return result if table.id_column in frame.columns else result.drop(table.id_column)
        rows = batches.map(plain_columns).collect()
        check_row_count(sum(map(len, rows)), n_copies * table.n_rows, "rows were filled")
        may_be_marked = (
            field.name for field in table.schema if pa.types.is_string(field.type) or is_number(field.type)
        )
        marked = [name for name in may_be_marked if table.markers.get(name)]
        return filled_frame(frame, rows, dict.fromkeys([*changed, *marked]), IMPUTATION)


def as_source(frame: Frame) -> Source:
    """Open a DataFrame for a pass that needs no ids."""
    if isinstance(frame, pd.DataFrame):
        table = pandas_table(frame)
        return Source(table.schema, table.read)
    return frame_source(Spark(frame.sparkSession), frame)


def settings_of(settings: Mapping[str, Any] | None, overrides: Mapping[str, Any]) -> Settings:
    return checked(deepcopy(dict(settings or {})), overrides)


@contextmanager
def opened(frame: Frame, settings: Settings) -> Iterator[Opened]:
    """Open a DataFrame for the passes of one job. Results that are made of it stay valid afterwards."""
    if isinstance(frame, pd.DataFrame):
        yield _opened_pandas(frame, settings)
        return
    if not hasattr(frame, "sparkSession"):
        raise InputError(f"A {type(frame).__name__} is no table. Give a Spark or a pandas DataFrame.")
    engine = Spark(frame.sparkSession, settings.spark.partitions)
    if id_column_of(frame.columns, settings.table) != ROW_ID or ROW_ID in frame.columns:
        yield Opened(frame, table_of(frame_source(engine, frame), "The DataFrame", settings.table), settings)
        return
    with_ids = with_content_ids(engine, frame, ROW_ID).persist()  # they take a shuffle, which one pass can do for all
    try:
        yield Opened(frame, table_of(frame_source(engine, with_ids), "The DataFrame", settings.table, ROW_ID), settings)
    finally:
        with_ids.unpersist()


def _opened_pandas(frame: pd.DataFrame, settings: Settings) -> Opened:
    names = list(map(str, frame.columns))
    ids = (
        [id_column_of(names, settings.table)] if settings.table.id_column or {ROW_ID, "session_id"} & set(names) else []
    )
    own = settings.table.model_copy(update={"ignore": (*settings.table.ignore, *ids, ROW_NUMBER)})
    return Opened(frame, pandas_table(frame, *ids).with_settings(own), settings.model_copy(update={"table": own}))
