"""Drawing the components' regressions, given complete rows and their components. This is most of the P-step.

The prior is hierarchical, and its own parameters are drawn too:

    coefficient[component] ~ Normal(centre, spread)          for each predictor of a column
    variance[component]    ~ freedom * typical / chi-square(freedom)
    effect[level]          ~ Normal(0, effect spread)        for each category

A spread is a variance whose root has a half-Cauchy prior, so it can fall to nothing. What is the same in all
components is thus estimated from all rows, and a column that is mere noise costs the others little.
"""

import math
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import kernel, vector_kernel, vector_step
from krimp_spark.mcmc.mixture.parameters import Regressions

_CENTRE_VARIANCE = 4.0  # the columns are standardised
_LEAST_VARIANCE = 1e-3  # as a share of the column's noise; without it a component could shrink onto one value
_FREEDOMS = 2.0 ** np.arange(1, 7)


class Priors(NamedTuple):
    """The present values of the prior's parameters, which the module's docstring names."""

    noise: Floats  # [column]: its residual variance under one normal, which sets the scale of the rest; never redrawn
    spreads: Floats  # [column, slot]
    typical: Floats  # [column]
    effect_spreads: Floats  # [category, column]

    @classmethod
    def initial(cls, noise: Floats, n_slots: int, n_categories: int) -> Priors:
        return cls(noise, np.outer(noise, np.ones(n_slots)), noise / 2, np.outer(np.ones(n_categories), noise))


class _Products(NamedTuple):
    """One column's cross-products in each component. Its target is the column less the categories' effects."""

    predictors: Floats  # [slot, slot, component], in the lower triangle
    with_target: Floats  # [slot, component]
    squares: Floats  # [component]: of the target


@kernel
def redraw(
    fit: Regressions,
    priors: Priors,
    rows: Floats,
    levels: Ints,
    level_starts: Ints,
    components: Ints,
    n_rounds: int,
    random: np.random.Generator,
) -> None:
    """Replace the regressions and their priors by new draws, in place.

    `rows` are extended rows. Category `c` has the levels from `level_starts[c]` up to `level_starts[c + 1]`. All but
    the effects are drawn `n_rounds` times over, which needs no further pass over the rows.
    """
    products, with_targets, squares = _cross_products(fit, rows, levels, components)
    for column, size in enumerate(fit.sizes):
        own = _Products(_block(products, fit.predictors[column, :size]), with_targets[column], squares[column])
        for _ in range(n_rounds if size else 0):
            centres = _draw_coefficients(
                own, fit.variances[column], priors.spreads[column], fit.coefficients[column], random
            )
            _draw_spreads(own, fit.coefficients[column], centres, priors.noise[column], priors.spreads[column], random)
            _draw_variances(own, fit, priors, column, random)
    if levels.shape[1]:
        _draw_effects(fit, priors, rows, levels, level_starts, components, random)


@vector_kernel
def _cross_products(fit: Regressions, rows: Floats, levels: Ints, components: Ints) -> tuple[Floats, Floats, Floats]:
    """Return the extended rows' products [component, place, place], and each column's other parts of `_Products`."""
    (width, n_slots, n_components), length = fit.coefficients.shape, rows.shape[1]
    products, with_targets = np.zeros((n_components, length, length)), np.zeros((width, n_slots, n_components))
    squares = np.zeros((width, n_components))
    for row, component in enumerate(components):
        for one in range(length):
            value = rows[row, one]
            for other in range(one + 1):
                products[component, one, other] += value * rows[row, other]
        for column in range(width):
            target = _target(fit, rows, levels, row, column)
            squares[column, component] += target * target
            for slot in range(fit.sizes[column]):
                with_targets[column, slot, component] += target * rows[row, fit.predictors[column, slot]]
    return products, with_targets, squares


@vector_step
def _target(fit: Regressions, rows: Floats, levels: Ints, row: int, column: int) -> float:
    target = rows[row, 1 + column]
    for category in range(levels.shape[1]):
        target -= fit.effects[levels[row, category], column]
    return target


@kernel
def _block(products: Floats, places: Ints) -> Floats:
    block = np.zeros((len(places), len(places), len(products)))
    for one, first in enumerate(places):
        for other in range(one + 1):
            for component in range(len(products)):
                block[one, other, component] = products[component, first, places[other]]
    return block


@vector_kernel
def _draw_coefficients(
    products: _Products, variances: Floats, spreads: Floats, coefficients: Floats, random: np.random.Generator
) -> Floats:
    """Draw the centres with the coefficients integrated out, and then the coefficients. Returns the centres.

    Drawn each given the other, they would barely move when a spread is small.
    """
    size, _, n_components = products.predictors.shape
    factor, shifts = np.zeros((size, size, n_components)), np.empty((size, n_components))
    for one in range(size):
        for component in range(n_components):
            shifts[one, component] = products.with_target[one, component] / variances[component]
            for other in range(one + 1):
                factor[one, other, component] = products.predictors[one, other, component] / variances[component]
            factor[one, one, component] += 1 / spreads[one]
    _factorise(factor)
    _solve_forward(factor, shifts, 0)

    # pulls[slot] is how a unit change in that centre moves `shifts`.
    pulls, precision, centres = np.zeros((size, size, n_components)), np.zeros((size, size, 1)), np.zeros((size, 1))
    for one in range(size):
        for component in range(n_components):
            pulls[one, one, component] = 1 / spreads[one]
        _solve_forward(factor, pulls[one], one)
        centres[one, 0] = _dot(pulls[one], shifts, one)
        for other in range(one + 1):
            precision[one, other, 0] = -_dot(pulls[one], pulls[other], one)
        precision[one, one, 0] += n_components / spreads[one] + 1 / _CENTRE_VARIANCE
    _factorise(precision)
    _solve_forward(precision, centres, 0)
    _draw_backward(precision, centres, random)

    for one in range(size):
        for other in range(one, size):
            for component in range(n_components):
                shifts[other, component] += pulls[one, other, component] * centres[one, 0]
    _draw_backward(factor, shifts, random)
    for one in range(size):
        for component in range(n_components):
            coefficients[one, component] = shifts[one, component]
    return centres[:, 0]


@vector_kernel
def _factorise(matrices: Floats) -> None:
    """Replace each lower triangle `matrices[:, :, i]` by its Cholesky factor, with reciprocals on the diagonal."""
    left = np.empty(matrices.shape[2])
    for one in range(len(matrices)):
        for other in range(one + 1):
            for at in range(len(left)):
                left[at] = matrices[one, other, at]
            for before in range(other):
                for at in range(len(left)):
                    left[at] -= matrices[one, before, at] * matrices[other, before, at]
            for at in range(len(left)):
                if other < one:
                    matrices[one, other, at] = left[at] * matrices[other, other, at]
                else:  # rounding can take a collinear predictor's pivot below zero
                    matrices[one, one, at] = 1 / np.sqrt(max(left[at], 1e-13 * abs(matrices[one, one, at]), 1e-6))


@vector_kernel
def _solve_forward(factors: Floats, vectors: Floats, first: int) -> None:
    """Multiply each vector, which is zero before place `first`, by the inverse of its factor."""
    for one in range(first, len(factors)):
        for before in range(first, one):
            for at in range(factors.shape[2]):
                vectors[one, at] -= factors[one, before, at] * vectors[before, at]
        for at in range(factors.shape[2]):
            vectors[one, at] *= factors[one, one, at]


@vector_kernel
def _draw_backward(factors: Floats, vectors: Floats, random: np.random.Generator) -> None:
    """Turn each result of `_solve_forward` into a draw from the normal whose precision was factored."""
    for one in range(len(factors) - 1, -1, -1):
        for at in range(factors.shape[2]):
            value = vectors[one, at] + random.standard_normal()
            for after in range(one + 1, len(factors)):
                value -= factors[after, one, at] * vectors[after, at]
            vectors[one, at] = value * factors[one, one, at]


@vector_kernel
def _dot(one: Floats, other: Floats, first: int) -> float:
    total = 0.0
    for row in range(first, len(one)):
        for at in range(one.shape[1]):
            total += one[row, at] * other[row, at]
    return total


@kernel
def _draw_spreads(
    products: _Products,
    coefficients: Floats,
    centres: Floats,
    noise: float,
    spreads: Floats,
    random: np.random.Generator,
) -> None:
    """Empty components are left out here and for the variances. They repeat the prior, and would slow the chain."""
    counts = products.predictors[0, 0]
    for slot, centre in enumerate(centres):
        squares, n_used = 0.0, 0
        for component, count in enumerate(counts):
            squares += (count > 0) * (coefficients[slot, component] - centre) ** 2
            n_used += count > 0
        spreads[slot] = _drawn_spread(spreads[slot], squares, n_used, noise, random)


@kernel
def _drawn_spread(spread: float, squares: float, count: int, noise: float, random: np.random.Generator) -> float:
    """Redraw the variance of `count` values with this sum of squares, as Makalic and Schmidt (2016) do."""
    rate = random.standard_exponential() / (1 / noise + 1 / spread)
    return max((rate + squares / 2) / random.standard_gamma((count + 1) / 2), 1e-6 * noise)


@kernel
def _draw_variances(
    products: _Products, fit: Regressions, priors: Priors, column: int, random: np.random.Generator
) -> None:
    """Draw the degrees of freedom with the variances integrated out, then the variances, and then the typical one."""
    counts, own, typical = products.predictors[0, 0], fit.coefficients[column], priors.typical[column]
    squares, least = products.squares.copy(), _LEAST_VARIANCE * priors.noise[column]
    for component, count in enumerate(counts):
        for one in range(fit.sizes[column]):
            fitted = own[one, component] * products.predictors[one, one, component]
            for other in range(one):
                fitted += 2 * own[other, component] * products.predictors[one, other, component]
            squares[component] += own[one, component] * (fitted - 2 * products.with_target[one, component])
        squares[component] = max(squares[component], 0) + least * count

    freedom, best = 0.0, -np.inf
    for option in _FREEDOMS:
        score = -np.log(random.standard_exponential())  # with Gumbel noise, the best score is a draw
        prior = option / 2 * np.log(option * typical) - math.lgamma(option / 2)
        for component, count in enumerate(counts):
            if count:
                half = (option + count) / 2
                score += prior + math.lgamma(half) - half * np.log(option * typical + squares[component])
        if score > best:
            freedom, best = option, score

    shape, rate = 1.0, 1 / priors.noise[column]
    for component, count in enumerate(counts):
        variance = (freedom * typical + squares[component]) / (2 * random.standard_gamma((freedom + count) / 2))
        fit.variances[column, component] = variance
        shape, rate = shape + (count > 0) * freedom / 2, rate + (count > 0) * freedom / 2 / variance
    priors.typical[column] = max(random.standard_gamma(shape) / rate, least)


@vector_kernel
def _draw_effects(
    fit: Regressions,
    priors: Priors,
    rows: Floats,
    levels: Ints,
    level_starts: Ints,
    components: Ints,
    random: np.random.Generator,
) -> None:
    """Draw the effects of one category at a time, each from its rows' precision-weighted residuals."""
    residuals, weights = np.empty(len(rows)), np.empty(len(rows))
    precisions, sums = np.empty(len(fit.effects)), np.empty(len(fit.effects))
    for column in range(len(fit.sizes)):
        for row in range(len(rows) if fit.sizes[column] else 0):
            residual, component = _target(fit, rows, levels, row, column), components[row]
            for slot in range(fit.sizes[column]):
                residual -= fit.coefficients[column, slot, component] * rows[row, fit.predictors[column, slot]]
            residuals[row], weights[row] = residual, 1 / fit.variances[column, component]
        for category in range(levels.shape[1] if fit.sizes[column] else 0):
            own, spread, squares = (
                range(level_starts[category], level_starts[category + 1]),
                priors.effect_spreads[category, column],
                0.0,
            )
            for level in own:
                precisions[level], sums[level] = 1 / spread, -fit.effects[level, column] / spread
            for row in range(len(rows)):
                precisions[levels[row, category]] += weights[row]
                sums[levels[row, category]] += weights[row] * residuals[row]
            for level in own:  # `sums` becomes the change in the effect
                sums[level] = sums[level] / precisions[level] + random.standard_normal() / np.sqrt(precisions[level])
                fit.effects[level, column] += sums[level]
                squares += fit.effects[level, column] ** 2
            for row in range(len(rows)):
                residuals[row] -= sums[levels[row, category]]
            priors.effect_spreads[category, column] = _drawn_spread(
                spread, squares, len(own), priors.noise[column], random
            )
