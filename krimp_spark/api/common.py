"""Settings from arguments, and Spark's or pandas' DataFrames as tables and back."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, TypeAlias

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql.types import NumericType, StringType

from krimp_spark.engine.pandas_tables import POSITION, like, table_of
from krimp_spark.engine.reading import frame_table, id_column_of
from krimp_spark.engine.table import Source, Table
from krimp_spark.engine.writing import Derived, as_frame
from krimp_spark.errors import InputError
from krimp_spark.frames.encoding import IMPUTATION
from krimp_spark.settings.loading import checked
from krimp_spark.settings.schema import Settings

Frame: TypeAlias = DataFrame | pd.DataFrame


def settings_of(settings: Mapping[str, Any] | None, overrides: Mapping[str, Any]) -> Settings:
    return checked(deepcopy(dict(settings or {})), overrides)


def opened(frame: Frame, settings: Settings) -> tuple[Table, Settings]:
    if not isinstance(frame, pd.DataFrame):
        if not hasattr(frame, "sparkSession"):
            raise InputError(f"A {type(frame).__name__} is no table. Give a Spark or a pandas DataFrame.")
        return frame_table(frame, settings), settings
    id_column = id_column_of(list(map(str, frame.columns)), settings)
    ids = [id_column] if id_column in map(str, frame.columns) or settings.table.id_column else []
    own = settings.table.model_copy(update={"ignore": (*settings.table.ignore, *ids, POSITION)})
    return table_of(frame, *ids).read_by(own), settings.model_copy(update={"table": own})


def derived_from(frame: Frame, table: Table, source: Source, derived: Derived, changed: Iterable[str]) -> Frame:
    """The same kind of DataFrame as was given, without any id that was added for the work."""
    if isinstance(frame, pd.DataFrame):
        batches = source.stream(derived.rows).collect()
        marked = [name for name in table.markers if isinstance(table.schema[name].dataType, StringType | NumericType)]
        return like(frame, batches, dict.fromkeys([*changed, *marked]), IMPUTATION)
    result = as_frame(source, derived)
    return result if table.id_column in frame.columns else result.drop(table.id_column)
