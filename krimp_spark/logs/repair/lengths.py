"""How long sessions really are, given how many of each one's views survived a known share of lost lines.

The counts of survivors say little about the shortest sessions, which seldom have any. So the lengths are first taken
to be beta-geometric: each visitor has their own chance to leave after a view. Some steps of EM then free that shape
as far as the counts support.
"""

import numpy as np
from scipy import optimize, special, stats

from krimp_spark.kernels.arrays import Floats, Ints

LENGTHS = np.arange(1, 1001)
_MOST_SURVIVORS, _EM_STEPS = 30, 20


def true_lengths(n_survivors: Ints, lost: float) -> Floats:
    """Return the number of sessions of each of the LENGTHS. `n_survivors` has an entry for each that was seen."""
    counts = np.bincount(np.minimum(n_survivors, _MOST_SURVIVORS), minlength=_MOST_SURVIVORS + 1)[1:]
    thinning = stats.binom.pmf(np.arange(1, _MOST_SURVIVORS + 1)[:, None], LENGTHS, 1 - lost)
    thinning[-1] = stats.binom.sf(_MOST_SURVIVORS - 1, LENGTHS, 1 - lost)  # [survivors, length]

    def misfit(logs: Floats) -> float:
        seen = thinning @ _beta_geometric(*np.exp(logs))
        return float(-counts @ np.log(seen / seen.sum() + 1e-300))

    fitted = optimize.minimize(misfit, [1.0, 1.0], method="Nelder-Mead", bounds=[(-2, 7), (-5, 9)])
    sessions = _beta_geometric(*np.exp(fitted.x))
    for _ in range(_EM_STEPS):
        sessions *= counts / np.maximum(thinning @ sessions, 1e-300) @ thinning / thinning.sum(axis=0)
    return sessions


def _beta_geometric(a: float, b: float) -> Floats:
    return np.exp(special.betaln(a + 1, b + LENGTHS - 1) - special.betaln(a, b))
