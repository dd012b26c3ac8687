"""Reading times by patterns like strftime's. The parts are collected first, since they may lie in several fields."""

import re

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Bytes, Ints
from krimp_spark.kernels.decorators import step
from krimp_spark.logs.formats.variables import COMMON_TIME, EPOCH_TIME, ISO_TIME

NO_TIME = np.iinfo(np.int64).min
YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, MILLISECOND, OFFSET, EPOCH = range(9)
N_PARTS = EPOCH + 1

# A compiled pattern is bytes. Those below 32 but the tab are these codes, or a part to read as digits.
_SHORT_YEAR, _MONTH_NAME, _WORD, _UTC = range(10, 14)
_CODES = dict(zip("YmdHMSfzs", range(N_PARTS), strict=True))
_CODES |= {"e": DAY, "y": _SHORT_YEAR, "K": _UTC, "%": ord("%")}
_CODES |= dict.fromkeys("bBh", _MONTH_NAME) | dict.fromkeys("aAZ", _WORD)
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%D": "%m/%d/%y", "%R": "%H:%M"}

_MONTHS = np.array(list(b"janfebmaraprmayjunjulaugsepoctnovdec"), np.uint8).reshape(12, 3)
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_EARLIEST_EPOCH, _LATEST_YEAR = 10**8, 2250
_ZERO, _PLUS, _MINUS, _SPACE, _COLON, _DOT, _COMMA, _SLASH, _BACKSLASH, _T, _U, _Z, _A = b"0+- :.,/\\TUZa"


def compiled_pattern(pattern: str) -> bytes:
    def code(directive: re.Match[str]) -> str:
        if directive[1] not in _CODES:
            raise InputError(f"The time format {pattern!r} has {directive[0]}, which cannot be read. Log %T and %z.")
        return chr(_CODES[directive[1]])

    return re.sub("%(.)", code, re.sub("%.", lambda found: _SHORTHANDS.get(found[0], found[0]), pattern)).encode()


_COMMON, ISO, _EPOCH, _CLOCK, DATE, SYSLOG = (
    np.array(list(compiled_pattern(each)), np.uint8)
    for each in (COMMON_TIME, ISO_TIME, EPOCH_TIME, "%T%f%z", "%F", "%b %e %T%f")
)


@step
def clear(parts: Ints) -> None:
    for part in range(N_PARTS):
        parts[part] = NO_TIME
    parts[SECOND] = parts[MILLISECOND] = 0


@step
def read_any_time(data: Bytes, start: int, end: int, parts: Ints) -> bool:
    """A whole span, as in the common format, in ISO 8601, or as a count since 1970."""
    if end - start > 4 and data[start + 2] in (_SLASH, _BACKSLASH):
        return read_time(data, start, end, _COMMON, parts) == end
    if end - start > 4 and data[start + 2] == _COLON:  # its date is a field of its own
        return read_time(data, start, end, _CLOCK, parts) == end
    if end - start > 4 and data[start + 4] == _MINUS:
        return read_time(data, start, end, ISO, parts) == end
    return read_time(data, start, end, _EPOCH, parts) == end


@step
def read_time(data: Bytes, position: int, end: int, pattern: Bytes, parts: Ints) -> int:
    """Note the parts that the pattern names. Returns where they end, or -1."""
    for code in pattern:
        if code <= SECOND or code == _SHORT_YEAR:
            position += code == DAY and position < end and data[position] == _SPACE
            stop, value = digits(data, position, min(end, position + (4 if code == YEAR else 2)))
            parts[YEAR if code == _SHORT_YEAR else code] = value + (2000 if code == _SHORT_YEAR else 0)
            position = stop if stop > position else -1
        elif code == MILLISECOND:
            position = _fraction(data, position, end, parts)
        elif code == OFFSET:
            position = _offset(data, position, end, parts)
        elif code == EPOCH:
            position = _epoch(data, position, end, parts)
        elif code == _UTC:
            parts[OFFSET] = 0
        elif code in (_MONTH_NAME, _WORD):
            if code == _MONTH_NAME:
                parts[MONTH] = _month(data, position) if position + 3 <= end else 0
            while position < end and _A <= data[position] | 0x20 < _A + 26:
                position += 1
        elif position < end and (data[position] == code or (code == _T and data[position] == _SPACE)):
            position += 1
        elif position + 1 < end and data[position] == _BACKSLASH and data[position + 1] == code:
            position += 2
        else:
            position = -1
        if position < 0:
            break
    return position


@step
def milliseconds(parts: Ints) -> int:
    """Since 1970 UTC, or by the local clock if the parts have no offset. NO_TIME if there is no such time."""
    if parts[EPOCH] != NO_TIME:
        return int(parts[EPOCH])
    year, month, day = parts[YEAR], parts[MONTH], parts[DAY]
    if not (1970 <= year < _LATEST_YEAR and 1 <= month <= 12 and 0 <= parts[HOUR] < 24 and 0 <= parts[MINUTE] < 60):
        return NO_TIME
    leap = _leap_days(year) - _leap_days(year - 1)
    if not 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + leap * (month == 2) or parts[SECOND] > 60:
        return NO_TIME
    days = 365 * (year - 1970) + _leap_days(year - 1) - _leap_days(1969)
    days += _DAYS_BEFORE[month - 1] + leap * (month > 2) + day - 1
    minutes = 1440 * days + 60 * parts[HOUR] + parts[MINUTE] - (0 if parts[OFFSET] == NO_TIME else parts[OFFSET])
    return int(1000 * (60 * minutes + parts[SECOND]) + parts[MILLISECOND])


@step
def digits(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Where a run of digits ends, and its value."""
    value = 0
    while position < end and _ZERO <= data[position] <= _ZERO + 9:
        value = 10 * value + int(np.int64(data[position])) - _ZERO
        position += 1
    return position, value


@step
def _fraction(data: Bytes, position: int, end: int, parts: Ints) -> int:
    if position + 1 >= end or data[position] not in (_DOT, _COMMA) or not _ZERO <= data[position + 1] <= _ZERO + 9:
        return position
    stop, value = digits(data, position + 1, min(end, position + 4))
    parts[MILLISECOND] = value * 10 ** (position + 4 - stop)
    return digits(data, stop, end)[0]


@step
def _offset(data: Bytes, start: int, end: int, parts: Ints) -> int:
    sign = start + (start + 1 < end and data[start] == _SPACE)
    if sign < end and data[sign] == _Z:
        parts[OFFSET] = 0
        return sign + 1
    if sign + 3 <= end and data[sign] == _U and data[sign + 1] == _T:  # as BigQuery and Athena write "UTC"
        parts[OFFSET] = 0
        return sign + 3
    position, hours = digits(data, sign + 1, min(end, sign + 3))
    if position != sign + 3 or data[sign] not in (_PLUS, _MINUS):
        return start
    position += position < end and data[position] == _COLON
    position, minutes = digits(data, position, min(end, position + 2))
    parts[OFFSET] = (60 * hours + minutes) * (1 if data[sign] == _PLUS else -1)
    return position


@step
def _epoch(data: Bytes, start: int, end: int, parts: Ints) -> int:
    """Seconds, or thousandths of them down to nanoseconds: the size tells which."""
    position, count = digits(data, start, min(end, start + 19))
    position = _fraction(data, position, end, parts)
    if count < _EARLIEST_EPOCH:
        return -1
    count = 1000 * count + parts[MILLISECOND] if count < 10**10 else count
    while count >= 10**13:
        count //= 1000
    parts[EPOCH], parts[OFFSET] = count, 0
    return position


@step
def _month(data: Bytes, start: int) -> int:
    for month in range(12):
        letters = 0
        for offset in range(3):
            letters += (data[start + offset] | 0x20) == _MONTHS[month, offset]
        if letters == 3:
            return month + 1
    return 0


@step
def _leap_days(year: int) -> int:
    return year // 4 - year // 100 + year // 400
