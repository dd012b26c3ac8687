"""The section that shows whether a log is whole: its sessions and views over time, with each loss marked."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.logs.repair.finding import LEAST_VIEWS, Findings
from krimp_spark.logs.repair.volumes import Series, Timeline
from krimp_spark.logs.window import DAY, HOUR, Span
from krimp_spark.report.content import Mark, Section, Topic, lines
from krimp_spark.report.findings import what_was_lost
from krimp_spark.settings.logs import Gap

_PERIODS = {1: "per hour", 3: "per 3 hours", 6: "per 6 hours", 24: "per day", 168: "per week"}  # by their hours
_MOST_POINTS, _MOST_TICKS = 200, 8
_SERIES = {"sessions": Series.SESSIONS, "views": Series.VIEWS}


class Repaired(NamedTuple):
    """The repaired traffic. Hours and days are counted from 1970."""

    sessions: Mapping[int, int]  # by hour
    added_views: Mapping[int, int]  # by hour
    margins: Mapping[str, Mapping[int, tuple[int, int]]]  # by metric and local day: the 95% margins below and above


class _Axis(NamedTuple):
    """The hours that the log covers, grouped into the points of a chart."""

    hours: Ints  # since 1970
    local_hours: Ints  # the same on the local clock
    past_the_hour: int  # seconds; in a zone such as India's, those hours start at half past
    period: int  # the hours in a point

    @classmethod
    def of(cls, hours: Ints, zone: str) -> _Axis:
        local = pd.to_datetime(hours * HOUR, unit="s", utc=True).tz_convert(zone).tz_localize(None)
        period = next((period for period in _PERIODS if len(hours) <= _MOST_POINTS * period), max(_PERIODS))
        local_hours, seconds = np.divmod(local.as_unit("s").asi8, HOUR)
        return cls(hours, local_hours, int(seconds[0]), period)

    def points(self) -> Ints:
        """Return the point to which each hour belongs. In an hourly chart, an hour that the clock repeats has two."""
        periods = self.hours if self.period == 1 else self.local_hours // self.period
        return np.unique(periods, return_inverse=True)[1]

    def sums(self, by_hour: Floats) -> Floats:
        return np.bincount(self.points(), by_hour)

    def starts(self) -> list[datetime]:
        """Return what the local clock shows at the start of each point."""
        first_hours = self.local_hours[np.unique(self.points(), return_index=True)[1]]
        periods = (first_hours // self.period).tolist()
        return [datetime.fromtimestamp(number * self.period * HOUR + self.past_the_hour, UTC) for number in periods]

    def ticks(self) -> dict[int, str]:
        """Name some of the points at which a day starts or, in a short log, some hours."""
        starts = self.starts()
        names = {at: f"{time.day} {time:%b}" for at, time in enumerate(starts) if not time.hour}
        if len(names) < 2:
            step = next(step for step in (1, 3, 6, 12, 24) if len(starts) <= _MOST_TICKS * step or step == 24)
            names = {at: names.get(at, f"{time:%H:%M}") for at, time in enumerate(starts) if not time.hour % step}
        return dict(list(names.items())[:: -(-len(names) // _MOST_TICKS)])

    def share_before(self, seconds: float) -> float:
        """Return how far across the chart a time lies."""
        n_empty = self.local_hours[0] % self.period  # the hours of the first point before the log starts
        n_hours = np.interp(seconds / HOUR, np.append(self.hours, self.hours[-1] + 1), np.arange(len(self.hours) + 1))
        return min(float((n_empty + n_hours) / (self.period * len(self.starts()))), 1.0)


def timeline_section(
    timeline: Timeline, wanted: Span, zone: str, gaps: Sequence[Gap], found: Findings, repaired: Repaired | None = None
) -> Section:
    is_shown = timeline.is_covered & wanted.holds(timeline.starts)
    hours, hour_of_slot = np.unique(timeline.starts[is_shown] // HOUR, return_inverse=True)
    section = Section(
        topic=Topic.TIMELINE,
        title="Is my log whole?",
    )
    if len(hours) < 2:
        section.paragraphs.append("It is too short to show over time.")
        return section
    axis = _Axis.of(hours, zone)
    logged = {name: np.bincount(hour_of_slot, timeline.counts(series)[is_shown]) for name, series in _SERIES.items()}
    marks = [
        Mark(
            start=axis.share_before(gap.seconds[0]),
            end=axis.share_before(gap.seconds[1]),
            label=f"{'lost' if gap in gaps else 'seems to have lost'} {what_was_lost(gap)}",
            is_declared=gap in gaps,
        )
        for gap in (*gaps, *(each.gap for each in found.losses))
        if gap.seconds[0] < (hours[-1] + 1) * HOUR and gap.seconds[1] > hours[0] * HOUR
    ]
    section.paragraphs.append(_legend(marks, zone, bool(repaired)) + _short_ends(axis))
    labels = [f"{time.day} {time:%b %Y}" + f" {time:%H:%M}" * (axis.period < 24) for time in axis.starts()]
    for name in _SERIES:
        series, band = {"logged": axis.sums(logged[name])}, None
        if repaired:
            series["repaired"], band = _with_band(axis, name, logged["views"], repaired)
        unit = _PERIODS[axis.period]
        section.charts.append(
            lines(name.capitalize(), unit, labels, series, band=band, marks=marks, ticks=axis.ticks())
        )
    return section


def void_notes(timeline: Timeline) -> Iterator[str]:
    """Name each long stretch of empty days that the timeline leaves out, unless only a few lines lie beyond it."""
    so_far = np.cumsum(timeline.counts(Series.VIEWS).reshape(len(timeline.days), DAY // timeline.width).sum(axis=1))
    for at in np.flatnonzero(np.diff(timeline.days) > 1):
        if min(so_far[at], so_far[-1] - so_far[at]) >= LEAST_VIEWS:
            first, last = (np.datetime64(int(day), "D") for day in (timeline.days[at] + 1, timeline.days[at + 1] - 1))
            yield f"The log has no view from {first} to {last}. That is too long to repair, so those days are left out."


def _with_band(
    axis: _Axis, name: str, logged_views: Floats, repaired: Repaired
) -> tuple[Floats, tuple[list[float], list[float]]]:
    """Return the repaired counts of each point, and the lower and upper ends of their intervals.

    Intervals are known by day. A part of a day gets the square root of its share of the day's added views, because
    the error of a count grows with its square root.
    """
    by_hour = repaired.sessions, repaired.added_views
    sessions, added = (np.array([own.get(hour, 0) for hour in axis.hours]) for own in by_hour)
    counts = axis.sums(sessions if name == "sessions" else logged_views + added)
    days, day_of_hour = np.unique(axis.local_hours // 24, return_inverse=True)
    weights = np.where(np.bincount(day_of_hour, added)[day_of_hour] > 0, added, 1)
    shares = weights / np.bincount(day_of_hour, weights)[day_of_hour]
    margins = np.array([repaired.margins[name].get(day, (0, 0)) for day in days])[day_of_hour].T
    down, up = (axis.sums(own * shares) / np.sqrt(np.clip(axis.sums(shares), 1e-9, 1)) for own in margins)
    return counts, (np.rint(np.maximum(counts - down, 0)).tolist(), np.rint(counts + up).tolist())


def _short_ends(axis: _Axis) -> str:
    """Explain the dip where the log starts or ends within a point, which would otherwise look like a loss."""
    n_hours = np.bincount(axis.points())
    ends = [name for name, at in (("first", 0), ("last", -1)) if n_hours[at] < axis.period]
    return f" The log covers only a part of the {' and the '.join(ends)} point." if ends else ""


def _legend(marks: Sequence[Mark], zone: str, is_repaired: bool) -> str:
    kinds = {mark.is_declared for mark in marks}
    known = f"Known losses are shaded in amber{', and were repaired' * is_repaired}. " * (True in kinds)
    suspected = "The stretches in red seem to have lost lines that nobody has declared. " * (False in kinds)
    return f"{known + suspected or 'No loss is known or suspected in these hours. '}Times are in {zone}."
