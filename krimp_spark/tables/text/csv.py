"""Opening CSV files as a table with types: find the header, scan the cells' shapes, set totals aside, choose types."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.partitions.interface import Engine
from krimp_spark.partitions.progress import log
from krimp_spark.settings.schema import TableSettings
from krimp_spark.storage.locations import File, Location
from krimp_spark.storage.sources import ROW_NUMBER, Source
from krimp_spark.tables.columns import with_columns
from krimp_spark.tables.ids import id_column_of
from krimp_spark.tables.numbers import as_floats, is_number
from krimp_spark.tables.rules import without_markers
from krimp_spark.tables.text import totals
from krimp_spark.tables.text.date_order import with_date_orders
from krimp_spark.tables.text.files import LastRow, TextTable, csv_format, open_text_table
from krimp_spark.tables.text.header import Header
from krimp_spark.tables.text.numbers import NumberFormat
from krimp_spark.tables.text.types import ColumnType, OddCell, column_types, plain_type

_MOST_TOTALS = 3  # rows at the end of one file


def open_csv(
    engine: Engine, files: Sequence[File], root: Location, settings: TableSettings, text_columns: Collection[str]
) -> Source:
    """The `text_columns`, and those in `table.categorical`, stay text whatever they look like."""
    header = Header.of(files[0].location)
    if header.n_titles:
        log.info(f"Skipping {header.n_titles} line(s) above the header, which starts with {header.names[0]!r}.")
    if header.units:
        log.info("Skipping the row of units below the header.")
    id_column = id_column_of(header.names, settings)
    markers = {name: () if name == id_column else settings.markers(name) for name in header.names}
    opened = partial(open_text_table, engine, files, root, csv_format(header, id_column in header.names), markers)

    def types_of(table: TextTable) -> dict[str, ColumnType]:
        shapes = {name: own for name, own in table.shapes.items() if name not in (*settings.categorical, *text_columns)}
        passed_through = {id_column, *settings.ignore} & shapes.keys()
        plain = {name: own for name in passed_through if (own := plain_type(shapes.pop(name), name != id_column))}
        try:
            types = column_types(shapes, header.separator, settings.decimal_mark)
            types = {name: own._replace(blanks=own.blanks + markers[name]) for name, own in types.items()}
            return with_date_orders(table.source, types, settings.date_order) | plain
        except OddCell as odd:
            raise _refusal(table, odd, markers[odd.column]) from None

    table, labelled = opened(), list[LastRow]()
    for _ in range(_MOST_TOTALS):
        if found := [row for row in table.last_rows if totals.is_labelled(row.cells, table.shapes, len(files))]:
            table = opened(skipped=(labelled := labelled + found))
    types = types_of(table)
    for row in labelled:
        above = next((each.rows for each in table.last_rows if each.file == row.file), range(0))
        if not any(_adds_up(table, row._replace(rows=above), types)):
            raise InputError(
                f"The last rows of {row.file} include {_quoted(row)}, which looks like totals but is not the "
                "sum of the rows above. Remove it, or give it another label if it is data."
            )
    unlabelled = [row for row in table.last_rows if not labelled and totals.may_be_totals(row.cells, row.head, types)]
    if unlabelled := [row for row in unlabelled if all(_adds_up(table, row._replace(rows=row.rows[:-1]), types))]:
        table = opened(skipped=unlabelled)
    for row in labelled + unlabelled:
        log.info(f"Skipping the row of totals in {row.file}.")
    return _typed(table.source, types)


def _typed(texts: Source, types: Mapping[str, ColumnType]) -> Source:
    for name, (format, _) in types.items():
        if isinstance(format, NumberFormat) and format.unit:
            log.info(f"Reading {name} as numbers, without the unit {format.unit}.")

    def parsed(batch: pa.RecordBatch) -> pa.RecordBatch:
        return with_columns(
            batch, {name: types[name].parsed(batch[name]) for name in types.keys() & batch.schema.names}
        )

    schema = pa.schema(
        [(each.name, types[each.name].format.type if each.name in types else each.type) for each in texts.schema]
    )
    return Source(schema, lambda names: texts.read(names).map(parsed), texts.n_rows)


def _adds_up(table: TextTable, row: LastRow, types: Mapping[str, ColumnType]) -> list[bool]:
    """Compare a row with the sums of `row.rows`, which are the data rows of its file."""
    names, rows = [name for name, own in types.items() if is_number(own.format.type)], row.rows

    def summed(batch: pa.RecordBatch) -> np.ndarray:
        batch = batch.filter((batch[ROW_NUMBER].to_numpy() >= rows.start) & (batch[ROW_NUMBER].to_numpy() < rows.stop))
        columns = [as_floats(types[name].parsed(batch[name])) for name in names]
        return np.array([[np.nansum(own) for own in columns], [np.sum(~np.isnan(own)) for own in columns]])

    sums, counts = (
        dict(zip(names, own, strict=True)) for own in table.source.read([*names, ROW_NUMBER]).map(summed).reduce(np.add)
    )
    return totals.adds_up(row.cells, types, sums, counts)


def _refusal(table: TextTable, odd: OddCell, markers: tuple[str, ...]) -> InputError:
    """Find the first odd cell, and name it."""

    def first(batch: pa.RecordBatch) -> list[tuple[int, str]]:
        texts = without_markers(batch[0], markers)
        return [
            (batch[1][at].as_py(), texts[at].as_py())
            for at in np.flatnonzero(odd.flags(texts.fill_null("")) & np.array(texts.is_valid()))[:1]
        ]

    ((number, text),) = (
        table.source.read([odd.column, ROW_NUMBER]).map(first).reduce(lambda one, other: sorted(one + other)[:1])
    )
    last = next(row for row in table.last_rows if number in row.rows)
    row = number - last.rows.start + 1
    return InputError(f"In {last.file}, data row {row:,} has {text[:60]!r} in column '{odd.column}', {odd.fault}")


def _quoted(row: LastRow) -> str:
    return repr(", ".join(filter(None, row.cells.values()))[:60])
