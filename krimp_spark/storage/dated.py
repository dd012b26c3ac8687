"""Dates in the names of folders and files, such as `2026/05/03/`, `dt=2026-05-03/` and `web1-20260503.log`.

Each is returned as its start and end, in seconds since 1970, as if it were in UTC.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

type Dates = tuple[float, float]

_YEAR, _MONTH, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>0[1-9]|1[0-2])", r"(?P<day>0[1-9]|[12]\d|3[01])"
_KEY = r"(?:\w+=)?"
_IN_FOLDERS = (
    re.compile(rf"/{_KEY}{_YEAR}-?{_MONTH}-?{_DAY}(?:[-T]\d\d)?(?=/)"),
    re.compile(rf"/{_KEY}{_YEAR}[/-]{_KEY}{_MONTH}(?:/{_KEY}{_DAY})?(?=/)"),
)
_DAY_IN_A_NAME = re.compile(rf"(?<!\d){_YEAR}[-_.]?{_MONTH}[-_.]?{_DAY}")
_HOUR_IN_A_NAME = re.compile(rf"{_DAY_IN_A_NAME.pattern}(?:T[0-2]\d|-[0-2]\d[-.](?=\w{{2,}}[-.]))")


def folder_dates(path: str) -> Dates | None:
    """Return the day or month that the last dated folder of a path names. A folder ends in a slash."""
    found = [each for pattern in _IN_FOLDERS for each in pattern.finditer(path)]
    return _dates(max(found, key=re.Match.end, default=None))


def delivery_dates(name: str) -> Dates | None:
    """Return the day of a file that is named as vendors name theirs, by the hour or minute of its delivery."""
    return _dates(_HOUR_IN_A_NAME.search(name))


def file_dates(path: str) -> Dates | None:
    """Return the day in a file's name, or else the dates of its folders."""
    return _dates(_DAY_IN_A_NAME.search(path.rpartition("/")[2])) or folder_dates(path)


def without_dates(path: str) -> str:
    """Return a path less its dates and hours. What follows the time of a delivery is random, and goes too."""
    for pattern in _IN_FOLDERS:
        path = re.sub(rf"{pattern.pattern}(?:/{_KEY}[0-2]\d(?=/))?", "", path)
    path = re.sub(rf"{_HOUR_IN_A_NAME.pattern}[^/]*$", "", path)
    return re.sub(rf"{_DAY_IN_A_NAME.pattern}(?:[-_.]?\d\d)*", "", path)


def _dates(found: re.Match[str] | None) -> Dates | None:
    if found:
        with suppress(ValueError):  # there is no such day
            start = datetime(int(found["year"]), int(found["month"]), int(found["day"] or 1), tzinfo=UTC)
            end = start + timedelta(1) if found["day"] else (start + timedelta(31)).replace(day=1)
            return start.timestamp(), end.timestamp()
    return None
