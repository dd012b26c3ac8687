"""The optimiser against slow references."""

import numpy as np
import pytest
from examples import as_rows

from krimp_spark.impute.network import training
from krimp_spark.impute.network.backpropagation import TrainingSet, backpropagate
from krimp_spark.impute.network.network import Network
from krimp_spark.impute.network.training import _adam_step, _epoch, _Optimiser, _Schedule, _smooth
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.itemsets.sets import Itemsets


def test_smoothing_multiplies_by_the_priors_covariance():
    gradient, order = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32), np.array([3, 0, 4, 1])
    expected, places = gradient.copy(), np.linspace(-1, 1, 4)
    near = training._CORRELATION ** np.abs(np.subtract.outer(range(4), range(4)))
    expected[order] = (near + training._LEVEL + training._TREND * np.outer(places, places)) @ gradient[order]
    _smooth(gradient, Itemsets.of([range(4)])._replace(items=order.astype(np.int32)))
    assert gradient == pytest.approx(expected, abs=1e-5)


def test_a_step_is_adams():
    start = np.random.default_rng(0).random((6, 9)).astype(np.float32)
    optimiser, (values, gradient, average, centre, momentum, squares) = _Optimiser(*start.copy()), start
    _adam_step(optimiser, 0.1, 0.5, 2.0, 0.25)
    slope = gradient + 0.5 * (values - centre)
    moved = values - 0.1 * (0.8 * momentum + 0.2 * slope) / (np.sqrt(2 * (0.99 * squares + 0.01 * slope**2)) + 0.01)
    assert optimiser.parameters == pytest.approx(moved, abs=1e-6)
    assert optimiser.average == pytest.approx(0.75 * average + 0.25 * moved, abs=1e-6)
    assert not optimiser.gradient.any()


def test_an_epoch_is_a_smoothed_step_for_each_batch():
    kinds, nothing = HoleKinds(Itemsets.of([[0, 1, 2], [3, 4]]), np.ones(2, bool)), Itemsets.of([[]])
    rows, runs = as_rows([[row % 3, 3 + row % 2] for row in range(10)]), Itemsets.of([[0, 1, 2]])
    data = TrainingSet(rows, kinds, np.array([0, 0, 0, 1, 1]), kinds.is_cell, nothing, nothing, np.zeros(1, int), False)
    start = np.random.default_rng(0).random((6, Network.size(5, 2)), np.float32) / 10
    fast, slow = _Optimiser(*start.copy()), _Optimiser(*start.copy())
    _epoch(
        fast, *(Network.view_of(flat, 5, 2) for flat in fast[:2]), data, runs, np.arange(10), _Schedule(4, 1, 3, 0.5)
    )

    network, gradient = (Network.view_of(flat, 5, 2) for flat in slow[:2])
    for step, batch in enumerate(np.split(np.arange(10), [4, 8]), 4):  # of 9 steps in all
        backpropagate(network, gradient, data, batch, step, True)
        _smooth(gradient.input_weights, runs)
        _smooth(gradient.output_weights, runs)
        rate = training._LEARNING_RATE * (0.05 + 1.5 * (1 - step / 9))
        _adam_step(slow, rate, 0.5, 1 / (1 - 0.99**step), max(1 / 3, 2 / (step + 1)))
    assert np.array(fast) == pytest.approx(np.array(slow), abs=1e-5)
