"""What a file's lines show of the site. A run keeps this in an index, so that later runs need not parse the file.

Whatever is inferred about a site is inferred from the profiles of all the listed files, read or not. That is why a
day's run gives the same rows as a long one.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark import __version__
from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Flags
from krimp_spark.kernels.cache import cache_root
from krimp_spark.kernels.dictionaries import codes_of
from krimp_spark.logs import window
from krimp_spark.settings.logs import LogSettings
from krimp_spark.storage.locations import File, Location

_MOST_NAMES, _MOST_FILES = 20, 500_000
_NONE = Counter[str]()
_LEAST_SHARE_TO_MIX, _LEAST_SHARE_RELAYED = 0.005, 0.2


class LogProfile(NamedTuple):
    """The counts are of page views, robots' included, except that `n_read` and `hours` are of all requests."""

    span: window.Span = window.NEVER  # of the first and the last request
    n_read: int = 0
    n_with_agent: int = 0
    n_without_agent: int = 0
    n_relayed: int = 0  # those that name a client beyond a public address
    n_ignoring_case: int = 0
    hosts: Counter[str] = _NONE  # that served people's views
    asset_referrers: Counter[str] = _NONE
    sample_rates: Counter[str] = _NONE  # as the lines state them
    hours: Counter[int] = Counter()  # the requests in each hour since 1970  # noqa: RUF012

    @classmethod
    def of_all(cls, profiles: Iterable[LogProfile]) -> LogProfile:
        """Merge the profiles of many files, but for their hours, which would take long and are not needed."""
        return reduce(cls.merge, (own._replace(hours=Counter()) for own in profiles), cls())

    def merge(self, other: LogProfile) -> LogProfile:
        sums: Iterable[Any] = (own + theirs for own, theirs in zip(self[1:], other[1:], strict=True))  # type: ignore[operator]
        return LogProfile(self.span.hull(other.span), *sums)

    @property
    def n_views(self) -> int:
        return self.n_with_agent + self.n_without_agent

    @property
    def is_mixed(self) -> bool:
        """Whether a good many lines have agents, and a good many have none."""
        return min(self.n_with_agent, self.n_without_agent) > _LEAST_SHARE_TO_MIX * self.n_views

    @property
    def is_relayed(self) -> bool:
        """Whether so many requests were forwarded by public addresses that those must be a CDN's or a balancer's."""
        return self.n_relayed > _LEAST_SHARE_RELAYED * self.n_views


def most_often(texts: pa.Array, lines: Flags, runs: Sequence[slice]) -> Iterator[Counter[str]]:
    """For each run, count the most frequent texts among some of its lines. The others count together, as "?"."""
    codes, labels = (codes_of(texts) + 1) * lines, texts.dictionary.to_pylist()
    for run in runs:
        uses = np.bincount(codes[run])[1:]
        frequent = np.argsort(-uses, kind="stable")[: min(_MOST_NAMES, np.count_nonzero(uses))]
        counts = Counter({"?": int(uses.sum() - uses[frequent].sum())})
        for code in frequent.tolist():
            if text := labels[code]:
                counts[text if isinstance(text, str) else text.decode(errors="replace")] += int(uses[code])
        yield +counts


class Index:
    """The profiles of files that earlier runs have parsed whole. A file that has changed since has none."""

    def __init__(self, files: Collection[File], root: str, settings: LogSettings, spark: Any) -> None:
        self._files, self._place = files, None
        if files and (folder := settings.index or cache_root()):
            reading = settings.model_dump_json(exclude={"since", "until", "index"})
            name = hashlib.sha256(json.dumps([__version__, root, reading]).encode()).hexdigest()[:24]
            self._place = Location.of(str(folder), spark if settings.index else None) / f"logs-{name}.json"
        self._entries = self._stored()

    def _stored(self) -> dict[str, list[Any]]:
        with suppress(OSError, ValueError):  # without it, the files are parsed again
            return dict(json.loads(self._place.read())) if self._place else {}
        return {}

    def profiles(self) -> dict[str, LogProfile]:
        """Return the profiles that are known, by the file's URI."""
        known = ((file.location.uri, self._entries.get(file.version)) for file in self._files)
        return {uri: _loaded(entry) for uri, entry in known if entry}

    def remember(self, profiles: Mapping[str, LogProfile]) -> None:
        new = {file.version: profiles[file.location.uri] for file in self._files if file.location.uri in profiles}
        if self._place and new.keys() - self._entries.keys():
            with suppress(OSError, InputError):
                entries = self._stored() | new  # another day's run may have added to it meanwhile
                self._place.write(json.dumps(list(entries.items())[-_MOST_FILES:]).encode())


def _loaded(entry: list[Any]) -> LogProfile:
    span, *others, hours = entry
    counts: Iterable[Any] = (Counter(each) if isinstance(each, dict) else each for each in others)
    return LogProfile(window.Span(*span), *counts)._replace(hours=Counter({int(hour): n for hour, n in hours.items()}))
