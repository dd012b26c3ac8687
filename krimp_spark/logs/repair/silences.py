"""Stretches in which a series of counts falls silent, or drops and stays low, beyond what its usual course allows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from krimp_spark.kernels.arrays import Flags, Floats, starts_of
from krimp_spark.logs.repair.volumes import Timeline
from krimp_spark.logs.window import HOUR

_LEAST_ACTIVE_SLOTS, _SHORTEST = 24, 1800
_SURPRISE, _TIMES_THE_USUAL = 25.0, 5.0
_LEAST_OTHER_DAYS = 3
_STEP_HOURS, _EDGES, _LEAST_STEP_COUNT = 2, 12, 100
_STEP_ERRORS, _DEPTH_ERRORS = 2.5, 6  # the standard errors by which a drop's edges, and its depth, must exceed chance
_MEDIAN_OF_CHI_SQUARE = 0.455


class Stretch(NamedTuple):
    first: int  # a slot
    end: int
    lost: float


def silences(own: Floats, others: Floats, timeline: Timeline) -> Iterator[Stretch]:
    """Yield the silences that are too long for chance, and far longer than the series' usual ones.

    `others` shows when traffic is to be expected. A series that has yet to start is not silent.
    """
    is_active = own > 0
    if is_active.sum() < _LEAST_ACTIVE_SLOTS or not others.any():
        return
    firsts, ends = np.flatnonzero(np.diff(np.concatenate([[True], is_active, [True]]))).reshape(-1, 2).T
    firsts, ends = firsts[firsts > 0], ends[firsts > 0]
    surprise = np.append(0, np.cumsum(_surprises(is_active, others)))
    surprises = surprise[ends] - surprise[firsts]
    # Visits come in bursts, so that silences are longer than by chance. An active slot may end one of no length.
    usual = np.quantile(np.append(surprises, np.zeros(max(int(is_active.sum()) - len(surprises), 0))), 0.97)
    for at in np.flatnonzero(surprises > max(_SURPRISE, _TIMES_THE_USUAL * usual)):
        first, end = int(firsts[at]), int(min(ends[at], np.flatnonzero(others)[-1] + 1))
        if (end - first) * timeline.width >= _SHORTEST and not _is_daily(own, others, first, end, len(timeline.days)):
            yield Stretch(first, end, 1.0)


def steps(counts: Floats, expected: Floats, is_usable: Flags, n_slots: int) -> Floats:
    """Return how the ratio of the counts to the expected ones changes at the start of each slot, as a logarithm.

    It compares `n_slots` on either side, and is NaN where they hold too little.
    """
    is_known = is_usable & np.isfinite(expected)
    sums = [np.append(0, np.cumsum(np.where(is_known, own, 0))) for own in (counts, expected)]
    after, before = (np.clip(np.arange(len(counts)) + shift, 0, len(counts)) for shift in (n_slots, -n_slots))
    ratios, is_sound = [], np.ones(len(counts), bool)
    for since, until in ((before, np.arange(len(counts))), (np.arange(len(counts)), after)):
        found, wanted = (own[until] - own[since] for own in sums)
        ratios.append(np.log((found + 1) / (wanted + 1)))
        is_sound &= starts_of(is_known)[until] - starts_of(is_known)[since] >= n_slots / 2
    return np.where(is_sound, ratios[1] - ratios[0], np.nan)


def drops(counts: Floats, expected: Floats, is_usable: Flags, timeline: Timeline, least: float) -> Iterator[Stretch]:
    """Yield the stretches that start with a sharp drop of at least the share `least`, stay low, and end in a rise.

    The steps must stand out from the series' own, and show in the bare counts too: nights and weekends come gradually.
    """
    n_slots, is_known = _STEP_HOURS * HOUR // timeline.width, is_usable & np.isfinite(expected)
    changes, sharp = (
        steps(counts, expected, is_usable, n_slots),
        steps(counts, np.ones(len(counts)), is_usable, n_slots // 4),
    )
    if np.isfinite(changes).sum() < 6 * n_slots or counts[is_known].mean() * n_slots < _LEAST_STEP_COUNT:
        return
    bar = max(-np.log1p(-least), 4 * np.nanmedian(np.abs(changes)))
    # Where traffic is thin, as at night, chance alone makes large steps.
    dispersion, near = _dispersion(counts, is_known, timeline), uniform_filter1d(counts, 2 * n_slots) * n_slots
    is_beyond_chance = np.abs(changes) > _STEP_ERRORS * np.sqrt(2 * dispersion / (np.maximum(near, 0) + 1))
    heights = np.nan_to_num((changes + sharp) / 2) * is_beyond_chance
    downs, ups = _peaks(-heights, bar, n_slots), _peaks(heights, bar, n_slots)
    last, done = int(np.flatnonzero(is_known)[-1]) + 1, 0

    def ratio(first: int, end: int) -> float:
        own = slice(max(first, 0), end)
        return float(np.log((counts[own][is_known[own]].sum() + 1) / (expected[own][is_known[own]].sum() + 1)))

    for first in downs:
        end = next((up for up in ups if up > first), last)
        sides = [ratio(first - 2 * n_slots, first), *([ratio(end, end + 2 * n_slots)] if end < last else [])]
        parts = [ratio(at, min(at + n_slots, end)) for at in range(first, end - n_slots // 2, n_slots)]
        depth, around = np.mean(sides) - ratio(first, end), min(*sides, ratio(0, last) + bar / 2)
        stays_low = bool(parts) and np.quantile(parts, 0.85) < around - bar / 2
        chance = _DEPTH_ERRORS * np.sqrt(dispersion / (counts[first:end].sum() + 1))
        if first >= done and stays_low and depth > max(bar * (1 if end < last else 1.5), chance):
            yield Stretch(first, done := end, -float(np.expm1(-depth)))


def _dispersion(counts: Floats, is_known: Flags, timeline: Timeline) -> float:
    """Return the counts' variance over their mean. It exceeds Poisson's 1, because a session's views come together."""
    n_slots = max(HOUR // 2 // timeline.width, 1)
    sums = counts[is_known][: is_known.sum() // n_slots * n_slots].reshape(-1, n_slots).sum(axis=1)
    squares = np.diff(sums) ** 2 / (sums[1:] + sums[:-1] + 1)
    return max(float(np.median(squares)) / _MEDIAN_OF_CHI_SQUARE, 1)


def _peaks(values: Floats, bar: float, n_slots: int) -> list[int]:
    found: list[int] = []
    for at in np.argsort(-values)[: np.sum(values > bar)].tolist():
        if len(found) < _EDGES and all(abs(at - other) > n_slots for other in found):
            found.append(at)
    return sorted(found)


def _surprises(is_active: Flags, others: Floats) -> Floats:
    """For each slot, minus the log of the chance that the series is silent, given the traffic elsewhere."""
    traffic = np.minimum(others, np.quantile(others[others > 0], 0.9))  # one crawler does not make a busy hour
    rates = np.geomspace(0.01, 100, 80) / traffic[traffic > 0].mean()
    expected = -np.expm1(-np.outer(rates, traffic)).sum(axis=1)
    rate = rates[np.argmin(np.abs(expected - is_active[traffic > 0].sum() + 0.5))]
    # A long silence must not talk the rate down, so it is at least what the active slots' neighbours show.
    is_near = np.convolve(is_active, np.ones(7), "same") > 0
    near = -np.expm1(-np.outer(rates, traffic[is_near])).sum(axis=1)
    rate = max(rate, rates[np.argmin(np.abs(near - is_active[traffic > 0].sum() + 0.5))] / 3)
    return np.minimum(rate * traffic, np.log(is_active.sum()))


def _is_daily(own: Floats, others: Floats, first: int, end: int, n_days: int) -> bool:
    """Whether the series is all but silent at these hours on most days, as an office's pages are at night."""
    per_day = len(own) // n_days
    hours = np.arange(first, end) % per_day
    seen, elsewhere = (counts.reshape(n_days, per_day)[:, hours].sum(axis=1) for counts in (own, others))
    is_silent = (seen < 0.1 * elsewhere * own.sum() / others.sum())[elsewhere > 0]
    return len(hours) < per_day and int(is_silent.sum()) > max(_LEAST_OTHER_DAYS, len(is_silent) / 2)
