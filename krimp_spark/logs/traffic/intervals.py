"""95% intervals for repaired figures, from the errors of backtests.

A figure with c changes has an error with the variance  noise * c + (shift * c)^2.  The first term is chance: which
lines happened to be lost, and which donors were drawn. The second is that the damaged hours differ from the intact
ones. Both parameters get a posterior from the backtests, so few backtests give wide intervals.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.logs.repair.backtests import Backtest
from krimp_spark.logs.repair.losses import Loss
from krimp_spark.logs.traffic.figures import Metric

CHANGES = np.geomspace(0.1, 1e12, 131)  # half-widths are tabulated at these numbers of changes
_NOISES, _SHIFTS = (own.ravel() for own in np.meshgrid(np.geomspace(0.03, 300, 33), np.geomspace(0.002, 1, 28)))
_USUAL_NOISE, _USUAL_SHIFT, _UNTESTED_SHIFT = 1.5, 0.025, 0.2
_TAILS = {False: stats.norm(), True: stats.t(5)}  # by whether the metric has keys, of which a few stray far
_LEAST_CHANGES, _MOST_FIGURES, _DRAWS = 3, 400, 4000


def half_widths(loss: Loss, tests: Sequence[Backtest], is_iterated: bool) -> Floats:
    """Return [metric, place in CHANGES]. With `is_iterated`, the backtests' truth was itself a repair."""
    random, widths = np.random.default_rng(0), np.zeros((len(Metric), len(CHANGES)))
    metrics, truth, logged, estimates, changes = (
        map(np.concatenate, zip(*tests, strict=True)) if tests else np.zeros((5, 0))
    )
    noise, most_lost = _USUAL_NOISE, max(cause.lost for cause in loss.causes)
    for metric in sorted(Metric, key=lambda metric: metric != Metric.ENTRIES):  # its many keys show the noise best
        own = np.flatnonzero((metrics == metric) & (changes >= _LEAST_CHANGES))
        own = own[np.argsort(-changes[own])][:_MOST_FIGURES]
        prior = stats.norm.logpdf(np.log(_NOISES / noise), 0, 0.9)
        prior += stats.norm.logpdf(np.log(_SHIFTS / (_USUAL_SHIFT if len(own) else _UNTESTED_SHIFT)), 0, 1.0)
        scales, tails = _scales(_NOISES[:, None], _SHIFTS[:, None], changes[own]), _TAILS[metric.has_key]
        posterior = prior + np.sum(tails.logpdf((estimates - truth)[own] / scales) - np.log(scales), axis=1)
        posterior = np.exp(posterior - posterior.max())
        drawn = random.choice(len(posterior), _DRAWS, p=posterior / posterior.sum())
        noise = float(np.median(_NOISES[drawn])) if metric == Metric.ENTRIES else noise
        # Where nothing is intact, the views are still known well, but not how they fall into sessions.
        blindness = 0.06 * most_lost**2 * (is_iterated and metric not in (Metric.VIEWS, Metric.PAGE_VIEWS))
        # Doubt about the share bears on what the repair adds, and much less on the sessions that it only alters.
        net_share = np.abs(estimates - logged)[own].sum() / changes[own].sum() if len(own) else 1
        shifts = np.sqrt(_SHIFTS[drawn, None] ** 2 + (loss.doubt * max(net_share, 0.3)) ** 2 + blindness**2)
        errors = _scales(_NOISES[drawn, None], shifts, CHANGES) * tails.rvs((_DRAWS, 1), random_state=random)
        widths[metric] = np.quantile(np.abs(errors), 0.95, axis=0)
    return widths


def looked_up(widths: Floats, metrics: Ints, changes: Floats) -> Floats:
    found = np.zeros(len(metrics))
    for metric in Metric:
        own = metrics == metric
        found[own] = np.exp(np.interp(np.log(np.maximum(changes[own], 1)), np.log(CHANGES), np.log(widths[metric])))
    return found


def most_in_funnel(logged: Floats, n_steps: Ints, loss: Loss) -> Floats:
    """Return an upper bound that needs no model: a session is logged in a funnel if one view of each step survives.

    Iterations learn the order of pages slowly, so their own count of a funnel tends to be too low.
    """
    chances = np.prod([(1 - c.lost) ** np.where(c.takes_visitors, 1, n_steps) for c in loss.causes if c.lost < 1], 0)
    return np.minimum(stats.gamma.ppf(0.975, logged + 1) / chances, CHANGES[-1])


def _scales(noise: Floats, shift: Floats, changes: Floats) -> Floats:
    return np.sqrt(noise * changes + (shift * changes) ** 2)
