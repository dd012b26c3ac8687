"""Whether a CSV's dates have the day or the month first, and whether they all exist. Shapes cannot show either."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags
from krimp_spark.storage.sources import Source
from krimp_spark.tables.rules import without_markers
from krimp_spark.tables.text.dates import DateFormat
from krimp_spark.tables.text.types import ColumnType, OddCell

_MOST_INVALID = 0.25  # with more, a column holds codes such as 1234-56-78


class _Readings[Each](NamedTuple):
    """For each cell of a column whether it is so, or how many are."""

    bad_day_first: Each  # there is no such date if the day comes first
    bad_month_first: Each
    bad_both_ways: Each
    differ: Each  # both dates exist, and are not the same
    has_value: Each


def with_date_orders(texts: Source, types: Mapping[str, ColumnType], setting: str | None) -> dict[str, ColumnType]:
    """Read the dates both ways. The setting decides, or else the column's own cells, or else the other columns'."""
    dates, checked = [name for name, own in types.items() if isinstance(own.format, DateFormat)], dict(types)
    if not dates:
        return checked
    sums = texts.read(dates).map(
        lambda batch: np.array([np.sum(_readings(types[name], batch[name]), 1) for name in dates])
    )
    counts = {name: _Readings(*own) for name, own in zip(dates, sums.reduce(np.add).tolist(), strict=True)}
    own_orders = {name: own.bad_month_first < own.bad_day_first for name, own in counts.items() if own[0] != own[1]}
    files_order = set(own_orders.values()).pop() if len(set(own_orders.values())) == 1 else None
    for name, own in counts.items():
        is_month_first = setting == "month-first" if setting else own_orders.get(name, files_order)
        n_bad = own.bad_month_first if is_month_first else own.bad_day_first
        if own.bad_both_ways > _MOST_INVALID * own.has_value or (n_bad and pa.types.is_time(types[name].format.type)):
            del checked[name]
        elif n_bad:
            fault = "and there is no such day or time. Correct it, or list it in table.missing."
            raise _odd_cell(name, types[name], "bad_month_first" if is_month_first else "bad_day_first", fault)
        elif own.differ and is_month_first is None:
            fault = 'which may have the day or the month first. Set table.date_order to "day-first" or "month-first".'
            raise _odd_cell(name, types[name], "differ", fault)
        elif is_month_first:
            checked[name] = _month_first(types[name])
    return checked


def _month_first(own: ColumnType) -> ColumnType:
    assert isinstance(own.format, DateFormat)
    is_open = "slashes" in own.format.layouts
    return own._replace(format=own.format._replace(is_month_first=True)) if is_open else own


def _readings(own: ColumnType, texts: pa.Array) -> _Readings[Flags]:
    has_value, first, other = (
        np.array(without_markers(texts, own.blanks).is_valid()),
        own.parsed(texts),
        _month_first(own),
    )
    second = first if other is own else other.parsed(texts)
    bad_first, bad_second = (has_value & np.array(dates.is_null()) for dates in (first, second))
    differ = np.array(pc.not_equal(first, second).fill_null(False))
    return _Readings(bad_first, bad_second, bad_first & bad_second, differ, has_value)


def _odd_cell(name: str, own: ColumnType, reading: str, fault: str) -> OddCell:
    return OddCell(name, lambda texts: getattr(_readings(own, texts), reading), fault)
