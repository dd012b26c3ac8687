"""Opening CSV files as a table with types: find the header, scan the cells' shapes, set totals aside, choose types."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
from krimp_spark.tables.text.dates import DateFormat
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
        free = {name: own for name, own in table.shapes.items() if name not in (*settings.categorical, *text_columns)}
        kept = {
            name: plain_type(free.pop(name), name != id_column)
            for name in (id_column, *settings.ignore)
            if name in free
        }
        try:
            types = column_types(free, header.separator, settings.decimal_mark)
            types = {name: own._replace(blanks=own.blanks + markers[name]) for name, own in types.items()}
            return _with_dates_checked(table, types, settings.date_order) | {
                name: own for name, own in kept.items() if own
            }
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
    unlabelled = [
        row for row in table.last_rows if not labelled and totals.may_be_unlabelled(row.cells, row.head, types)
    ]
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


def _with_dates_checked(
    table: TextTable, types: dict[str, ColumnType], date_order: str | None
) -> dict[str, ColumnType]:
    """Read the dates once with the day first and once with the month first, and keep the way in which all exist."""
    ways = {
        name: [own._replace(format=own.format._replace(is_month_first=flag)) for flag in (False, True)]
        for name, own in types.items()
        if isinstance(own.format, DateFormat)
    }
    if not ways:
        return types
    counts = table.source.read(list(ways)).map(
        lambda batch: np.array([_misfits(ways[name], batch[name]).sum(axis=1) for name in ways])
    )
    found = dict(zip(ways, counts.reduce(np.add).tolist(), strict=True))
    shown = {day_first > 0 for day_first, month_first, *_ in found.values() if (day_first > 0) != (month_first > 0)}
    usual = date_order == "month-first" if date_order else shown.pop() if len(shown) == 1 else None
    types = dict(types)
    for name, (*n_invalid, n_differing, n_values) in found.items():
        is_month_first = n_invalid[1] < n_invalid[0] if n_invalid[0] != n_invalid[1] else usual

        def flags(texts: pa.Array, way: int, name: str = name) -> np.ndarray:
            return _misfits(ways[name], texts)[way]

        if min(n_invalid) > n_values / 4 or (min(n_invalid) and pa.types.is_time(types[name].format.type)):
            del types[name]  # codes such as 1234-56-78, or durations
        elif min(n_invalid):
            fault = "and there is no such day or time. Correct it, or list it in table.missing."
            raise OddCell(name, partial(flags, way=int(bool(is_month_first))), fault)
        elif n_differing and is_month_first is None:
            fault = 'which may have the day or the month first. Set table.date_order to "day-first" or "month-first".'
            raise OddCell(name, partial(flags, way=2), fault)
        else:
            types[name] = ways[name][bool(is_month_first)]
    return types


def _misfits(ways: list[ColumnType], texts: pa.Array) -> np.ndarray:
    """Flag the cells that do not exist in the first way, those in the second, those that differ, and all values."""
    has_value, first = np.array(without_markers(texts, ways[0].blanks).is_valid()), ways[0].parsed(texts)
    second = ways[1].parsed(texts) if "slashes" in getattr(ways[0].format, "layouts", ()) else first
    differ = pc.not_equal(first, second).fill_null(False)
    return np.array([first.is_null(), second.is_null(), differ, has_value]) & has_value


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
