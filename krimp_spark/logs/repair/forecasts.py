"""What traffic to expect in a stretch of time: that of the same hours on comparable days, scaled by either side."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.logs.repair.volumes import Timeline
from krimp_spark.logs.window import HOUR

_SIDE_HOURS, _MOST_BACKTESTS, _LEAST_BACKTESTS = (3, 24), 24, 3
_LEAST_ERROR, _UNTESTED_ERROR = 0.04, 0.4


class Forecast(NamedTuple):
    counts: Floats  # [slot]; zero outside the stretch
    error: float  # the standard error of their sum, relative to it


def is_weekend(days: Ints) -> Flags:
    """`days` count from 1970-01-01, which was a Thursday."""
    return (days + 3) % 7 >= 5


def usual(counts: Floats, is_usable: Flags, timeline: Timeline) -> Floats:
    """Return each slot's mean count on the other days, or NaN if none shows it. Near days of its kind count most."""
    apart, weekend = np.abs(np.subtract.outer(timeline.days, timeline.days)), is_weekend(timeline.days)
    weights = (
        (apart > 0) * np.where(np.equal.outer(weekend, weekend), 1, 0.05) * (1 + (apart % 7 == 0)) / (7 + apart) ** 2
    )
    sums, totals = (
        weights @ (uniform_filter1d(own.astype(float), HOUR // timeline.width) * is_usable).reshape(len(weights), -1)
        for own in (counts * is_usable, is_usable)
    )
    return np.divide(np.maximum(sums, 0), totals, out=np.full(sums.shape, np.nan), where=totals > 1e-9).ravel()


def forecast(counts: Floats, is_usable: Flags, stretch: Flags, timeline: Timeline) -> Forecast | None:
    """Forecast a stretch from the usable slots, if there are any. The error comes from the same forecast elsewhere."""
    is_usable = is_usable & ~stretch
    if not is_usable.any() or not stretch.any():
        return None
    errors, length = [], int(np.ptp(np.flatnonzero(stretch))) + 1
    offsets = np.arange(0, len(counts) - length + 1, max(length // 2, 1))
    offsets = offsets[[is_usable[at : at + length].mean() > 0.9 for at in offsets]]
    for at in offsets[:: 1 + len(offsets) // _MOST_BACKTESTS]:
        other = np.isin(np.arange(len(counts)), range(at, at + length)) & is_usable
        if (is_usable & ~other).any():
            errors.append(
                np.log((_expected(counts, is_usable & ~other, other, timeline).sum() + 1) / (counts[other].sum() + 1))
            )
    # Few backtests show the error only roughly, as in Student's t.
    error = (
        np.sqrt(np.mean(np.square(errors))) * (1 + 2 / len(errors))
        if len(errors) >= _LEAST_BACKTESTS
        else _UNTESTED_ERROR
    )
    return Forecast(_expected(counts, is_usable, stretch, timeline), max(float(error), _LEAST_ERROR))


def _expected(counts: Floats, is_usable: Flags, stretch: Flags, timeline: Timeline) -> Floats:
    shape = usual(counts, is_usable, timeline)
    # The longer the stretch, the less the hours next to it say of it.
    shortest, longest = (hours * HOUR // timeline.width for hours in _SIDE_HOURS)
    reach = np.clip(stretch.sum(), shortest, longest)
    sides = maximum_filter1d(stretch, 2 * reach + 1, mode="constant") & is_usable
    level = counts[sides if sides.any() else is_usable].mean()
    # A slot that no other day shows counts as usual, so that a few slots cannot set the scale alone.
    scale = (counts[sides].sum() + 20) / (np.where(np.isfinite(shape), shape, counts)[sides].sum() + 20)
    return np.where(np.isfinite(shape), shape * scale, level) * stretch
