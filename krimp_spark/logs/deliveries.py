"""Whether all of a day's logs have been delivered, and whether more have come since the day was published.

A source is whatever delivers files of its own, such as one server. It is known by the part of their paths that stays
the same from day to day: `web1/2026-05-03.log.gz` and `web1/2026-05-04.log` both come from `web1/log`.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from krimp_spark.logs.listing import Listing
from krimp_spark.logs.profiles import LogProfile
from krimp_spark.logs.window import ALWAYS, DAY, HOUR, NEVER, Span
from krimp_spark.storage.dated import file_dates, without_dates
from krimp_spark.storage.locations import File
from krimp_spark.storage.text import codec_of

MEMORY_DAYS = 3  # a source that has delivered nothing for longer is no longer expected
_LEAST_MISSED = 10  # requests; a source that usually has fewer in some hours may just be quiet
_CHANGING = (  # the parts of a path, besides its dates, that differ between one source's files
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",  # a UUID
    r"\d+([.-]\d+){3}",  # an address, which changes as servers are replaced
    r"(?<=part)-?\d+|(?<=[./])\d+(?=\.|$)",  # a part's number, an hour, or a number that rotation has given
    # A counter or a random word. Letters with a short number after them, as in web01 and web-001, name a server.
    r"(?<![a-z0-9])(?![a-z]+\d{0,4}[a-z]?(?![a-z0-9]))[a-z0-9]{4,}",
)


class Absence(NamedTuple):
    """A stretch of a day for which a source has delivered nothing."""

    source: str
    span: Span
    share: float  # the source's share of the requests on the days before


class Inputs(NamedTuple):
    """What a window's result was made from. Renaming or compressing a file, or adding later lines, changes nothing."""

    n_requests: int
    fingerprints: list[str]  # for each file: its first line's time, which identifies it, and its requests in each hour
    last_modified: float  # the latest time at which any of the files was

    @classmethod
    def of(cls, listing: Listing, profiles: Mapping[str, LogProfile], needed: Span) -> Inputs:
        """Only the files count that some run has parsed, and that a run for this window would list."""
        n_requests, facts, last_modified = 0, [], 0.0
        for uri, file in listing.files.items():
            if uri in profiles and listing.may_have_lines(file, needed):
                hours = profiles[uri].hours
                inside = sorted((hour, n) for hour, n in hours.items() if needed.covers(Span.of_hour(hour)))
                n_requests, last_modified = n_requests + sum(n for _, n in inside), max(last_modified, file.modified)
                facts += [f"{profiles[uri].span.start} {inside}"] * bool(inside)
        return cls(n_requests, sorted(hashlib.sha256(fact.encode()).hexdigest()[:12] for fact in facts), last_modified)


def unparsed_files(listing: Listing, profiles: Mapping[str, LogProfile], wanted: Span) -> list[File]:
    """Return the files in a store that are dated within a window, and that the index lacks.

    Later days' runs skip such files, so only their dates can tell of them. On a disk, every run indexes all new files.
    """
    files = (file for uri, file in listing.files.items() if uri not in profiles and not file.location.is_local)
    return [file for file in files if file.size and _shares_time(wanted, _dates(file) or NEVER)]


def awaited_sources(listing: Listing, named: Sequence[str], wanted: Span, needed: Span) -> list[str]:
    """Return the sources that have not yet delivered all that a window needs. No file is opened."""

    def is_expected(files: list[File]) -> bool:
        recently = Span(wanted.start - MEMORY_DAYS * DAY, wanted.end)
        return bool(named) or any(_shares_time(recently, _dates(file) or Span(end=file.modified)) for file in files)

    def is_in(files: list[File]) -> bool:
        """It needs a file that may hold the window, and one that both its date and its last change put beyond it."""
        has_window = any(_shares_time(wanted, _dates(file) or ALWAYS) for file in files)
        return has_window and any(min(file.modified, (_dates(file) or ALWAYS).end) >= needed.end for file in files)

    expected = {source: files for source, files in _sources(listing, named).items() if is_expected(files)}
    return sorted(source for source, files in (expected or {"any source": []}).items() if not is_in(files))


def absences(
    listing: Listing, profiles: Mapping[str, LogProfile], named: Sequence[str], wanted: Span
) -> Iterator[Absence]:
    """For each day of a window, find the sources that have no line in it, or whose last line comes too early in it."""
    hourly = defaultdict[str, Counter[int]](Counter)
    for source, files in _sources(listing, named).items():
        hourly[source] = Counter()
        for file in files:
            hourly[source].update(profiles.get(file.location.uri, LogProfile()).hours)
    end = int(wanted.end) // HOUR
    for first in range(int(wanted.start) // HOUR, end - 1, 24):  # the 25th hour of a long day starts no other
        day = range(first, min(first + 24, end))
        volumes = {source: sum(own[first - 1 - n] for n in range(24 * MEMORY_DAYS)) for source, own in hourly.items()}
        for source, counts in hourly.items():
            silent = range(max((hour + 1 for hour in day if counts[hour]), default=first), day.stop)
            if _usual_requests(counts, day, silent) >= _LEAST_MISSED or (named and silent == day):
                # A named source that has never delivered is taken to be as large as the others.
                share = volumes[source] / sum(volumes.values()) if volumes[source] else 1 / len(volumes)
                yield Absence(source, Span(silent.start * HOUR, silent.stop * HOUR), share)


def _usual_requests(counts: Counter[int], day: range, hours: range) -> float:
    """Return a source's mean requests in some hours of a day, over the earlier days on which it had any."""
    shifts = [24 * n for n in range(1, MEMORY_DAYS + 1) if any(counts[hour - 24 * n] for hour in day)]
    return sum(counts[hour - shift] for hour in hours for shift in shifts) / max(len(shifts), 1)


def _dates(file: File) -> Span | None:
    return Span(*found) if (found := file_dates(file.location.uri)) else None


def _shares_time(one: Span, other: Span) -> bool:
    """Unlike `Span.meets`, this is false for a day and the one after it."""
    return max(one.start, other.start) < min(one.end, other.end)


def _sources(listing: Listing, named: Sequence[str]) -> dict[str, list[File]]:
    """Group the files by source. If the user has `named` the sources, each has the files whose paths contain it."""
    if named:
        return {source: [file for uri, file in listing.files.items() if source in uri] for source in named}
    sources = defaultdict(list)
    for uri, file in listing.files.items():
        path = "/" + (uri.rpartition(".")[0] if codec_of(file.location) else uri).removeprefix(listing.root)
        steady = re.sub("|".join(_CHANGING), "", without_dates(path), flags=re.IGNORECASE)
        sources[re.sub(r"([-_./])[-_./]+", r"\1", steady).strip("-_./") or "the log"].append(file)
    return sources
