"""Cutting visitors' views into sessions, and deriving one row a session from its views."""

import hashlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Ints, starts_of
from krimp_spark.kernels.dictionaries import codes_of
from krimp_spark.logs import window
from krimp_spark.logs.sessions.agents import SEPARATOR
from krimp_spark.logs.sessions.channels import CAMPAIGN_COLUMNS
from krimp_spark.logs.sessions.gaps import censored, lines_served, unknown_pages
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import LAST_VIEW_KIND, ROBOTS_VIEW
from krimp_spark.settings.logs import Gap, LogSettings

TIME = pa.timestamp("us", "UTC")
ORIGINS, SESSION_ORIGINS = ("logged", "recovered", "imputed"), ("logged", "repaired", "imputed")
TRAITS = "device", "browser", "os"
_RATE_MINUTES = 5


class SessionRules(NamedTuple):
    idle: int  # seconds
    longest: int  # seconds
    most_views: int  # within _RATE_MINUTES
    gaps: tuple[Gap, ...]
    logged: window.Span  # the times of the first and the last line
    wanted: window.Span
    visitor_key: bytes = b""  # the secret for `visitor_id`, if that is wanted

    @classmethod
    def of(cls, settings: LogSettings, gaps: tuple[Gap, ...], logged: window.Span, key: bytes) -> SessionRules:
        idle, longest = 60 * settings.idle_minutes, 3600 * settings.max_session_hours
        most_views = _RATE_MINUTES * settings.max_views_per_minute
        return cls(idle, longest, most_views, gaps, logged, window.wanted(settings), key)


def with_sessions(rows: pa.RecordBatch, rules: SessionRules) -> pa.RecordBatch:
    """Mark the sessions in rows that are in the order of visitor and time.

    The new column `in_session` flags the views, `is_first` the first of each session, and `was_cut` those of activity
    that outlasted the longest session. The views of a robot's session get that as their `reason`.
    """
    kinds, reasons = rows["kind"].to_numpy(), np.array(rows["reason"])
    in_session = (kinds <= LAST_VIEW_KIND) & (reasons == 0)
    visitors, times = rows["visitor"].to_numpy()[in_session], seconds_of(rows)[in_session]
    is_first, was_cut = np.zeros((2, len(rows)), bool)
    if len(times):
        is_first[in_session], was_cut[in_session] = session_starts(visitors, times, rules)
        sessions = np.cumsum(is_first[in_session]) - 1
        is_robots, is_too_fast = kinds[is_first] == ROBOTS_VIEW, _is_too_fast(times, sessions, rules)
        reasons[in_session] = np.select([is_robots, is_too_fast], [Reason.ROBOT, Reason.TOO_FAST])[sessions]
    flags = {"in_session": in_session, "is_first": is_first, "was_cut": was_cut, "reason": reasons}
    return pa.record_batch(dict(zip(rows.schema.names, rows.columns, strict=True)) | flags)


def session_starts(visitors: Ints, times: Ints, rules: SessionRules) -> tuple[Flags, Flags]:
    """Return which views start a session, and which belong to activity that outlasts the longest session.

    Such activity is cut at multiples of that length since 1970 UTC. `times` are in seconds.
    """
    starts = np.append(True, (visitors[1:] != visitors[:-1]) | (np.diff(times) > rules.idle))[: len(times)]
    firsts, lasts = bounds(starts)
    too_long = np.repeat(times[lasts] - times[firsts] > rules.longest, lasts - firsts + 1)
    return starts | (too_long & (np.diff(times // rules.longest, prepend=0) > 0)), too_long


def bounds(is_first: Flags | pa.Array) -> tuple[Ints, Ints]:
    """Return the place of each session's first view, and of its last."""
    firsts = np.flatnonzero(is_first)
    return firsts, np.append(firsts, len(is_first))[1:] - 1


def seconds_of(rows: pa.RecordBatch) -> Ints:
    return rows["time"].to_numpy() // 1000


def origins_of(views: pa.RecordBatch) -> Ints:
    """Return each view's place in ORIGINS. Its code would not do, since a shuffle reorders dictionaries."""
    return pc.index_in(views["origin"], pa.array(ORIGINS)).to_numpy()


def summarised(views: pa.RecordBatch, rules: SessionRules) -> pa.RecordBatch:
    """Return a row for each session. Its views must be adjacent and in order, and the pages' dictionary distinct."""
    (firsts, lasts), times = bounds(views["is_first"]), seconds_of(views)
    sessions = np.repeat(np.arange(len(firsts)), lasts - firsts + 1)
    pages, dwell = pages_and_dwell(views["page"], times, sessions, lasts)
    with_agent = np.where(views["traits"].is_valid(), np.arange(len(views)), lasts[sessions])
    columns = {
        "start": pa.array(times[firsts] * 10**6, TIME),
        "end": pa.array(times[lasts] * 10**6, TIME),
        "page_views": lasts - firsts + 1,
        "entry_page": views["page"].take(firsts),
        "exit_page": views["page"].take(lasts),
        "pages": pages,
        "pages_unknown": unknown_pages(times[firsts], times[lasts], rules.gaps),
        "dwell": dwell,
        **_split(views["traits"].take(np.minimum.reduceat(with_agent, firsts)), TRAITS),
        "referrer": views["referrer"].take(firsts),
        "censored": censored(times[firsts], times[lasts], rules.gaps, rules.logged, rules.idle),
        **{name: views[name].take(firsts) for name in ("channel", "reason", "was_cut")},
    }
    if "origin" in views.schema.names:
        lowest, highest = (own.reduceat(origins_of(views), firsts) for own in (np.minimum, np.maximum))
        columns["origin"] = pa.array(SESSION_ORIGINS).take(np.where(lowest == highest, lowest, 1))
    if "campaign" in views.schema.names:
        columns |= _split(views["campaign"].take(firsts), CAMPAIGN_COLUMNS)
    if rules.visitor_key:
        columns["visitor_id"] = _keyed_ids(views["visitor"].to_numpy()[firsts], rules.visitor_key)
    return pa.record_batch(columns)


def pages_and_dwell(viewed: pa.Array, times: Ints, sessions: Ints, lasts: Ints) -> tuple[pa.Array, pa.Array]:
    """Return each session's pages in sorted order, and the seconds from their views to the next view, summed.

    Nothing follows the last view, so the exit page's total is unknown.
    """
    order = pc.sort_indices(viewed.dictionary).to_numpy()
    names, ranks = viewed.dictionary.take(order), np.argsort(order)[codes_of(viewed)]
    visits, visit_of_view = np.unique(sessions * len(names) + ranks, return_inverse=True)
    seconds = np.bincount(visit_of_view, np.diff(times, append=times[-1:])).astype(float)
    is_exit = np.zeros(len(visits), bool)
    is_exit[visit_of_view[lasts]] = True
    starts, pages = starts_of(np.bincount(visits // max(len(names), 1))), names.take(visits % max(len(names), 1))
    dwell = pa.MapArray.from_arrays(starts, pages, pa.array(seconds, mask=is_exit))
    return pa.ListArray.from_arrays(starts, pages), dwell


def _is_too_fast(times: Ints, sessions: Ints, rules: SessionRules) -> Flags:
    """A robot is no slower for having lost some of its lines, so each view counts for all that it stands for."""
    clock, served = times + (sessions << 36), np.append(0, np.cumsum(lines_served(times, rules.gaps)))
    n_recent = served[1:] - served[np.searchsorted(clock, clock - 60 * _RATE_MINUTES, "right")]
    return np.bincount(sessions, n_recent > rules.most_views) > 0


def _split(joined: pa.Array, names: tuple[str, ...]) -> dict[str, pa.Array]:
    parts = pc.split_pattern(joined.dictionary, SEPARATOR)
    return {name: pc.list_element(parts, at).take(joined.indices) for at, name in enumerate(names)}


def _keyed_ids(visitors: Ints, secret: bytes) -> pa.Array:
    key = hashlib.blake2b(secret).digest()
    digests = (hashlib.blake2b(visitor.tobytes(), key=key, digest_size=12) for visitor in visitors.astype("<i8"))
    return pa.array([digest.hexdigest() for digest in digests], pa.string())
