"""The I-step, against sums over a fine grid of the holes' values."""

from itertools import product

import numpy as np
import pytest
from examples import keys
from scipy.stats import norm

from krimp_spark.mcmc.mixture.completion import complete
from krimp_spark.mcmc.mixture.parameters import BY_LEVEL, HINGE, PRODUCT, WAVE, CurveTerms, Draw, Regressions, extended

TERMS = CurveTerms(
    *map(np.array, ([PRODUCT, HINGE, BY_LEVEL, WAVE], [0, 1, 0, 1], [1, 1, 1, 1], [0, 0.3, 0, 1.0], [0, 0, 0, 2.0]))
)
LEVEL, GRID = 1, np.linspace(-12, 12, 241)


def naive_extended(rows, level):
    a, b, _ = rows.T
    return np.column_stack(
        [np.ones(len(rows)), rows, a * b, np.maximum(b - 0.3, 0), a * (level == 1), np.cos(2 * b + 1)]
    )


def some_draw(is_curved):
    """Three components over three columns and one category. The last column may have a curved regression."""
    random = np.random.default_rng(0)
    coefficients, effects = random.normal(0, 0.6, (3, 7, 3)), random.normal(0, 0.5, (2, 3))
    predictors = np.tile([0, 1, 2, 4, 5, 6, 7], (3, 1))
    straight = Regressions(
        predictors, np.array([1, 2, 3]), coefficients, random.uniform(0.6, 1.2, (3, 3)) * [[1], [1], [3]], effects
    )
    coefficients = coefficients * [[1], [1], [1], [0.3], [0.3], [0.3], [0.3]]
    curved = Regressions(
        predictors, np.array([0, 0, 7 * is_curved]), coefficients, 0.4 * straight.variances, effects * 0.8
    )
    return Draw(
        np.log([0.5, 0.3, 0.2]), np.log([[0.2, 0.5, 0.9], [0.8, 0.5, 0.1]]), straight, curved, 1 + 499 * is_curved
    )


def naive_densities(draw, rows):
    """[row, component]"""
    densities, cells = np.exp(draw.log_weights + draw.log_factors[LEVEL]), naive_extended(rows, LEVEL)
    for column in range(3):
        fit = draw.curved if draw.curved.sizes[column] else draw.straight
        slots = slice(fit.sizes[column])
        means = cells[:, fit.predictors[column, slots]] @ fit.coefficients[column, slots] + fit.effects[LEVEL, column]
        densities = densities * norm.pdf(rows[:, [column]], means, np.sqrt(fit.variances[column]))
    return densities


def test_terms_are_what_their_names_say():
    rows = np.random.default_rng(0).standard_normal((20, 3))
    levels = np.arange(20) % 2
    assert extended(rows, levels[:, None].copy(), TERMS) == pytest.approx(naive_extended(rows, levels))


@pytest.mark.parametrize("is_curved", [False, True])
@pytest.mark.parametrize("holes", [[], [0], [1], [2], [0, 1], [0, 2], [1, 2]])
def test_holes_and_components_follow_their_conditional_distribution(holes, is_curved):
    draw, row, n_rows = some_draw(is_curved), np.array([0.7, -0.4, 1.1]), 20_000
    options = np.array(list(product(*(GRID if column in holes else [row[column]] for column in range(3)))))
    densities = naive_densities(draw, options)
    chances = densities.sum(axis=1) / densities.sum()
    row[holes] = np.nan

    fills, components = complete(draw, TERMS, np.tile(row, (n_rows, 1)), np.full((n_rows, 1), LEVEL), keys(n_rows), 1)
    drawn, expected = fills.reshape(n_rows, len(holes)), options[:, holes]
    assert np.bincount(components, minlength=3) / n_rows == pytest.approx(
        densities.sum(axis=0) / densities.sum(), abs=0.015
    )
    assert drawn.mean(axis=0) == pytest.approx(chances @ expected, abs=0.035)
    assert drawn.T @ drawn / n_rows == pytest.approx(expected.T * chances @ expected, rel=0.06, abs=0.05)


def test_many_holes_do_not_favour_the_component_in_which_they_are_tight():
    variances, nothing = np.tile([1e-6, 1.0], (70, 1)), np.zeros((70, 1), int)
    fit = Regressions(nothing, np.ones(70, int), np.zeros((70, 1, 2)), variances, np.zeros((0, 70)))
    draw = Draw(np.zeros(2), np.zeros((0, 2)), fit, fit._replace(sizes=nothing[:, 0].copy()))
    rows, no_terms = np.full((1000, 70), np.nan), TERMS.take(np.zeros(0, int))
    assert complete(draw, no_terms, rows, np.zeros((1000, 0), int), keys(1000), 1)[1].mean() == pytest.approx(
        0.5, abs=0.05
    )


def test_a_rows_draws_depend_on_that_row_alone():
    random = np.random.default_rng(1)
    values, levels = random.standard_normal((50, 3)), random.integers(2, size=(50, 1))
    values[np.arange(50), random.integers(3, size=50)] = np.nan
    together, _ = complete(some_draw(True), TERMS, values, levels, keys(50), 4)
    alone, _ = complete(some_draw(True), TERMS, values[30:], levels[30:], keys(50)[30:], 4)
    assert together[30:].tolist() == alone.tolist()
