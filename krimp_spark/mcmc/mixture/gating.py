"""Drawing how likely each component is, given a row's categories. This is the rest of the P-step.

A component's rate in a row is its weight times a factor for each of the row's levels, and its probability is its share
of all rates. That is a multinomial logistic regression. With an exponential waiting time for each row and gamma priors,
every weight and factor has a gamma posterior (Caron and Doucet, 2012).
"""

import math

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import kernel, vector_kernel

_STRENGTHS = 4.0 ** np.arange(-1, 5)  # of the factors' prior, in rows


@vector_kernel
def redraw_gating(
    weights: Floats, factors: Floats, levels: Ints, level_starts: Ints, components: Ints, random: np.random.Generator
) -> None:
    """Replace the weights [component] and the factors [level, component] by new draws, in place.

    The factors' prior has the mean 1. Its strength is drawn for each category, so one that tells nothing has no say.
    """
    rates = _rates_times_waits(weights, factors, levels, random)
    for category in range(levels.shape[1]):
        first, own = level_starts[category], factors[level_starts[category] : level_starts[category + 1]]
        counts, exposures = np.zeros(own.shape), np.zeros(own.shape)
        for row, component in enumerate(components):
            level = levels[row, category] - first
            counts[level, component] += 1
            for other in range(len(weights)):
                exposures[level, other] += rates[row, other]
        exposures /= own
        changes = _redraw(
            own.ravel(), counts.ravel(), exposures.ravel(), _drawn_strength(counts, exposures, random), random
        )
        for row in range(len(components)):
            start = (levels[row, category] - first) * len(weights)
            for other in range(len(weights)):
                rates[row, other] *= changes[start + other]
    sizes = np.bincount(components, minlength=len(weights)).astype(np.float64)
    _redraw(weights, sizes, rates.sum(axis=0) / weights, 1.0, random)


@vector_kernel
def _rates_times_waits(weights: Floats, factors: Floats, levels: Ints, random: np.random.Generator) -> Floats:
    """Return [row, component]. A row's waiting time is exponential, with the sum of its rates as its rate."""
    rates = np.empty((len(levels), len(weights)))
    for row, own in enumerate(rates):
        for component in range(len(own)):
            own[component] = weights[component]
        for level in levels[row]:
            for component in range(len(own)):
                own[component] *= factors[level, component]
        wait = random.standard_exponential() / own.sum()
        for component in range(len(own)):
            own[component] *= wait
    return rates


@kernel
def _redraw(values: Floats, counts: Floats, exposures: Floats, strength: float, random: np.random.Generator) -> Floats:
    """Draw each value from its gamma posterior, in place. Returns the new ones over the old."""
    changes = np.empty(len(values))
    for at, old in enumerate(values):
        values[at] = random.standard_gamma(strength + counts[at]) / (strength + exposures[at]) + 1e-6
        changes[at] = values[at] / old
    return changes


@kernel
def _drawn_strength(counts: Floats, exposures: Floats, random: np.random.Generator) -> float:
    """Draw one of `_STRENGTHS` by the negative binomial likelihood of the counts."""
    strength, best = 0.0, -np.inf
    for option in _STRENGTHS:
        score = -np.log(random.standard_exponential())  # with Gumbel noise, the best score is a draw
        prior, unseen = option * np.log(option), math.lgamma(option)
        for count, exposure in zip(counts.ravel(), exposures.ravel()):  # noqa: B905
            score += prior - (option + count) * np.log(option + exposure)
            score += math.lgamma(option + count) - unseen if count else 0
        if score > best:
            strength, best = option, score
    return strength
