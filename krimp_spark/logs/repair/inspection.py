"""Counting a log's traffic over time and looking for losses in it, as both `sessionise` and `repair` do."""

import time
from functools import partial

import numpy as np
import pyarrow as pa

from krimp_spark.logs import window
from krimp_spark.logs.pipeline import Sessionised
from krimp_spark.logs.repair.finding import Findings, find_losses
from krimp_spark.logs.repair.losses import sections_of
from krimp_spark.logs.repair.volumes import Timeline, Volumes, slot_width
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.window import DAY
from krimp_spark.settings.logs import Gap


def volume_counter(logs: Sessionised, gaps: tuple[Gap, ...] = ()) -> partial[Volumes]:
    """Return a function from whole sessions' views to the volumes of people's."""
    return partial(_volumes, slot_width(covered_span(logs, ())), sections_of(gaps))


def timeline_of(logs: Sessionised, volumes: Volumes, gaps: tuple[Gap, ...] = ()) -> Timeline:
    return Timeline.of(volumes, slot_width(covered_span(logs, ())), covered_span(logs, gaps))


def findings_in(logs: Sessionised, timeline: Timeline, gaps: tuple[Gap, ...]) -> Findings:
    """Return the undeclared losses that meet the window."""
    found = find_losses(timeline, gaps)
    return found._replace(
        losses=[each for each in found.losses if logs.rules.wanted.meets(window.Span(*each.gap.seconds).widened(-1))]
    )


def _volumes(width: int, sections: list[tuple[str, ...]], views: pa.RecordBatch) -> Volumes:
    return Volumes.of(views.filter(np.isin(views["reason"], (Reason.NONE, Reason.OUTSIDE))), width, sections)


def covered_span(logs: Sessionised, gaps: tuple[Gap, ...]) -> window.Span:
    """Return when the log should have lines: to the window's end, and through a gap that its last line runs into."""
    logged, settings = logs.parsed.whole.span, logs.parsed.logs.settings
    needed, until = logs.parsed.logs.needed, min(window.wanted(settings).end, time.time()) if settings.until else 0
    ends = [
        gap.seconds[1]
        for gap in gaps
        if gap.start and gap.whole_site and gap.share == 1 and gap.seconds[0] < logged.end + logs.rules.idle
    ]
    return window.Span(
        max(logged.start, needed.start),
        min(max(logged.end + 1, until, *(min(end, logged.end + 7 * DAY) for end in ends)), needed.end),
    )
