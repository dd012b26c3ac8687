"""The P-step, against the posterior written out in full."""

import numpy as np
import pytest

from krimp_spark.mcmc.mixture import regressions
from krimp_spark.mcmc.mixture.gating import redraw_gating
from krimp_spark.mcmc.mixture.parameters import Regressions
from krimp_spark.mcmc.mixture.regressions import Priors, redraw


def test_coefficients_are_drawn_from_their_joint_posterior():
    random, variances, spreads = np.random.default_rng(0), np.array([0.5, 2.0, 1.0]), np.array([0.3, 0.02])
    designs = [np.c_[np.ones(count), random.normal(1, 1, count)] for count in (9, 4, 0)]
    targets = [random.normal(2, 1, len(design)) for design in designs]
    parts = [(design.T @ design, design.T @ own, own @ own) for design, own in zip(designs, targets, strict=True)]
    products = regressions._Products(*(np.stack(each, axis=-1) for each in zip(*parts, strict=True)))

    prior = np.kron(np.full((3, 3), regressions._CENTRE_VARIANCE), np.eye(2)) + np.kron(np.eye(3), np.diag(spreads))
    precision, shift = np.linalg.inv(prior), np.zeros((3, 2))
    for component, (squares, with_target, _) in enumerate(parts):
        own = slice(2 * component, 2 * component + 2)
        precision[own, own] += squares / variances[component]
        shift[component] = with_target / variances[component]

    drawn = np.empty((20_000, 2, 3))
    for coefficients in drawn:
        regressions._draw_coefficients(products, variances, spreads, coefficients, random)
    drawn = drawn.transpose(0, 2, 1).reshape(-1, 6)
    assert drawn.mean(axis=0) == pytest.approx(np.linalg.solve(precision, shift.ravel()), abs=0.02)
    assert np.cov(drawn.T) == pytest.approx(np.linalg.inv(precision), abs=0.02)


def test_what_differs_between_components_is_kept_and_the_rest_is_pooled():
    random, n_rows = np.random.default_rng(0), 4000
    components, levels = random.integers(8, size=n_rows), random.integers(3, size=(n_rows, 1))
    slopes, noise, effects = np.linspace(-1, 1, 8), np.linspace(0.2, 0.6, 8), np.array([-1.0, 0, 1])
    a, b = random.standard_normal((2, n_rows))
    y = slopes[components] * a + 0.5 * b + effects[levels[:, 0]] + random.normal(0, noise[components])
    fit = Regressions(
        np.tile([0, 1, 2], (3, 1)), np.array([0, 0, 3]), np.zeros((3, 3, 8)), np.ones((3, 8)), np.zeros((3, 3))
    )
    priors, rows = Priors.initial(np.ones(3), 3, 1), np.c_[np.ones(n_rows), a, b, y]
    for _ in range(60):
        redraw(fit, priors, rows, levels, np.array([0, 3]), components, 1, random)
    assert fit.coefficients[2, 1] == pytest.approx(slopes, abs=0.1)
    assert fit.coefficients[2, 2] == pytest.approx(0.5, abs=0.05)
    assert np.sqrt(fit.variances[2]) == pytest.approx(noise, rel=0.15)
    assert np.diff(fit.effects[:, 2]) == pytest.approx(1, abs=0.06)
    assert priors.spreads[2, 2] < priors.spreads[2, 1] / 100


def test_gating_is_a_logistic_regression_that_counts_like_categories_once():
    random = np.random.default_rng(0)
    kind, noise = random.integers(2, size=(2, 2000))
    components = np.where(random.random(2000) < 0.2 + 0.5 * kind, 0, random.integers(1, 6, size=2000))
    levels, weights, factors, chances = np.column_stack([kind, 2 + kind, 4 + noise]), np.ones(6), np.ones((6, 6)), []
    for _ in range(150):
        redraw_gating(weights, factors, levels, np.array([0, 2, 4, 6]), components, random)
        rates = weights * factors[[[0, 2, 4], [0, 2, 5], [1, 3, 4]]].prod(axis=1)
        chances.append(rates[:, 0] / rates.sum(axis=1))
    assert np.mean(chances[50:], axis=0) == pytest.approx([0.2, 0.2, 0.7], abs=0.03)
    assert np.std(chances[50:], axis=0)[0] == pytest.approx(np.sqrt(0.2 * 0.8 / 1000), rel=0.4)
