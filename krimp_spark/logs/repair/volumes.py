"""How much traffic a log has in each slot of time: in all, by section and by server. Losses show as holes in these."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.dictionaries import codes_of, counted, distinct, most_frequent, per_line, with_labels
from krimp_spark.logs.sessions.building import bounds, seconds_of
from krimp_spark.logs.window import DAY, Span

# A host; a first folder, or a page beside those folders; a second folder.
_SECTIONS = r"^(?P<section>[^/]+/)", r"^(?P<section>[^/]*/[^/]*/?)", r"^(?P<section>[^/]*/[^/]*/[^/]*/)"
_UNCOUNTED_SHARE = 0.004
_LONGEST_VOID = 14  # days without a view that still count as part of the log
_KEYS = ["series", "name", "slot"]


class Series(IntEnum):
    VIEWS, SESSIONS, SECTION, SERVER, DECLARED = range(5)  # the last is named by its place among the gaps' paths


class Volumes(NamedTuple):
    """Those of two parts merge into the whole's."""

    counts: pa.Table  # series, name, slot, n; rows with the same first three add up
    pages: Counter[str]
    n_long_sessions: int = 0  # with three views or more
    n_on_one_server: int = 0  # of those

    @classmethod
    def none(cls) -> Volumes:
        return cls(
            _counted(Series.VIEWS, pa.array([], pa.string()).dictionary_encode(), np.zeros(0, np.int64)), Counter()
        )

    @classmethod
    def of(cls, views: pa.RecordBatch, width: int, declared: Sequence[Sequence[str]]) -> Volumes:
        """Count whole sessions' views, in slots of `width` seconds."""
        if not len(views):
            return cls.none()
        slots, (firsts, lasts) = seconds_of(views) // width, bounds(views["is_first"])
        unnamed, servers = (
            pa.DictionaryArray.from_arrays(np.zeros(len(views), np.int32), [""]),
            distinct(views["server"]),
        )
        parts = [_counted(Series.VIEWS, unnamed, slots), _counted(Series.SESSIONS, unnamed.take(firsts), slots[firsts])]
        parts += [_counted(Series.SECTION, own, slots) for own in _sections(views["page"])]
        parts.append(_counted(Series.SERVER, servers, slots))
        for number, paths in enumerate(declared):
            hits = (
                per_line(views[name], globs.matches(views[name].dictionary, paths), False) for name in ("page", "path")
            )
            own = np.logical_or(*hits)
            parts.append(
                _counted(Series.DECLARED, with_labels(unnamed.filter(own), pa.array([str(number)])), slots[own])
            )
        is_long, codes = lasts - firsts >= 2, codes_of(servers)
        is_on_one = np.minimum.reduceat(codes, firsts) == np.maximum.reduceat(codes, firsts)
        return cls(
            pa.concat_tables(parts), counted(views["page"]), int(is_long.sum()), int(np.sum(is_long & is_on_one))
        )

    def merge(self, other: Volumes) -> Volumes:
        counts = pa.concat_tables([self.counts, other.counts])
        # The first chunk holds the latest sums. Waiting until the rest is as long keeps the time linear.
        if len(counts) > 2 * len(counts["n"].chunk(0)):
            sums = counts.group_by(_KEYS, use_threads=False).aggregate([("n", "sum")])
            counts = sums.select([*_KEYS, "n_sum"]).rename_columns([*_KEYS, "n"]).combine_chunks()
        return Volumes(
            counts,
            most_frequent(self.pages + other.pages, ""),
            self.n_long_sessions + other.n_long_sessions,
            self.n_on_one_server + other.n_on_one_server,
        )


def slot_width(span: Span) -> int:
    """Slots are five minutes long, or for logs of over a hundred days up to twenty."""
    return 300 * int(np.clip(np.ceil((span.end - span.start) / (100 * DAY)), 1, 4))


class Timeline(NamedTuple):
    """The volumes as arrays over whole days of UTC. Long runs of days without a view are left out."""

    volumes: Volumes
    days: Ints
    width: int
    is_covered: Flags  # [slot]: whether the log should have lines from then

    @classmethod
    def of(cls, volumes: Volumes, width: int, covered: Span) -> Timeline:
        seen = np.unique(volumes.counts["slot"].to_numpy() * width // DAY)
        ends = np.append(seen, min(covered.end // DAY, seen[-1] + _LONGEST_VOID)).astype(int) if len(seen) else seen
        spans = [np.arange(one, other + 1) for one, other in pairwise(ends) if other - one <= _LONGEST_VOID]
        days = np.unique(np.concatenate([seen, *spans]))
        starts = cls(volumes, days, width, np.zeros(0, bool)).starts
        return cls(volumes, days, width, (starts + width > covered.start) & (starts < covered.end))

    @property
    def starts(self) -> Ints:
        return np.add.outer(self.days * DAY, np.arange(0, DAY, self.width)).ravel()

    def during(self, start: float, end: float) -> Flags:
        """Return which slots lie mostly within a span."""
        middles = self.starts + self.width / 2
        return (middles >= start) & (middles < end)

    def named(self, series: Series) -> dict[str, Floats]:
        own = self.volumes.counts.filter(pc.field("series") == int(series))
        names, seconds = own["name"].combine_chunks().dictionary_encode(), own["slot"].to_numpy() * self.width
        counts = np.zeros((len(names.dictionary), len(self.is_covered)))
        slots = (np.searchsorted(self.days, seconds // DAY) * DAY + seconds % DAY) // self.width
        np.add.at(counts, (codes_of(names), slots), own["n"].to_numpy())
        return dict(sorted(zip(names.dictionary.to_pylist(), counts, strict=True)))

    def counts(self, series: Series, name: str = "") -> Floats:
        return self.named(series).get(name, np.zeros(len(self.is_covered)))


def _counted(series: Series, names: pa.Array, slots: Ints) -> pa.Table:
    """Count the views of each name that has a fair share of them. The names' dictionary must be distinct."""
    codes = codes_of(names).astype(np.int64)
    is_frequent = np.bincount(codes + 1) >= _UNCOUNTED_SHARE * len(codes)
    is_counted = (codes >= 0) & is_frequent[codes + 1]
    cells, counts = np.unique((codes << 32 | slots)[is_counted], return_counts=True)
    kinds = np.full(len(cells), series, np.int8)
    return pa.table([kinds, names.dictionary.take(cells >> 32), cells & 0xFFFFFFFF, counts], [*_KEYS, "n"])


def _sections(pages: pa.Array) -> Iterator[pa.Array]:
    for depth, pattern in enumerate(_SECTIONS):
        names = pc.struct_field(pc.extract_regex(pages.dictionary, pattern), 0)
        if depth == 1:  # a host's root page would go by the host's own name
            names = pc.if_else(pc.match_substring_regex(names, "^[^/]+/$"), None, names)
        yield distinct(with_labels(pages, names))
