"""Completing a mixture's sample under one normal. That shows whether one normal fits, and gives the chains a start."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.mcmc.augmentation import Augmentation
from krimp_spark.mcmc.mixture.selection import common_levels
from krimp_spark.mcmc.normal import Parameters, Patterns, completed
from krimp_spark.mcmc.statistics import SufficientStatistics
from krimp_spark.mcmc.terms import Terms

START_ROWS, _ROWS_OF_A_COLUMN = 4_000, 300
_SPACING = 10  # steps of a chain between two draws
_WIDEST_EXACT, _PLAIN_STEPS = 24, 8


def first_rows(observed: Flags, count: int) -> Flags:
    """Flag the first `count` rows, and for the sake of sparse columns the first few hundred that have each column."""
    return (np.arange(len(observed)) < count) | (observed & (observed.cumsum(axis=0) <= _ROWS_OF_A_COLUMN)).any(axis=1)


def quick_completions(values: Floats, levels: Ints, n_draws: int, seed: int) -> Callable[[int], Floats]:
    """Fit one normal to the first rows, and return its `completions` of all rows.

    Monotone data augmentation crosses even a long gap in a few steps, but its time grows with the fourth power of the
    columns. So a wide table gets a few steps of stochastic EM.
    """
    design, observed = np.column_stack([np.ones(len(values)), common_levels(levels)[1]]), ~np.isnan(values)
    rows, random = first_rows(observed, START_ROWS), np.random.default_rng(seed)
    if values.shape[1] > _WIDEST_EXACT:
        return completions(design, values, [_stochastic_em(design[rows], values[rows], random)] * n_draws, seed)
    statistics = SufficientStatistics.of(np.hstack([design, values])[rows])
    chain = Augmentation(statistics, Terms.of(design[rows], observed[rows])).chain(random)
    return completions(design, values, list(islice(chain, 0, _SPACING * (n_draws - 1) + 1, _SPACING)), seed)


def _stochastic_em(design: Floats, values: Floats, random: np.random.Generator) -> Parameters:
    patterns, rows, solver = Patterns.of(values), np.nan_to_num(values), np.linalg.pinv(design)
    for _ in range(_PLAIN_STEPS):
        errors = rows - design @ (solver @ rows)
        parameters = Parameters(solver @ rows, errors.T @ errors / len(rows) + 1e-9 * np.eye(rows.shape[1]))
        rows = completed(parameters, patterns, design, values, random.standard_normal(values.shape))
    return parameters


def completions(design: Floats, values: Floats, draws: Sequence[Parameters], seed: int) -> Callable[[int], Floats]:
    """Return a function from the number of a draw to the values as it completes them."""
    patterns = Patterns.of(values)

    def completion(number: int) -> Floats:
        noise = np.random.default_rng([seed, number]).standard_normal(values.shape)
        return completed(draws[number], patterns, design, values, noise)

    return completion
