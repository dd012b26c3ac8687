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
from krimp_spark.logs.window import DAY, HOUR, Span
from krimp_spark.storage.dated import file_dates, without_dates
from krimp_spark.storage.locations import File
from krimp_spark.storage.text import codec_of

MEMORY_DAYS = 3  # a source that has delivered nothing for longer is no longer expected
_LEAST_MISSED = 10  # requests; a source that usually has fewer in some hours may just be quiet
_CHANGING = re.compile(
    r"""[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}  # a UUID
    | \d+([.-]\d+){3}                              # an address, which changes as servers are replaced
    | (?<![a-z0-9])(?![a-z]+\d{0,3}[a-z]?(?![a-z0-9]))[a-z0-9]{3,}  # a counter or a random word, but not web01
    | (?<=[./])\d+(?=\.|$)                         # an hour, or a number that rotation has given""",
    re.IGNORECASE | re.VERBOSE,
)


class Absence(NamedTuple):
    """A stretch of a day for which a source has delivered nothing."""

    source: str
    span: Span
    share: float  # the source's share of the requests on the days before


class Inputs(NamedTuple):
    """What a result was made from. It stays the same when files are renamed, compressed, or grow by later lines."""

    n_requests: int
    fingerprints: list[str]  # one for each file that had lines for the result

    @classmethod
    def of(cls, listing: Listing, profiles: Mapping[str, LogProfile], needed: Span) -> Inputs:
        """A file that no run has parsed yet counts if the date in its path meets the `needed` span."""
        n_requests, facts = 0, []
        for uri, file in listing.files.items():
            if uri in profiles:
                hours = profiles[uri].hours
                inside = sorted((hour, n) for hour, n in hours.items() if needed.covers(Span.of_hour(hour)))
                n_requests += sum(n for _, n in inside)
                facts += [f"{profiles[uri].span.start} {inside}"] * bool(inside)
            elif file.size and (dates := file_dates(uri)) and needed.meets(Span(*dates)):
                facts.append(ascii(file.version))
        return cls(n_requests, sorted(hashlib.sha256(fact.encode()).hexdigest()[:12] for fact in facts))

    def has_more_than(self, earlier: Inputs) -> bool:
        return not set(self.fingerprints) <= set(earlier.fingerprints)

    def has_expired_since(self, earlier: Inputs) -> bool:
        """Whether most of the logs have been deleted, so that a rerun would replace a good result by an empty one."""
        return 2 * self.n_requests < earlier.n_requests


def awaited_sources(listing: Listing, named: Sequence[str], wanted: Span, needed: Span) -> list[str]:
    """Return the sources that have not yet delivered all that a window needs. No file is opened."""

    def dates(file: File) -> Span | None:
        return Span(*found) if (found := file_dates(file.location.uri)) else None

    def is_expected(files: list[File]) -> bool:
        recently = Span(wanted.start - MEMORY_DAYS * DAY, wanted.end).widened(-1)
        return bool(named) or any(recently.meets(dates(file) or Span(end=file.modified)) for file in files)

    def is_in(files: list[File]) -> bool:
        has_window = any(wanted.widened(-1).meets(dates(file) or Span()) for file in files)
        return has_window and any(min(file.modified, (dates(file) or Span()).end) >= needed.end for file in files)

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
    for first in range(int(wanted.start) // HOUR, int(wanted.end) // HOUR - 1, 24):
        day, earlier = range(first, min(first + 24, int(wanted.end) // HOUR)), range(first - 24 * MEMORY_DAYS, first)
        volumes = {source: sum(counts[hour] for hour in earlier) for source, counts in hourly.items()}
        for source, counts in hourly.items():
            silent = range(max(counts) + 1, day.stop) if any(counts[hour] for hour in day) else day
            usual = max(sum(counts[hour - 24 * back] for hour in silent) for back in range(1, MEMORY_DAYS + 1))
            if usual >= _LEAST_MISSED or (named and silent == day):
                share = volumes[source] / sum(volumes.values()) if volumes[source] else 1 / len(volumes)
                yield Absence(source, Span(silent.start * HOUR, silent.stop * HOUR), share)


def _sources(listing: Listing, named: Sequence[str]) -> dict[str, list[File]]:
    """Group the files by source. If the user has `named` the sources, each has the files whose paths contain it."""
    if named:
        return {source: [file for uri, file in listing.files.items() if source in uri] for source in named}
    sources = defaultdict(list)
    for uri, file in listing.files.items():
        path = "/" + (uri.rpartition(".")[0] if codec_of(file.location) else uri).removeprefix(listing.root)
        steady = _CHANGING.sub("", without_dates(path))
        sources[re.sub(r"([-_./])[-_./]+", r"\1", steady).strip("-_./") or "the log"].append(file)
    return sources
