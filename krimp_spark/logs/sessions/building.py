"""Page views, sorted by visitor and time, to one row a session."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Ints, starts_of
from krimp_spark.logs import window
from krimp_spark.logs.sessions.agents import SEPARATOR
from krimp_spark.logs.sessions.gaps import censored, unknown_pages
from krimp_spark.logs.sessions.views import ASSET, OUTSIDE, ROBOT, ROBOTS_TXT, ROBOTS_VIEW
from krimp_spark.settings.schema import Gap, LogSettings

# At one instant, a view that came from outside goes first; the rest is only there to be repeatable.
ORDER = "visitor", "time", "is_internal", "page", "referrer", "traits", "kind"
TOO_FAST = "robot by its rate"
_TIME = pa.timestamp("us", "UTC")
_RATE_MINUTES = 5
_CLUE_SECONDS = 60  # how long before and after a session a request for an asset or robots.txt is part of it


class SessionRules(NamedTuple):
    idle: int  # seconds
    longest: int  # seconds
    most_views: int  # within _RATE_MINUTES
    gaps: tuple[Gap, ...]
    logged: window.Span  # the times of the first and the last line
    wanted: window.Span

    @classmethod
    def of(cls, settings: LogSettings, gaps: tuple[Gap, ...], logged: window.Span) -> "SessionRules":
        idle, longest = 60 * settings.idle_minutes, 3600 * settings.max_session_hours
        return cls(idle, longest, _RATE_MINUTES * settings.max_views_per_minute, gaps, logged, window.wanted(settings))


def sessions_of(batches: Iterable[pa.RecordBatch], rules: SessionRules) -> Iterator[pa.RecordBatch]:
    """Turn batches that each have all rows of their visitors, in ORDER, into batches of sessions.

    A session that is to be left out has a `filter_reason`, and the others have null there.
    """
    return (_summarised(rows, rules) for rows in batches if pc.min(rows["kind"]).as_py() <= ROBOTS_VIEW)


def with_own_keys(rows: pa.RecordBatch, idle: int) -> pa.RecordBatch:
    """Views by address and time, given their own keys as visitors.

    A first view has no cookie yet, so one without a key takes the next that its address shows within the idle time.
    """
    visitors, keys, times = rows["visitor"].to_numpy(), rows["own_key"].to_numpy(), _seconds(rows)
    keyed = np.minimum.accumulate(np.where(keys != 0, np.arange(len(rows)), len(rows) - 1)[::-1])[::-1]
    takes = (keys[keyed] != 0) & (visitors[keyed] == visitors) & (times[keyed] - times <= idle)
    return rows.drop_columns("own_key").set_column(0, "visitor", pa.array(np.where(takes, keys[keyed], visitors)))


def _seconds(views: pa.RecordBatch) -> Ints:
    return views["time"].to_numpy() // 1000


def _starts_activity(views: pa.RecordBatch, idle: int) -> Flags:
    visitors = views["visitor"].to_numpy()
    return np.append(True, (visitors[1:] != visitors[:-1]) | (np.diff(_seconds(views)) > idle))


def _starts_session(views: pa.RecordBatch, rules: SessionRules) -> tuple[Flags, Flags]:
    """Activity that outlasts the longest session is cut at multiples of that length since 1970 UTC.

    Also gives which views belong to such activity.
    """
    times, starts = _seconds(views), _starts_activity(views, rules.idle)
    firsts, lasts = _bounds(starts)
    too_long = np.repeat(times[lasts] - times[firsts] > rules.longest, lasts - firsts + 1)
    return starts | (too_long & np.append(False, np.diff(times // rules.longest) > 0)), too_long


def _bounds(starts: Flags) -> tuple[Ints, Ints]:
    firsts = np.flatnonzero(starts)
    return firsts, np.append(firsts[1:], len(starts)) - 1


def _summarised(rows: pa.RecordBatch, rules: SessionRules) -> pa.RecordBatch:
    is_view = rows["kind"].to_numpy() <= ROBOTS_VIEW
    views = rows if is_view.all() else rows.filter(is_view)
    starts, too_long = _starts_session(views, rules)
    (firsts, lasts), sessions, times = _bounds(starts), np.cumsum(starts) - 1, _seconds(views)
    pages, dwell = _pages_and_dwell(views["page"], times, sessions, lasts)
    reasons_to_filter = {
        OUTSIDE: ~rules.wanted.holds(times[firsts]),
        ROBOT: views["kind"].to_numpy()[firsts] == ROBOTS_VIEW,
        TOO_FAST: _is_too_fast(times, sessions, rules.most_views),
    }
    first_with_agent = np.minimum.reduceat(
        np.where(views["traits"].is_valid(), np.arange(len(views)), lasts[sessions]), firsts
    )
    traits = pc.split_pattern(views["traits"].take(first_with_agent), SEPARATOR)
    return pa.record_batch(
        {
            "start": pa.array(times[firsts] * 10**6, _TIME),
            "end": pa.array(times[lasts] * 10**6, _TIME),
            "page_views": lasts - firsts + 1,
            "entry_page": views["page"].take(firsts),
            "exit_page": views["page"].take(lasts),
            "pages": pages,
            "pages_unknown": unknown_pages(times[firsts], times[lasts], rules.gaps),
            "dwell": dwell,
            **{name: pc.list_element(traits, at) for at, name in enumerate(("device", "browser", "os"))},
            "referrer": views["referrer"].take(firsts),
            "censored": censored(times[firsts], times[lasts], rules.gaps, rules.logged, rules.idle),
            "filter_reason": pa.array([*reasons_to_filter, None]).take(
                np.select(list(reasons_to_filter.values()), range(len(reasons_to_filter)), len(reasons_to_filter))
            ),
            "was_cut": too_long[firsts],
            **_clues(rows, *(np.flatnonzero(is_view)[own] for own in (firsts, lasts))),
        }
    )


def _is_too_fast(times: Ints, sessions: Ints, most_views: int) -> Flags:
    earlier, later = slice(max(len(times) - most_views, 0)), slice(most_views, None)
    is_rush = (sessions[earlier] == sessions[later]) & (times[later] - times[earlier] < 60 * _RATE_MINUTES)
    return np.bincount(sessions[later][is_rush], minlength=sessions[-1] + 1) > 0


def _clues(rows: pa.RecordBatch, firsts: Ints, lasts: Ints) -> dict[str, Ints]:
    """How many assets, and how many robots.txt, were asked for along with each session."""
    kinds, visitors = rows["kind"].to_numpy(), rows["visitor"].to_numpy()
    clock = np.cumsum(np.append(0, visitors[1:] != visitors[:-1]) << 34) + _seconds(rows)  # ascends through all rows
    if kinds.max() > ROBOTS_VIEW:
        firsts = np.searchsorted(clock, clock[firsts] - _CLUE_SECONDS)
        lasts = np.searchsorted(clock, clock[lasts] + _CLUE_SECONDS, "right") - 1
    totals = {"assets": starts_of(kinds == ASSET), "robots_txt": starts_of(kinds == ROBOTS_TXT)}
    return {name: own[lasts + 1] - own[firsts] for name, own in totals.items()}


def _pages_and_dwell(viewed: pa.Array, times: Ints, sessions: Ints, lasts: Ints) -> tuple[pa.Array, pa.Array]:
    """Each session's pages in sorted order, and the seconds from their views to the next view, summed.

    Nothing follows the last view, so the exit page's total is unknown.
    """
    names = pc.unique(viewed).sort()
    visits, visit_of_view = np.unique(
        sessions * len(names) + pc.index_in(viewed, names).to_numpy(), return_inverse=True
    )
    seconds = np.bincount(visit_of_view, np.diff(times, append=times[-1]))
    is_exit = np.zeros(len(visits), bool)
    is_exit[visit_of_view[lasts]] = True
    starts, pages = starts_of(np.bincount(visits // len(names))), names.take(visits % len(names))
    dwell = pa.MapArray.from_arrays(starts, pages, pa.array(seconds, mask=is_exit))
    return pa.ListArray.from_arrays(starts, pages), dwell
