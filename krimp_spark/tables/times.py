"""Dates, times and durations as seconds, which is how the models see them, and back in their own type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Floats

HOUR, DAY, WEEK, YEAR = 3_600, 86_400, 604_800, 31_556_952  # seconds
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
USUAL_TYPES = {
    "number": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "time": pa.time64("us"),
    "duration": pa.duration("us"),
}
_MONTHS = "January February March April May June July August September October November December"
CALENDAR = {
    "weekday": (pc.day_of_week, ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]),
    "month": (lambda stamps: pc.subtract(pc.month(stamps), 1), _MONTHS.split()),
    "hour": (pc.hour, [f"{hour:02}" for hour in range(24)]),
}


def is_moment(kind: pa.DataType) -> bool:
    """Whether values of this type have a place in the calendar."""
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def is_time(kind: pa.DataType) -> bool:
    """Whether this is a date, a timestamp, a time of day or a duration."""
    return is_moment(kind) or bool(pa.types.is_time(kind) or pa.types.is_duration(kind))


def as_seconds(cells: pa.Array) -> Floats:
    """Moments count from the start of 1970 in UTC, and times of day from midnight. Nulls become NaN."""
    ticks = cells.view(_integers(cells.type)).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return ticks * DAY if pa.types.is_date32(cells.type) else ticks / _ticks_per_second(cells.type)


def from_seconds(seconds: Floats, kind: pa.DataType) -> pa.Array:
    """Return the nearest values that the type can hold, to the microsecond at most."""
    if pa.types.is_date(kind):
        return pa.array(np.rint(seconds / DAY).astype(np.int32)).view(pa.date32()).cast(kind)
    per_second = _ticks_per_second(kind)
    kept = min(per_second, 10**6)
    limits = (0, DAY - 1 / kept) if pa.types.is_time(kind) else np.array([-9e18, 9e18]) / per_second
    ticks = np.rint(np.clip(seconds, *limits) * kept).astype(np.int64) * (per_second // kept)
    return pa.array(ticks).cast(_integers(kind)).view(kind)


def are_local_midnights(cells: pa.Array) -> bool:
    """Whether a column of timestamps with a zone holds only days. In seconds since 1970 that does not show."""
    is_zoned = pa.types.is_timestamp(cells.type) and cells.type.tz is not None
    return (
        is_zoned and cells.null_count < len(cells) and bool(pc.all(pc.equal(nearest_midnights(cells), cells)).as_py())
    )


def nearest_midnights(cells: pa.Array) -> pa.Array:
    days = pc.round_temporal(pc.local_timestamp(cells), unit="day")
    return pc.assume_timezone(days, cells.type.tz, ambiguous="earliest", nonexistent="latest")


def calendar_part(cells: pa.Array, part: str) -> pa.Array:
    """Return each moment's weekday, month or hour as text, by the clock of its own zone."""
    stamps = cells if pa.types.is_timestamp(cells.type) else cells.cast(pa.timestamp("ms"))
    number_of, labels = CALENDAR[part]
    return pa.array(labels).take(number_of(stamps))


def kind_of(kind: pa.DataType) -> str:
    """Name what a column measures, whatever the unit and the zone of its type."""
    names = {
        "date": pa.types.is_date,
        "timestamp": pa.types.is_timestamp,
        "time": pa.types.is_time,
        "duration": pa.types.is_duration,
    }
    return next((name for name, fits in names.items() if fits(kind)), "number")


def in_words(number: float, kind: str) -> str:
    """Write a value for people, given as the models see it. `kind` is a name from `kind_of`."""
    if kind in ("date", "timestamp", "time"):
        return str(from_seconds(np.rint([number]), USUAL_TYPES[kind])[0])
    return (f"{number:.4g}" if abs(number) < 1e4 else f"{number:,.0f}") + " s" * (kind == "duration")


def _ticks_per_second(kind: pa.DataType) -> int:
    return _TICKS_PER_SECOND["ms" if pa.types.is_date64(kind) else kind.unit]


def _integers(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()
