"""Arrow tables as tables, with no JVM. Polars and other libraries come and go by this way too."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.storage.sources import ROW_NUMBER, plain_type, without_null_type
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.table import Table


def arrow_table(rows: pa.Table, id_column: str | None = None) -> Table:
    """Wrap an Arrow table. Without an id column, rows are known by their positions."""
    if not rows.num_rows or not rows.num_columns:
        raise InputError("The table has no rows or no columns. Give one with at least one of each.")
    if len(set(rows.column_names)) < rows.num_columns:
        raise InputError("Two columns of the table have the same name. Give each its own.")
    require_columns([id_column] if id_column else [], rows.column_names, "the id column")
    if id_column and (rows[id_column].null_count or len(rows[id_column].unique()) < len(rows)):
        raise InputError(f"The id column '{id_column}' has a null or a duplicate. Give each row its own id.")
    columns = {name: as_plain(cells) for name, cells in zip(rows.column_names, rows.columns, strict=True)}
    numbered = pa.table(columns | {ROW_NUMBER: np.arange(len(rows))}).combine_chunks()
    return Table.of(numbered, id_column or ROW_NUMBER, ids_are_positions=not id_column)


def as_plain[Cells: (pa.Array, pa.ChunkedArray)](cells: Cells) -> Cells:
    """Give a column the one type by which the product knows its kind of values."""
    kind = without_null_type(plain_type(cells.type))
    if pa.types.is_dictionary(cells.type):  # Arrow cannot pick from views of text, which Polars' categories are
        cells = cells.cast(pa.dictionary(cells.type.index_type, kind))
    return cells.cast(kind)


def in_given_order(batches: Iterable[pa.RecordBatch], copy: str | None) -> pa.Table:
    """Join filled batches. `copy` names the column that numbers several copies of each row, if they have one."""
    table = pa.Table.from_batches(batches)
    return table.sort_by([(name, "ascending") for name in (copy, ROW_NUMBER) if name in table.column_names])


def filled_table(given: pa.Table, filled: pa.Table, changed: Iterable[str]) -> pa.Table:
    """Return the given table with the `changed` and the added columns of the filled one, in its own types."""
    result = pa.concat_tables([given] * (len(filled) // len(given)))
    for name in filled.column_names:
        if name not in (*given.column_names, ROW_NUMBER):
            result = result.append_column(name, filled[name])
        elif name in changed:
            field, cells = given.field(name), filled[name]
            if plain_type(field.type) == cells.type:  # else it was widened, or had no type
                cells = _with_type(cells, field.type)
            result = result.set_column(
                given.column_names.index(name), field.with_type(cells.type).with_nullable(True), cells
            )
    return result


def _with_type(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if not pa.types.is_dictionary(kind):
        return cells.cast(kind)
    return cells.combine_chunks().dictionary_encode().cast(kind)
