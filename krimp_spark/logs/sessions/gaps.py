"""What declared gaps and the edges of the logs mean for a session."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.logs.window import Span
from krimp_spark.settings.logs import Gap

_MOST_SERVED = 20  # beyond that, a person's few quick clicks would pass for a robot's rush


def unknown_pages(starts: Ints, ends: Ints, gaps: Sequence[Gap]) -> pa.Array:
    """For each session, the globs of the lost sections that it overlaps."""
    partial = [gap for gap in gaps if not gap.whole_site and gap.share == 1]
    paths = sorted({path for gap in partial for path in gap.paths})
    is_unknown = np.zeros((len(starts), len(paths)), bool)
    for gap in partial:
        overlaps = (starts < gap.seconds[1]) & (ends >= gap.seconds[0])
        is_unknown[np.ix_(overlaps, np.isin(paths, gap.paths))] = True
    globs = pa.array(paths, pa.string()).take(np.nonzero(is_unknown)[1])
    return pa.ListArray.from_arrays(starts_of(is_unknown.sum(axis=1)), globs)


def lines_served(times: Ints, gaps: Sequence[Gap]) -> Floats:
    """Return how many requests each logged one stands for, where a known share of the site's lines was lost."""
    served = np.ones(len(times))
    for gap in (gap for gap in gaps if gap.whole_site and gap.unit == "line" and gap.share < 1):
        served[Span(*gap.seconds).holds(times)] /= 1 - gap.share
    return np.minimum(served, _MOST_SERVED)


def censored(starts: Ints, ends: Ints, gaps: Sequence[Gap], logged: Span, idle: int) -> Flags:
    """Which sessions come within the idle time of a stretch when nothing was logged, so may be cut short."""
    silences = [(-np.inf, logged.start), (logged.end, np.inf)]
    silences += [gap.seconds for gap in gaps if gap.whole_site and gap.share == 1]
    return np.logical_or.reduce([(starts - idle < until) & (ends + idle > since) for since, until in silences])
