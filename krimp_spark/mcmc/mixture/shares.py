"""Drawing how often each level of a category occurs in each component. This is the rest of the P-step."""

import math

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import kernel

_STRENGTHS = 4.0 ** np.arange(-1, 6)  # of the prior, in rows


@kernel
def drawn_log_shares(
    levels: Ints, level_starts: Ints, components: Ints, n_components: int, random: np.random.Generator
) -> Floats:
    """Return the logs of the levels' probabilities, as [level, component].

    A category's prior is a Dirichlet distribution around its shares in all rows. Its strength is drawn too, so a
    category that does not differ between the components has no say in which one a row belongs to.
    """
    counts = np.zeros((level_starts[-1], n_components))
    for row, component in enumerate(components):
        for level in levels[row]:
            counts[level, component] += 1
    for category in range(levels.shape[1]):
        own = counts[level_starts[category] : level_starts[category + 1]]
        overall = np.array([(each.sum() + 0.5) / (len(components) + len(own) / 2) for each in own])
        strength = _drawn_strength(own, overall, random)
        for component in range(n_components):
            total = 0.0
            for level, share in enumerate(overall):
                own[level, component] = random.standard_gamma(strength * share + own[level, component]) + 1e-6
                total += own[level, component]
            for level in range(len(own)):
                own[level, component] = np.log(own[level, component] / total)
    return counts


@kernel
def _drawn_strength(counts: Floats, overall: Floats, random: np.random.Generator) -> float:
    """Draw one of `_STRENGTHS` by the Dirichlet-multinomial likelihood of the counts [level, component]."""
    strength, best = 0.0, -np.inf
    for option in _STRENGTHS:
        score = -np.log(random.standard_exponential())  # with Gumbel noise, the best score is a draw
        for component in range(counts.shape[1]):
            score += math.lgamma(option) - math.lgamma(option + counts[:, component].sum())
        for level, share in enumerate(overall):
            unseen = math.lgamma(option * share)
            for count in counts[level]:
                score += math.lgamma(option * share + count) - unseen if count else 0
        if score > best:
            strength, best = option, score
    return strength
