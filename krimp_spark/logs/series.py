"""Which files come from one server: those that follow each other in time, and have much the same name."""

from collections.abc import Mapping
from difflib import SequenceMatcher

from krimp_spark.logs.window import Span

_MOST_SERIES, _MOST_FILES = 32, 20_000  # beyond these, the files are a CDN's, and say nothing of servers
_OVERLAP = 600  # seconds by which a file may reach into the next one of its server


def file_series(spans: Mapping[str, Span]) -> dict[str, str]:
    """Return a name for each file's series, or nothing if the files form no few series."""
    latest: list[str] = []
    series = {}
    for name in sorted(spans, key=lambda name: (spans[name].start, name))[: _MOST_FILES * (len(spans) <= _MOST_FILES)]:
        start, end = spans[name]
        free = [at for at, last in enumerate(latest) if spans[last].end <= start + min(_OVERLAP, (end - start) / 10)]
        if not free:
            free, latest = [len(latest)], [*latest, name]
        if len(latest) > _MOST_SERIES:
            return {}
        at = (
            max(free, key=lambda at: SequenceMatcher(None, latest[at][-80:], name[-80:]).ratio())
            if free[1:]
            else free[0]
        )
        latest[at], series[name] = name, f"series {at}"
    return series
