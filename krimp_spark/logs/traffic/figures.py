"""Counting each metric by day, in the logged views alone and in the repaired ones."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.hashing import combined
from krimp_spark.kernels.randomness import derive, text_hashes
from krimp_spark.logs.repair.records import LOGGED, RECOVERED, Records, Texts, first_views, where
from krimp_spark.logs.repair.volumes import Timeline
from krimp_spark.logs.sessions.building import SessionRules, bounds
from krimp_spark.logs.sessions.channels import CHANNELS
from krimp_spark.settings.schema import Settings

FUNNEL_ARROW = " > "  # between the steps in a funnel's key
_RECOVERED_WEIGHT = 0.2  # a recovered view is far surer than an imputed one
_METRIC_SHIFT, _DAY_SHIFT = 56, 32


class Metric(IntEnum):
    VIEWS, SESSIONS, VISITORS, BOUNCES, PAGE_VIEWS, ENTRIES, CHANNEL, FUNNEL = range(8)

    @property
    def has_key(self) -> bool:
        return self >= Metric.PAGE_VIEWS


class Counting(NamedTuple):
    """How to count."""

    rules: SessionRules
    zone: str
    funnels: tuple[tuple[str, ...], ...]
    days: Ints  # since 1970; each gets the metrics without a key, though they be zero

    @classmethod
    def of(cls, rules: SessionRules, settings: Settings, timeline: Timeline) -> Counting:
        counting, starts = (
            cls(rules, settings.logs.time_zone or "UTC", settings.repair.funnels, np.zeros(0, int)),
            timeline.starts,
        )
        return counting._replace(
            days=np.unique(counting.dates(starts[timeline.is_covered & rules.wanted.holds(starts)]))
        )

    def dates(self, seconds: Ints) -> Ints:
        """Return the local date of each time, in days since 1970. A zone's offset changes only at a quarter hour."""
        if self.zone == "UTC" or not len(seconds):
            return seconds // 86_400
        quarters = pa.array(seconds // 900).dictionary_encode()
        local = pc.local_timestamp(pc.multiply(quarters.dictionary, 900).cast(pa.timestamp("s", self.zone)))
        return (local.cast(pa.int64()).to_numpy() // 86_400)[quarters.indices.to_numpy()]


class Figures(NamedTuple):
    """Each array has an entry for each cell: a metric, a day and a key, packed in one ascending number."""

    cells: Ints
    logged: Floats
    estimates: Floats
    changes: Floats  # how many of the things counted were added, altered or merged away; the error grows with it


def metrics_of(cells: Ints) -> Ints:
    return cells >> _METRIC_SHIFT


def count_figures(views: Records, texts: Texts, counting: Counting) -> Figures:
    """Views count on their own day, and sessions on the day that they start."""
    is_logged = views["origin"] == LOGGED
    repaired, doubts = (np.concatenate(part) for part in zip(*_counted(views, texts, counting), strict=True))
    logged = (
        repaired
        if is_logged.all()
        else np.concatenate([own for own, _ in _counted(where(views, is_logged), texts, counting)])
    )
    empty = _cells(np.arange(Metric.PAGE_VIEWS)[:, None], counting.days).ravel()
    if logged is repaired:
        cells, counts = np.unique(np.append(repaired, empty), return_counts=True)
        found = (counts - np.isin(cells, empty)).astype(float)
        return Figures(cells, found, found, np.zeros(len(cells)))
    cells, places = np.unique(np.concatenate([repaired, logged, empty]), return_inverse=True)
    own, theirs = places[: len(repaired)], places[len(repaired) : len(repaired) + len(logged)]
    estimates, changed, untouched = (
        np.bincount(own, each, len(cells)).astype(float) for each in (None, doubts, doubts == 0)
    )
    logged_counts = np.bincount(theirs, minlength=len(cells)).astype(float)
    return Figures(cells, logged_counts, estimates, changed + np.maximum(logged_counts - untouched, 0))


def figure_rows(figures: Figures, texts: Texts, counting: Counting) -> pa.RecordBatch:
    """Name the cells, and give each a hash by which its parts from all blocks can meet."""
    metrics, days, codes = metrics_of(figures.cells), figures.cells >> _DAY_SHIFT & 0xFFFFFF, figures.cells & 0xFFFFFFFF
    others = pa.array([*CHANNELS, *map(FUNNEL_ARROW.join, counting.funnels)])
    names, n_pages = pa.concat_arrays([texts.by_name["page"], others]), len(texts.by_name["page"])
    codes = codes + np.select([metrics == Metric.CHANNEL, metrics == Metric.FUNNEL], [n_pages, n_pages + len(CHANNELS)])
    has_key = metrics >= Metric.PAGE_VIEWS
    hashes = derive(combined(text_hashes(names)[codes] * has_key, (figures.cells >> _DAY_SHIFT).view(np.uint64)), 0)
    columns = {"hash": hashes.view(np.int64), "date": days.astype(np.int32), "metric": metrics.astype(np.int8)}
    keys = pa.DictionaryArray.from_arrays(codes.astype(np.int32), names, mask=~has_key, safe=False)
    return pa.record_batch(columns | {"key": keys} | dict(zip(Figures._fields[1:], figures[1:], strict=True)))


def _cells(metric: Metric | Ints, days: Ints, keys: Ints | int = 0) -> Ints:
    return np.int64(metric) << _METRIC_SHIFT | days.astype(np.int64) << _DAY_SHIFT | keys


def _counted(views: Records, texts: Texts, counting: Counting) -> Iterator[tuple[Ints, Floats]]:
    """Yield the cell of each thing that is counted, and how far from logged it is, from 0 to 1."""
    is_first, days = first_views(views, counting.rules), counting.dates(np.array(views["time"]))
    doubts = np.select([views["origin"] == LOGGED, views["origin"] == RECOVERED], [0, _RECOVERED_WEIGHT], 1.0)
    _, first_codes, of_code = np.unique(texts.page_hashes, return_index=True, return_inverse=True)
    pages, is_wanted = first_codes[of_code][views["path"]], counting.rules.wanted.holds(views["time"])
    yield _cells(Metric.VIEWS, days)[is_wanted], doubts[is_wanted]
    yield _cells(Metric.PAGE_VIEWS, days, pages)[is_wanted], doubts[is_wanted]

    firsts, lasts = bounds(is_first)
    days, is_wanted, doubts = (
        days[firsts],
        is_wanted[firsts],
        np.maximum.reduceat(doubts, firsts) if len(firsts) else doubts,
    )
    channels = np.append(pc.index_in(texts.by_name["channel"], pa.array(CHANNELS)).fill_null(-1), -1)[
        views["channel"][firsts]
    ]
    visits = combined(views["visitor"][firsts].view(np.uint64), days.astype(np.uint64))
    surest_first = np.flatnonzero(is_wanted)[np.argsort(doubts[is_wanted], kind="stable")]
    is_days_first = np.isin(np.arange(len(firsts)), surest_first[np.unique(visits[surest_first], return_index=True)[1]])
    counted: list[tuple[Ints, Flags | bool]] = [
        (_cells(Metric.SESSIONS, days), True),
        (_cells(Metric.VISITORS, days), is_days_first),
        (_cells(Metric.BOUNCES, days), firsts == lasts),
        (_cells(Metric.ENTRIES, days, pages[firsts]), True),
        (_cells(Metric.CHANNEL, days, np.maximum(channels, 0).astype(np.int64)), channels >= 0),
    ]
    for number, funnel in enumerate(counting.funnels):
        counted.append((_cells(Metric.FUNNEL, days, number), _follow(funnel, views, texts, firsts) <= lasts))
    for cells, applies in counted:
        yield cells[is_wanted & applies], doubts[is_wanted & applies]


def _follow(funnel: tuple[str, ...], views: Records, texts: Texts, firsts: Ints) -> Ints:
    """Return where each session's visitor has taken all steps in order, with any views between them."""
    reached = firsts - 1
    for glob in funnel:
        is_step = globs.matches(texts.by_name["page"], [glob]) | globs.matches(texts.by_name["path"], [glob])
        steps = np.append(np.flatnonzero(is_step[views["path"]]), len(views))
        reached = steps[np.minimum(np.searchsorted(steps, reached, "right"), len(steps) - 1)]
    return reached
