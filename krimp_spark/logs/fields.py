"""Reading the inside of a field: a time, a status, a request, a referrer. Spans are [start, end) in bytes."""

import numpy as np

from krimp_spark.arrays import Bytes
from krimp_spark.kernel import step

NO_TIME = np.iinfo(np.int64).min


def _ascii(text: str) -> Bytes:
    return np.array(list(text.encode()), np.uint8)


_MONTHS = _ascii("janfebmaraprmayjunjulaugsepoctnovdec").reshape(12, 3)
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_TIME_SHAPE = _ascii("00/aaa/0000:00:00:00 a0000")
_GET, _POST, _PROTOCOL, _SCHEME_END = _ascii("GET "), _ascii("POST "), _ascii(" HTTP/"), _ascii("://")
_ZERO, _LETTER, _PLUS, _MINUS, _SPACE, _SLASH, _QUERY, _FRAGMENT, _AT = b"0a+- /?#@"


@step
def has_at(data: Bytes, position: int, end: int, text: Bytes) -> bool:
    matched = 0
    while matched < len(text) and position + matched < end and data[position + matched] == text[matched]:
        matched += 1
    return matched == len(text)


@step
def number(data: Bytes, start: int, end: int) -> int:
    value = 0
    for position in range(start, end):
        value = 10 * value + int(np.int64(data[position])) - _ZERO
    return value


@step
def epoch_seconds(data: Bytes, start: int, end: int) -> int:
    """`10/Oct/2000:13:55:36 -0700` as seconds since 1970 UTC, or NO_TIME if there is no such time."""
    if end - start != len(_TIME_SHAPE):
        return NO_TIME
    for offset, shape in enumerate(_TIME_SHAPE):
        byte = data[start + offset]
        if shape != _LETTER and not (_ZERO <= byte <= _ZERO + 9 if shape == _ZERO else byte == shape):
            return NO_TIME
    month = _month(data, start + 3)
    day, year = number(data, start, start + 2), number(data, start + 7, start + 11)
    hour, minute = number(data, start + 12, start + 14), number(data, start + 15, start + 17)
    second, sign = number(data, start + 18, start + 20), data[start + 21]
    if month < 0 or year < 1970 or hour > 23 or minute > 59 or second > 60 or sign not in (_PLUS, _MINUS):
        return NO_TIME
    leap = _leap_days(year) - _leap_days(year - 1)
    if not 1 <= day <= _DAYS_BEFORE[month + 1] - _DAYS_BEFORE[month] + (leap if month == 1 else 0):
        return NO_TIME
    days = 365 * (year - 1970) + _leap_days(year - 1) - _leap_days(1969)
    days += _DAYS_BEFORE[month] + (leap if month > 1 else 0) + day - 1
    ahead_of_utc = 3600 * number(data, start + 22, start + 24) + 60 * number(data, start + 24, end)
    return 86400 * days + 3600 * hour + 60 * minute + second - (ahead_of_utc if sign == _PLUS else -ahead_of_utc)


@step
def _month(data: Bytes, start: int) -> int:
    for month in range(12):
        letters = 0
        for offset in range(3):
            letters += (data[start + offset] | 0x20) == _MONTHS[month, offset]
        if letters == 3:
            return month
    return -1


@step
def _leap_days(year: int) -> int:
    return year // 4 - year // 100 + year // 400


@step
def viewed_path(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The path of a GET or POST, without its query. It is empty for any other request.

    The protocol may be missing, the path may hold spaces, and a proxy's request names a whole URL.
    """
    if not has_at(data, start, end, _GET) and not has_at(data, start, end, _POST):
        return start, start
    start += len(_GET)
    while start < end and data[start] == _SPACE:
        start += 1
    if start < end and data[start] != _SLASH:
        host_start, host_end = host(data, start, end)
        if host_start == host_end:
            return start, start
        if host_end == end or data[host_end] != _SLASH:
            slash = start
            while data[slash] != _SLASH:
                slash += 1
            return slash, slash + 1  # the root, borrowed from "://"
        start = host_end
    stop = start
    while stop < end and data[stop] not in (_QUERY, _FRAGMENT) and not has_at(data, stop, end, _PROTOCOL):
        stop += 1
    while stop > start and data[stop - 1] == _SPACE:
        stop -= 1
    return start, stop


@step
def host(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The host and port of a URL, without any user name. It is empty if the text is no URL."""
    while start < end and data[start] not in (_SLASH, _QUERY) and not has_at(data, start, end, _SCHEME_END):
        start += 1
    if not has_at(data, start, end, _SCHEME_END):
        return start, start
    start = stop = start + len(_SCHEME_END)
    while stop < end and data[stop] not in (_SLASH, _QUERY, _FRAGMENT, _SPACE):
        stop += 1
        if data[stop - 1] == _AT:
            start = stop
    return start, stop
