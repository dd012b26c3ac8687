"""Telling navigations from what a page fetches by itself, in logs that lack the fetch headers.

A page that a person sees is soon named as the referrer of its assets, or of the next click. A background call or a
prefetch never is. So a doubtful request that nothing names is judged by its timing and its method.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import ASSET, DOUBTFUL, LAST_VIEW_KIND, PARTIAL, UNLIKELY

_QUICKEST_CLICK = 1000  # milliseconds; in a log of whole seconds, this is the same second or the next
_POLLS = 3  # a request that is repeated so often more, with no page in between, is a poll
_LONG_AGO = -(2**62)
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
    is_named, n_repeats = _look_ahead(stream, reasons, n_paths, idle)
    # By path, the time of its last request, view and background call, and of the last thing that it loaded.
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
            is_sudden = now - viewed[source] <= _QUICKEST_CLICK or n_repeats[row] >= _POLLS
            is_in_a_burst = now - loading[source] <= _QUICKEST_CLICK or _has_company(stream, row)
            if now - fetched[path] <= idle or is_in_a_burst or (is_sudden and now - last_asset <= idle):
                reasons[row], fetched[path], loading[source] = _BACKGROUND, now, now
        requested[path] = now
        if not reasons[row]:
            viewed[path] = now
    return reasons


@kernel
def _look_ahead(stream: Stream, reasons: Ints, n_paths: int, idle: int) -> tuple[Flags, Ints]:
    """Return which requests a later referrer names, and how often each is repeated straight afterwards."""
    size = len(reasons)
    is_named, n_repeats, named = np.zeros(size, np.bool_), np.zeros(size, np.int8), np.full(n_paths + 1, -_LONG_AGO)
    noted, following = size, -1
    for row in range(size - 1, -1, -1):
        now, path = stream.clock[row], stream.paths[row]
        while noted > 0 and stream.clock[noted - 1] >= now:  # rows of one instant come in no telling order
            noted -= 1
            if stream.sources[noted] != stream.paths[noted]:
                named[stream.sources[noted]] = stream.clock[noted]
        if stream.kinds[row] <= LAST_VIEW_KIND and not reasons[row]:
            is_named[row] = named[path] - now <= idle
            if following >= 0 and stream.paths[following] == path and stream.clock[following] - now <= idle // _POLLS:
                n_repeats[row] = min(n_repeats[following] + 1, _POLLS)
            following = row
    return is_named, n_repeats


@step
def _has_company(stream: Stream, row: int) -> bool:
    """Whether the same page asks for an asset straight afterwards, or for two more things, as no click does."""
    n_others = 0
    for later in range(row + 1, min(row + 50, len(stream.clock))):
        if stream.clock[later] - stream.clock[row] > _QUICKEST_CLICK:
            break
        if stream.sources[later] == stream.sources[row] and stream.paths[later] != stream.paths[row]:
            n_others += 2 if stream.kinds[later] == ASSET else stream.kinds[later] == DOUBTFUL
    return n_others >= 2
