"""Settings from arguments, and the DataFrames of Spark, pandas, Polars and Arrow as tables and back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import pandas as pd
import pyarrow as pa

from krimp_spark.errors import InputError, check_row_count
from krimp_spark.kernels.dictionaries import plain_columns
from krimp_spark.partitions.interface import Partitions
from krimp_spark.settings.loading import checked
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.sources import ROW_NUMBER, Source
from krimp_spark.tables.arrow import arrow_table, filled_table, in_given_order
from krimp_spark.tables.ids import ROW_ID, id_column_of
from krimp_spark.tables.numbers import is_number
from krimp_spark.tables.pandas import filled_frame, pandas_table
from krimp_spark.tables.reading import table_of
from krimp_spark.tables.roles import IMPUTATION
from krimp_spark.tables.table import Table
lazy from krimp_spark.partitions.spark import Spark
lazy from krimp_spark.storage.dataframes import as_frame, frame_source, with_content_ids

type Frame = Any  # a DataFrame of Spark, pandas or Polars, or an Arrow table


class Opened(NamedTuple):
    """A caller's DataFrame, and the table and settings that the pipelines take for it."""

    frame: Frame
    table: Table
    settings: Settings

    def result(
        self,
        batches: Partitions[pa.RecordBatch],
        schema: pa.Schema,
        changed: Iterable[str],
        n_copies: int,
        adds_columns: bool,
    ) -> Any:
        """Give `n_copies` of each row as the caller's kind of DataFrame, without any id that was added for the work."""
        frame, table = self.frame, self.table
        if not is_frame(frame):
            result = as_frame(Spark(frame.sparkSession), batches, schema)
            return result if table.id_column in frame.columns else result.drop(table.id_column)
        rows = in_given_order(batches.map(plain_columns).collect(), None if IMPUTATION in table.columns else IMPUTATION)
        check_row_count(len(rows), n_copies * table.n_rows, "rows were filled")
        rows = rows if adds_columns else rows.select(table.columns)
        may_be_marked = (each.name for each in table.schema if pa.types.is_string(each.type) or is_number(each.type))
        changed = dict.fromkeys([*changed, *filter(table.markers.get, may_be_marked)]).keys() & rows.column_names
        if isinstance(frame, pd.DataFrame):
            return filled_frame(frame, rows, changed)
        given = nw.from_native(frame)
        return nw.from_arrow(filled_table(given.to_arrow(), rows, changed), backend=given.implementation).to_native()


def is_frame(value: object) -> bool:
    """Whether this is a DataFrame in this process's memory, which a Spark DataFrame is not."""
    return nw.dependencies.is_into_dataframe(value)


def as_source(frame: Frame) -> Source:
    """Open a DataFrame for a pass that needs no ids."""
    if is_frame(frame):
        table = _local_table(frame)
        return Source(table.schema, table.read)
    return frame_source(Spark(frame.sparkSession), frame)


def settings_of(settings: Mapping[str, Any] | None, overrides: Mapping[str, Any]) -> Settings:
    return checked(deepcopy(dict(settings or {})), overrides)


@contextmanager
def opened(frame: Frame, settings: Settings, by_content: bool = False) -> Iterator[Opened]:
    """Open a DataFrame for the passes of one job. Results that are made of it stay valid afterwards.

    With `by_content`, a row's fills rest on its cells alone, wherever it stands. Equal rows then get equal fills.
    """
    if is_frame(frame):
        yield _opened_locally(frame, settings, by_content)
        return
    if not hasattr(frame, "sparkSession"):
        raise InputError(
            f"A {type(frame).__name__} is no table. Give a DataFrame of Spark, pandas or Polars, or an Arrow table."
        )
    engine = Spark(frame.sparkSession, settings.spark.partitions)
    if id_column_of(frame.columns, settings.table) != ROW_ID or ROW_ID in frame.columns:
        yield Opened(frame, table_of(frame_source(engine, frame), "The DataFrame", settings.table), settings)
        return
    with_ids = with_content_ids(engine, frame, ROW_ID).persist()  # they take a shuffle, which one pass can do for all
    try:
        yield Opened(frame, table_of(frame_source(engine, with_ids), "The DataFrame", settings.table, ROW_ID), settings)
    finally:
        with_ids.unpersist()


def _opened_locally(frame: Frame, settings: Settings, by_content: bool) -> Opened:
    names = list(map(str, frame.columns if isinstance(frame, pd.DataFrame) else nw.from_native(frame).columns))
    has_id = settings.table.id_column or {ROW_ID, "session_id"} & set(names)
    ids = [id_column_of(names, settings.table)] if has_id else []
    own = settings.table.model_copy(update={"ignore": (*settings.table.ignore, *ids, ROW_NUMBER)})
    table = replace(_local_table(frame), fills_by_content=True) if by_content else _local_table(frame, *ids)
    return Opened(frame, table.with_settings(own), settings.model_copy(update={"table": own}))


def _local_table(frame: Frame, id_column: str | None = None) -> Table:
    if isinstance(frame, pd.DataFrame):
        return pandas_table(frame, id_column)
    return arrow_table(nw.from_native(frame).to_arrow(), id_column)
