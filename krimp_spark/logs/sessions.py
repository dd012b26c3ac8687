"""Page views, sorted by visitor and time, to one row a session."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.arrays import Flags, Ints, starts_of
from krimp_spark.logs.gaps import censored, unknown_pages
from krimp_spark.settings import Gap


class SessionRules(NamedTuple):
    idle: int  # seconds
    longest: int  # seconds
    gaps: tuple[Gap, ...]
    logged: tuple[float, float]  # the times of the first and the last line


def sessions_of(batches: Iterable[pa.RecordBatch], rules: SessionRules) -> Iterator[pa.RecordBatch]:
    """A session may straddle batches, so each batch's last stretch of activity waits for the next."""
    waiting: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        with_previous = pa.concat_batches([waiting[-1][-1:] if waiting else batch[:1], batch])
        breaks = np.flatnonzero(_starts_activity(with_previous, rules.idle)[1:])
        if len(breaks):
            yield _summarise(pa.concat_batches([*waiting, batch[: breaks[-1]]]), rules)
            waiting, batch = [], batch[breaks[-1] :]
        waiting.append(batch)
    if waiting:
        yield _summarise(pa.concat_batches(waiting), rules)


def _starts_activity(views: pa.RecordBatch, idle: int) -> Flags:
    visitors, times = views["visitor"].to_numpy(), views["time"].to_numpy()
    return np.append(True, (visitors[1:] != visitors[:-1]) | (np.diff(times) > idle))


def _starts_session(views: pa.RecordBatch, rules: SessionRules) -> Flags:
    """Activity that outlasts the longest session is cut at multiples of that length since 1970 UTC."""
    times, starts = views["time"].to_numpy(), _starts_activity(views, rules.idle)
    firsts, lasts = _bounds(starts)
    too_long = np.repeat(times[lasts] - times[firsts] > rules.longest, lasts - firsts + 1)
    return starts | (too_long & np.append(False, np.diff(times // rules.longest) > 0))


def _bounds(starts: Flags) -> tuple[Ints, Ints]:
    firsts = np.flatnonzero(starts)
    return firsts, np.append(firsts[1:], len(starts)) - 1


def _summarise(views: pa.RecordBatch, rules: SessionRules) -> pa.RecordBatch:
    starts = _starts_session(views, rules)
    firsts, lasts = _bounds(starts)
    times = views["time"].to_numpy()
    pages, dwell = _pages_and_dwell(views["page"], times, np.cumsum(starts) - 1, lasts)
    return pa.record_batch(
        {
            "start": times[firsts],
            "end": times[lasts],
            "page_views": lasts - firsts + 1,
            "entry_page": views["page"].take(firsts),
            "exit_page": views["page"].take(lasts),
            "pages": pages,
            "pages_unknown": unknown_pages(times[firsts], times[lasts], rules.gaps),
            "dwell": dwell,
            **{name: views[name].take(firsts) for name in ("device", "browser", "os", "referrer")},
            "censored": censored(times[firsts], times[lasts], rules.gaps, rules.logged, rules.idle),
        }
    )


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
