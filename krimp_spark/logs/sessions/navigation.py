"""Telling navigations from what a page fetches by itself, in logs that lack the fetch headers.

A page that a person sees is soon named as the referrer of its assets, or of the next click. A background call or a
prefetch never is. So a doubtful request that nothing names is judged by its timing and its method. `rows.py` explains
the kinds of row.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import ASSET, DOUBTFUL, LAST_VIEW_KIND, PARTIAL, UNLIKELY

_QUICKEST_CLICK = 1000  # milliseconds; in a log of whole seconds, this is the same second or the next
_REPEATS = 3  # a request with so many repeats within the idle time, and no page between them, is a poll
_MOST_ROWS_AHEAD = 50  # bounds the time that a flood of requests can take
_LONG_AGO, _FAR_AHEAD = -(2**62), 2**62
_BACKGROUND, _RANGE = int(Reason.BACKGROUND), int(Reason.RANGE)


class Stream(NamedTuple):
    """Rows in the order of visitor and time."""

    clock: Ints  # milliseconds; it jumps far ahead from one visitor to the next
    kinds: Ints
    paths: Ints  # codes; -1 where the row is no request for a page
    sources: Ints  # the code of the page that its referrer names, or -1


@kernel
def judged(stream: Stream, reasons: Ints, n_paths: int, idle: int) -> Ints:
    """Return `reasons`, with one for each doubtful row that is no view. `idle` is in milliseconds.

    A verdict rests only on the visitor's rows within about the idle time, so it is the same in any window.
    """
    is_named = _are_named(stream, n_paths, idle)
    repeats = _link_repeats(stream, reasons, is_named, n_paths)
    # By path, the time of its last request, view and background call, and of the last thing that it loaded.
    # The extra entry is the one that code -1 finds.
    requested, viewed, fetched, loading = np.full((4, n_paths + 1), _LONG_AGO)
    reasons, last_asset = reasons.copy(), _LONG_AGO
    for row in range(len(reasons)):
        now, kind, path, source = stream.clock[row], stream.kinds[row], stream.paths[row], stream.sources[row]
        if kind == ASSET:
            last_asset = loading[source] = now
        if kind > LAST_VIEW_KIND or reasons[row]:
            continue
        if kind == PARTIAL and now - requested[path] <= idle:
            reasons[row] = _RANGE
        elif kind == UNLIKELY and not is_named[row] and source != path:
            reasons[row] = _BACKGROUND
        elif kind == DOUBTFUL and not is_named[row] and source >= 0 and source != path:
            # Only of a browser that is seen to load assets would a real page have left a trace.
            is_too_quick = now - viewed[source] <= _QUICKEST_CLICK and now - last_asset <= idle
            is_in_a_burst = now - loading[source] <= _QUICKEST_CLICK or _has_company(stream, row)
            if _is_poll(stream, repeats, row, idle):
                reasons[row], fetched[path] = _BACKGROUND, now
            elif is_too_quick or is_in_a_burst:
                reasons[row], fetched[path], loading[source] = _BACKGROUND, now, now
            elif now - fetched[path] <= idle:  # this renews nothing, or a verdict could rest on evidence of any age
                reasons[row] = _BACKGROUND
        requested[path] = now
        if not reasons[row]:
            viewed[path] = now
    return reasons


@kernel
def _are_named(stream: Stream, n_paths: int, idle: int) -> Flags:
    """Return which rows' paths a referrer names within the idle time from then on."""
    size = len(stream.clock)
    is_named, next_named = np.zeros(size, np.bool_), np.full(n_paths + 1, _FAR_AHEAD)  # the second has times by path
    noted = size  # the referrers from this row on are in `next_named`
    for row in range(size - 1, -1, -1):
        while noted > 0 and stream.clock[noted - 1] >= stream.clock[row]:  # rows of one instant come in any order
            noted -= 1
            if stream.sources[noted] != stream.paths[noted]:
                next_named[stream.sources[noted]] = stream.clock[noted]
        is_named[row] = next_named[stream.paths[row]] - stream.clock[row] <= idle
    return is_named


@kernel
def _link_repeats(stream: Stream, reasons: Ints, is_named: Flags, n_paths: int) -> Ints:
    """Return the nearest earlier and later row with each row's path and referrer, and no named page between, or -1."""
    repeats, latest, last_page = np.full((2, len(reasons)), -1), np.full(n_paths + 1, -1), -1
    for row in range(len(reasons)):
        if stream.kinds[row] > LAST_VIEW_KIND or reasons[row]:
            continue
        earlier, latest[stream.paths[row]] = latest[stream.paths[row]], row
        if is_named[row]:
            last_page = row
        elif earlier > last_page and stream.sources[earlier] == stream.sources[row]:
            repeats[0, row], repeats[1, earlier] = earlier, row
    return repeats


@step
def _is_poll(stream: Stream, repeats: Ints, row: int, idle: int) -> bool:
    n_repeats = 0
    for direction in range(2):
        other = repeats[direction, row]
        while other >= 0 and n_repeats < _REPEATS and abs(stream.clock[other] - stream.clock[row]) <= idle:
            other, n_repeats = repeats[direction, other], n_repeats + 1
    return n_repeats == _REPEATS


@step
def _has_company(stream: Stream, row: int) -> bool:
    """Whether the same page asks for an asset straight afterwards, or for two more things, as no click does."""
    has_asset, n_doubtful = False, 0
    for later in range(row + 1, min(row + _MOST_ROWS_AHEAD, len(stream.clock))):
        if stream.clock[later] - stream.clock[row] > _QUICKEST_CLICK:
            break
        if stream.sources[later] == stream.sources[row] and stream.paths[later] != stream.paths[row]:
            has_asset |= stream.kinds[later] == ASSET
            n_doubtful += stream.kinds[later] == DOUBTFUL
    return has_asset or n_doubtful >= 2
