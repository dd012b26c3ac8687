import numpy as np
import pytest
from examples import keys

from krimp_spark.mcmc.present_keys import conditionals


@pytest.fixture
def parameters():
    random = np.random.default_rng(0)
    root = random.normal(size=(5, 5))
    return random.normal(size=(2, 5)), root @ root.T + np.eye(5)


def filled(design, values, holes, parameters):
    """[mean, standard deviation or draw; row; field]"""
    found, starts = np.zeros((3, *holes.T.shape)), np.cumsum([0, *holes.sum(axis=0)])
    found[:, holes.T] = conditionals(design, values, holes, parameters, keys(len(values)), starts)
    return found.transpose(0, 2, 1)


def naive(design, values, holes, parameters):
    (coefficients, covariance), seen = parameters, ~np.isnan(values)
    slopes, means = covariance[holes][:, seen] @ np.linalg.inv(covariance[seen][:, seen]), design @ coefficients
    return means[holes] + slopes @ (values - means)[seen], (covariance[holes] - slopes @ covariance[seen])[:, holes]


def test_means_and_spreads_are_those_of_the_textbook_formula(parameters):
    random = np.random.default_rng(1)
    design, kinds = random.normal(size=(60, 2)), random.integers(3, size=(60, 5))
    values, holes = np.where(kinds == 0, random.normal(size=(60, 5)), np.nan), kinds == 1
    means, spreads, _ = filled(design, values, holes, parameters)
    for row, own in enumerate(holes):
        mean, covariance = naive(design[row], values[row], own, parameters)
        assert means[row, own] == pytest.approx(mean)
        assert spreads[row, own] ** 2 == pytest.approx(covariance.diagonal())


def test_a_rows_holes_are_drawn_jointly(parameters):
    row = np.ones(2), np.array([np.nan, 2, np.nan, np.nan, -1]), np.array([True, False, False, True, False])
    draws = filled(*(np.tile(own, (40_000, 1)) for own in row), parameters)[2][:, row[2]]
    mean, covariance = naive(*row, parameters)
    assert draws.mean(axis=0) == pytest.approx(mean, abs=0.05)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.1)
