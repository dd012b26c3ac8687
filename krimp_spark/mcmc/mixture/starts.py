"""Completing a mixture's sample under one normal. That shows whether one normal fits, and gives the chains a start."""

from collections.abc import Callable, Sequence

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.mcmc.augmentation import Augmentation
from krimp_spark.mcmc.mixture.selection import common_levels
from krimp_spark.mcmc.normal import Parameters, Patterns, completed
from krimp_spark.mcmc.statistics import SufficientStatistics
from krimp_spark.mcmc.terms import Terms

_ROWS, _ROWS_OF_A_COLUMN = 4_000, 300


def quick_normal(values: Floats, levels: Ints) -> tuple[Floats, Augmentation]:
    """Return the design of all rows, and a normal model of the first ones and of the first that have each column."""
    design, observed = np.column_stack([np.ones(len(values)), common_levels(levels)[1]]), ~np.isnan(values)
    rows = (observed & (observed.cumsum(axis=0) <= _ROWS_OF_A_COLUMN)).any(axis=1)
    rows[:_ROWS] = True
    statistics = SufficientStatistics.of(np.hstack([design, values])[rows])
    return design, Augmentation(statistics, Terms.of(design[rows], observed[rows]))


def completions(design: Floats, values: Floats, draws: Sequence[Parameters], seed: int) -> Callable[[int], Floats]:
    """Return a function from the number of a draw to the values as it completes them."""
    patterns = Patterns.of(values)

    def completion(number: int) -> Floats:
        noise = np.random.default_rng([seed, number]).standard_normal(values.shape)
        return completed(draws[number], patterns, design, values, noise)

    return completion
