"""Backtests: apply a loss to intact stretches, repair each from the rest, and compare the figures with the truth."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.logs import window
from krimp_spark.logs.repair.donors import learn_donors
from krimp_spark.logs.repair.losses import Loss, Stretches
from krimp_spark.logs.repair.records import Records, Texts, first_views, where
from krimp_spark.logs.repair.splicing import Arrivals, LossModel, repaired
from krimp_spark.logs.sessions.building import SessionRules, bounds
from krimp_spark.logs.sessions.rows import VIEW
from krimp_spark.logs.traffic.figures import Counting, count_figures, metrics_of
from krimp_spark.logs.window import DAY

_MOST_BACKTESTS, _SLOTS, _LEAST_VIEWS = 6, 80_000, 100


class Backtest(NamedTuple):
    """Each array has an entry for each figure of the stretch."""

    metrics: Ints
    truth: Floats
    logged: Floats
    estimates: Floats
    changes: Floats  # see `Figures`


def apart_from(records: Records, stretches: Stretches, rules: SessionRules) -> Flags:
    """Return which records belong to sessions that a loss in those stretches cannot have touched."""
    is_view = records["kind"] == VIEW
    views = where(records, is_view)
    if not len(views):
        return is_view
    is_first = first_views(views, rules)
    starts, ends = (views["time"][own] for own in bounds(is_first))
    is_apart = stretches.distance_to_next(starts - rules.idle) > ends - starts + 2 * rules.idle
    return is_apart[np.cumsum(is_first) - 1][np.maximum(np.cumsum(is_view) - 1, 0)] & ~stretches.hold(records["time"])


def backtests(
    whole: Records, texts: Texts, loss: Loss, counting: Counting, thrift: int, random: np.random.Generator
) -> list[Backtest]:
    """Try stretches as long as the loss's own, but no longer than a day or than a third of the sample.

    `thrift` divides their number, so that a log with many losses does not take long.
    """
    times = whole["time"][whole["kind"] == VIEW]
    n_hours = len(np.unique(times // 3600))
    length = int(max(min(np.median(loss.stretches.ends - loss.stretches.starts), DAY, 1200 * n_hours), 600))
    first = loss.stretches.starts[0] if loss.stretches.starts[0] > 0 else 0
    numbers, sizes = np.unique((times - first) // length, return_counts=True)
    numbers = numbers[sizes >= max(float(np.median(sizes)) / 3, min(_LEAST_VIEWS, int(sizes.max())))]
    starts = first + length * numbers[np.argsort(loss.stretches.distance(first + length * numbers), kind="stable")]
    # Backtests of short gaps are spread out, so that they meet other hours of the day.
    starts = starts[:: max(min(len(starts) // _MOST_BACKTESTS, DAY // (4 * length)), 1)][
        : max(_MOST_BACKTESTS // thrift, 2)
    ]
    counting = counting._replace(rules=counting.rules._replace(wanted=window.ALWAYS))
    tests = (
        _backtest(whole, texts, loss._replace(stretches=Stretches.of([(at, at + length)])), counting, random)
        for at in starts
    )
    return [test for test in tests if test]


def _backtest(
    whole: Records, texts: Texts, loss: Loss, counting: Counting, random: np.random.Generator
) -> Backtest | None:
    rules = counting.rules
    is_apart = apart_from(whole, loss.stretches, rules)
    rest, tested = where(whole, is_apart), where(whole, ~is_apart)
    sample, truth = where(rest, rest["kind"] == VIEW), where(tested, tested["kind"] == VIEW)
    if len(sample) < _LEAST_VIEWS or not len(truth):
        return None
    arrivals = None
    if loss.is_total:  # the level is taken as known here, since its forecast has backtests of its own
        starts, ends = (truth["time"][own] for own in bounds(first_views(truth, rules)))
        starts = starts[loss.stretches.hold(starts) & loss.stretches.hold(ends)]
        arrivals = Arrivals(starts, 1, np.ones(len(starts)))
    model = LossModel(loss, learn_donors(rest, texts, loss, rules, _SLOTS, random), arrivals)
    views = repaired(where(tested, loss.survivors(tested, random)), texts, sample, [model], rules, 1.0, random)
    found, true = count_figures(views, texts, counting), count_figures(truth, texts, counting)
    at = np.minimum(np.searchsorted(true.cells, found.cells), len(true.cells) - 1)
    true_counts = true.estimates[at] * (true.cells[at] == found.cells)
    return Backtest(metrics_of(found.cells), true_counts, found.logged, found.estimates, found.changes)
