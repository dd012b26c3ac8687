"""pandas DataFrames as tables, with no JVM."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.storage.sources import ROW_NUMBER
from krimp_spark.tables.arrow import as_plain
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.table import Table

_ID = "(index)"


def pandas_table(frame: pd.DataFrame, id_column: str | None = None) -> Table:
    """Convert a DataFrame. Without an id column, rows are known by their index, or else by their positions.

    A column that Arrow cannot hold becomes one of null bytes, which no model uses and `filled_frame` ignores.
    """
    if frame.empty:
        raise InputError("The DataFrame has no rows or no columns. Give one with at least one of each.")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InputError("Two columns of the DataFrame have the same name. Give each its own.")
    columns = {name: _as_arrow(cells) for name, (_, cells) in zip(names, frame.items(), strict=True)}
    if id_column:
        require_columns([id_column], names, "the id column")
    ids = frame.iloc[:, names.index(id_column)] if id_column else frame.index.to_flat_index()
    if id_column and (ids.hasnans or not ids.is_unique):
        raise InputError(f"The id column '{id_column}' has a null or a duplicate. Give each row its own id.")
    positions = np.arange(len(frame))
    ids = ids if pd.api.types.is_integer_dtype(ids) else ids.astype(str).fillna("nan")
    ids = ids.to_numpy() if ids.is_unique else positions
    rows = pa.table(columns | {ROW_NUMBER: positions, _ID: pa.array(ids).cast(pa.string())})
    return Table.of(rows, _ID, ids_are_positions=not id_column)


def filled_frame(frame: pd.DataFrame, table: pa.Table, changed: Iterable[str]) -> pd.DataFrame:
    """Return the frame with the `changed` and the added columns of the filled table, in its own types."""
    result, labels = frame.take(table[ROW_NUMBER].to_numpy()), {str(label): label for label in frame.columns}
    for name in (*changed, *(name for name in table.column_names if name not in (*labels, ROW_NUMBER, _ID))):
        cells = table[name]
        if pa.types.is_nested(cells.type) and name in labels and isinstance(frame[labels[name]].dtype, pd.ArrowDtype):
            values = cells.to_pandas(types_mapper=pd.ArrowDtype)
        elif pa.types.is_nested(cells.type):
            values = pd.Series(cells.to_pylist(maps_as_pydicts="lossy"), dtype=object)
        elif name in labels:
            values = _with_dtype(cells, frame[labels[name]])
        else:
            values = cells.to_pandas()
        result[labels.get(name, name)] = values.array
    return result


def _as_arrow(cells: pd.Series) -> pa.Array:
    """Convert one column. pandas keeps whole numbers with holes as floats, and they stay floats here too."""
    try:
        first = next(iter(cells.dropna().iloc[:1]), None) if cells.dtype == object else None
        if pd.api.types.is_scalar(first) and pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer"):
            raise pa.ArrowInvalid("Arrow would cast them to one type")
        is_map = isinstance(first, dict)
        array = pa.array(cells, pa.map_(pa.string(), pa.float64()) if is_map else None, from_pandas=True)
        return as_plain(array)
    except pa.ArrowException, OverflowError:
        return pa.nulls(len(cells), pa.binary())


def _with_dtype(cells: pa.ChunkedArray, given: pd.Series) -> pd.Series:
    if given.dtype == object and pa.types.is_string(cells.type):  # pandas would turn its None into NaN
        return pd.Series(cells.to_pylist(), dtype=object)
    values = cells.to_pandas(integer_object_nulls=True)
    if isinstance(given.dtype, pd.CategoricalDtype):  # a saved model may know values that these rows lack
        new = pd.Index(values.dropna().unique()).difference(given.cat.categories)
        return values.astype(given.cat.add_categories(new).dtype)
    is_widened = pa.types.is_floating(cells.type) and pd.api.types.is_integer_dtype(given.dtype)
    is_retyped = pa.types.is_string(cells.type) and pd.api.types.is_float_dtype(given.dtype)
    try:
        return values if is_widened or is_retyped else values.astype(given.dtype)
    except TypeError, ValueError, OverflowError:  # it cannot hold a null, or a saved model's value
        return values.convert_dtypes()
