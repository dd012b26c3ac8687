"""Dates and times as people write them: `2024-05-16`, `16.05.2024`, `5/16/24 2:30 PM`, `16 May 2024`, `14:30`.

Arrow's `strptime` takes one format for all cells, knows no fractions of a second, and accepts 31 February.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.tables.times import CALENDAR, DAY, HOUR, USUAL_TYPES

_MONTHS = [name[:3].lower() for name in CALENDAR["month"][1]]
_NAME = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in CALENDAR["month"][1]) + "|sept"
_WEEKDAY, _YEAR, _NTH = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?", r"(?P<year>\d{4}|\d\d)", "(?:st|nd|rd|th)?"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<hours_ahead>\d\d):?(?P<minutes_ahead>\d\d)?)?"
)
_DATES = {
    "year first": r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    "slashes": rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}",  # or the month comes first
    "points": r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    "short points": r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    "day and name": rf"{_WEEKDAY}(?P<day>\d\d?){_NTH}\.?[- /](?P<month>{_NAME})\.?,?[- /]{_YEAR}",
    "name and day": rf"{_WEEKDAY}(?P<month>{_NAME})\.? (?P<day>\d\d?){_NTH},? (?P<year>\d{{4}})",
}
LAYOUTS = {name: rf"(?i)^{date}(?:(?:T|,? ){_CLOCK})?$" for name, date in _DATES.items()}
LAYOUTS["clock"] = rf"(?i)^{_CLOCK}$"
_FIRST_OF_THE_1900S = 30  # of years with two digits, as spreadsheets read them


class DateShape(NamedTuple):
    """What the shape of one cell says."""

    layout: str
    has_clock: bool
    has_zone: bool

    @classmethod
    def of(cls, shape: str) -> DateShape | None:
        """Return None if it is no date and no time of day."""
        for layout, pattern in LAYOUTS.items():
            found = re.match(pattern, shape.replace("\u202f", " ").replace("\u00a0", " "), re.ASCII)
            if found and not (layout == "clock" and found["zone"]):
                return cls(layout, bool(found["hour"]), bool(found["zone"]))
        return None


class DateFormat(NamedTuple):
    """How one column writes its dates."""

    type: pa.DataType
    layouts: list[str]
    is_month_first: bool = False

    @classmethod
    def of(cls, shapes: list[DateShape]) -> DateFormat:
        """Times with an offset become instants in UTC."""
        layouts = sorted({shape.layout for shape in shapes})
        if layouts == ["clock"] or not any(shape.has_clock for shape in shapes):
            return cls(USUAL_TYPES["time" if layouts == ["clock"] else "date"], layouts)
        return cls(pa.timestamp("us", "UTC" if shapes[0].has_zone else None), layouts)

    def parsed(self, texts: pa.Array) -> pa.Array:
        """A day or a time that does not exist becomes null."""
        encoded = texts.dictionary_encode()
        distinct = pc.replace_substring_regex(encoded.dictionary, r"[\x{a0}\x{202f}]", " ")
        micros, is_valid = np.zeros(len(distinct), np.int64), np.zeros(len(distinct), bool)
        for layout in self.layouts:
            parts = pc.extract_regex(distinct, LAYOUTS[layout])
            fits = np.array(parts.is_valid())
            micros[fits], is_valid[fits] = _microseconds(parts.drop_null(), self.is_month_first and layout == "slashes")
        ticks = (micros // (DAY * 10**6)).astype(np.int32) if pa.types.is_date(self.type) else micros
        return pa.array(ticks, mask=~is_valid).view(self.type).take(encoded.indices)


def _microseconds(parts: pa.StructArray, is_month_first: bool) -> tuple[Ints, Flags]:
    """Return the time since 1970, or since midnight if there is no date, and whether it exists."""

    def number(name: str) -> Ints:
        return pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()

    def equals(name: str, text: str) -> Flags:
        return np.array(pc.equal(pc.utf8_lower(parts.field(name)), text))

    hour, minute, second, is_late = number("hour"), number("minute"), number("second"), equals("half", "pm")
    is_valid = (hour < 24) & (minute < 60) & (second <= 60)
    hour = np.where(is_late | equals("half", "am"), hour % 12 + 12 * is_late, hour)
    ahead = (number("hours_ahead") * HOUR + number("minutes_ahead") * 60) * np.where(equals("sign", "-"), -1, 1)
    seconds = hour * HOUR + minute * 60 + second - ahead
    if "year" in parts.type.names:
        named = pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(parts.field("month"), 0, 3)), pa.array(_MONTHS))
        year, month, day = number("year"), number("month") if named.null_count else named.to_numpy() + 1, number("day")
        month, day = (day, month) if is_month_first else (month, day)
        is_short = np.array(pc.binary_length(parts.field("year"))) == 2
        year = year + is_short * np.where(year < _FIRST_OF_THE_1900S, 2000, 1900)
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
        is_valid &= (year > 0) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
        seconds += days.astype(np.int64) * DAY
    nanos = pc.utf8_rpad(parts.field("fraction"), 9, "0").cast(pa.int64()).to_numpy()
    return seconds * 10**6 + nanos // 1000, is_valid
