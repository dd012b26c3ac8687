"""Times that a local clock gave with no offset, and the hour that such a clock repeats when summer time ends.

The order of a file's lines tells that hour's two passes apart. The lines of 02:00 to 02:15 lie in two stretches of
the file, and the first line of 02:30 to 02:45 lies between those. So a line from another quarter of the hour divides
each quarter's passes. Unlike a search for the line at which the clock steps back, this is not misled by slow requests,
which are logged late.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.logs.formats.parser import HAS_OFFSET, LOCAL, READ, Requests

_QUARTER, _QUARTERS_AN_HOUR = 15 * 60 * 1000, 4

# Quarters of an hour are numbered from 1970, as if all their lines were of the first pass.
Quarters = Mapping[int, tuple[int, int]]  # for each that was repeated, the numbers of its first and last line
SecondPasses = Mapping[int, int]  # for some of those, the number of the line at which its second pass starts


def utc_readings(requests: Requests, time_zone: str | None) -> tuple[Ints, Ints]:
    """Return each line's earliest and latest possible time, in milliseconds since 1970 UTC.

    They differ only in a repeated hour. A time that the clock skipped in spring becomes the moment after the skip.
    """
    is_local = (requests.zone != HAS_OFFSET) & (requests.outcome == READ)
    if not time_zone and (requests.zone == LOCAL).any():
        raise InputError(
            "The logs give times with no offset from UTC. Pass the zone of their clock, as in --time-zone Europe/Oslo."
        )
    if not time_zone or not is_local.any():
        return requests.time, requests.time
    local = pa.array(requests.time, pa.timestamp("ms"))
    earliest, latest = (
        np.where(
            is_local,
            pc.assume_timezone(local, time_zone, ambiguous=end, nonexistent="latest").cast(pa.int64()),
            requests.time,
        )
        for end in ("earliest", "latest")
    )
    return earliest, latest


def repeated_quarters(earliest: Ints, latest: Ints, is_page: Flags) -> Quarters:
    """Only requests for pages count, since a download or a socket may be logged hours after its time."""
    lines = np.flatnonzero((earliest != latest) & is_page)
    quarters = earliest[lines] // _QUARTER
    return {each: tuple(lines[quarters == each][[0, -1]].tolist()) for each in set(quarters.tolist())}


def joined_quarters(earlier: Quarters, later: Quarters, n_earlier_lines: int) -> Quarters:
    """Return the quarters of two consecutive parts of a file, each of which numbers its lines from 0."""
    joined = dict(earlier)
    for quarter, (first, last) in later.items():
        joined[quarter] = earlier.get(quarter, (first + n_earlier_lines,))[0], last + n_earlier_lines
    return joined


def second_passes(of_file: Quarters) -> SecondPasses:
    """Return the second passes that a file's order shows. It shows none if sorted by local time, or newest first."""
    starts: dict[int, int] = {}
    for quarter, (first, last) in sorted(of_file.items()):
        same_hour = sorted(other for other in of_file if abs(other - quarter) < _QUARTERS_AN_HOUR)
        is_newest_first = np.mean(of_file[same_hour[0]]) > np.mean(of_file[same_hour[-1]])
        if is_newest_first:
            continue
        distant = [other for other in same_hour if abs(other - quarter) > 1]  # slow requests mingle with a neighbour
        dividers = [line for other in distant for line in of_file[other] if first < line < last]
        follows_later_time = any(other > quarter and of_file[other][0] < first for other in distant)
        follows_second_pass = any(other in starts and of_file[other][1] < first for other in distant)
        if dividers:
            starts[quarter] = min(dividers)
        elif follows_later_time or follows_second_pass:
            starts[quarter] = first
    return starts


def counted_from(line: int, starts: SecondPasses) -> SecondPasses:
    """Number the lines of the second passes from a later line."""
    return {quarter: start - line for quarter, start in starts.items()}


def chosen_times(earliest: Ints, latest: Ints, starts: SecondPasses) -> Ints:
    """Return the latest time of each line in a second pass, and the earliest of any other."""
    times = earliest
    for quarter, start in starts.items():
        times = np.where((earliest // _QUARTER == quarter) & (np.arange(len(times)) >= start), latest, times)
    return times
