"""The weighted method's kernels against slow references, and its choices."""

from itertools import combinations

import numpy as np
import pytest
from examples import as_rows

from krimp_spark.impute.network import balance, training
from krimp_spark.impute.network.backpropagation import Course, practise
from krimp_spark.impute.network.filling import Chooser
from krimp_spark.impute.network.network import Network
from krimp_spark.impute.network.training import _Optimiser, _share, _step
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.itemsets.sets import Itemsets

# Two cells, with the values 0 to 2 and 3 to 4, and a set with the members 5 to 7. Kind 3 hides members 6 and 7.
KINDS = HoleKinds(Itemsets.of([[0, 1, 2], [3, 4], [5, 6, 7], [6, 7]]), np.array([True, True, False, False]))
ITEM_KINDS, N_ITEMS = np.array([0, 0, 0, 1, 1, 2, 2, 2]), 8


def numbers(seed=0):
    return np.random.default_rng(seed).normal(0, 0.12, Network.size(N_ITEMS, 4)).astype(np.float32)


def chances(network, items, holes, values):
    """Of a cell's values, or of one member being present."""
    sums = network.thresholds + network.weights[[*items, *(N_ITEMS + kind for kind in holes)]].sum(axis=0)
    odds = np.exp(network.biases[values] + network.votes[values] @ np.maximum(sums, 0))
    return odds / (odds.sum() + (len(values) == 1))


def loss_by_hand(network):
    """Of the row (1, 3, 5, 7), from which a lesson cuts the second cell and the gap."""
    likelihood = chances(network, [5], [0, 1, 3], [0, 1, 2])[1] * chances(network, [1, 5], [1, 3], [3, 4])[0]
    six, seven = (chances(network, [1, 3, 5], [3], [member])[0] for member in (6, 7))
    return -np.log(likelihood * (1 - six) * seven)


def test_practice_gives_the_loss_and_its_gradient():
    flat, slopes = numbers(), np.zeros_like(numbers())
    network, gradient = (Network.within(each, N_ITEMS, 4) for each in (flat, slopes))
    lessons = Itemsets.of([[1, 3]]), Itemsets.of([[6, 7]]), np.zeros(1, int)
    course = Course(as_rows([[1, 3, 5, 7]]), KINDS, ITEM_KINDS, *lessons, False)
    assert practise(network, gradient, course, np.zeros(1, int), 0, False) == pytest.approx(loss_by_hand(network), 1e-5)

    practise(network, gradient, course, np.zeros(1, int), 0, True)
    for seed in range(1, 6):
        direction = numbers(seed).astype(float) * 1e-6
        ahead, behind = (loss_by_hand(Network.within(flat + sign * direction, N_ITEMS, 4)) for sign in (1, -1))
        assert slopes @ direction == pytest.approx((ahead - behind) / 2, rel=1e-3)


def test_holes_are_drawn_in_turn_from_their_chances():
    network = Network.joined([Network.within(numbers(seed), N_ITEMS, 4) for seed in (0, 1)])
    fills = Chooser(network, KINDS, "draw", 0).fills(as_rows([[3]] * 20_000, [[0, 3]] * 20_000)).distinct()
    assert fills.size == 12
    for at in range(fills.size):
        value, *members = fills.at(at).tolist()
        six = chances(network, [3, value], [3], [6])[0]
        seven = chances(network, [3, value, *members[:1] * (6 in members)], [3], [7])[0]
        expected = chances(network, [3], [0, 3], [0, 1, 2])[value] * (six if 6 in members else 1 - six)
        assert fills.counts[at] / 20_000 == pytest.approx(expected * (seven if 7 in members else 1 - seven), abs=0.01)


def test_sharing_multiplies_by_the_priors_covariance():
    gradient, order = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32), np.array([3, 0, 4, 1])
    expected, places = gradient.copy(), np.linspace(-1, 1, 4)
    near = training._NEIGHBOURLINESS ** np.abs(np.subtract.outer(range(4), range(4)))
    expected[order] = (near + training._LEVEL + training._TREND * np.outer(places, places)) @ gradient[order]
    _share(gradient, Itemsets.of([range(4)])._replace(items=order.astype(np.int32)))
    assert gradient == pytest.approx(expected, abs=1e-5)


def test_a_step_is_adams():
    start = np.random.default_rng(0).random((6, 9)).astype(np.float32)
    optimiser, (values, gradient, average, centre, momentum, squares) = _Optimiser(*start.copy()), start
    _step(optimiser, 0.1, 0.5, 2.0, 0.25)
    slope = gradient + 0.5 * (values - centre)
    moved = values - 0.1 * (0.8 * momentum + 0.2 * slope) / (np.sqrt(2 * (0.99 * squares + 0.01 * slope**2)) + 0.01)
    assert optimiser.numbers == pytest.approx(moved, abs=1e-6)
    assert optimiser.average == pytest.approx(0.75 * average + 0.25 * moved, abs=1e-6)
    assert not optimiser.gradient.any()


def draws(random, shares):
    return (np.cumsum(shares[:, :-1], axis=1) <= random.random((len(shares), 1))).sum(axis=1)


def test_balancing_keeps_every_count_near_its_expectation():
    random = np.random.default_rng(0)
    holds, shares = random.random((600, 6)) < 0.5, random.dirichlet([1, 1, 1], 600)
    drawn = draws(random, shares)
    chosen = balance.balanced(shares, drawn, (holds @ 2 ** np.arange(6)).astype(np.uint64)[:, None], 0.3)

    def errors(values, length):
        subsets = (holds[:, list(items)].all(axis=1) for items in combinations(range(6), length))
        return np.abs([(np.eye(3)[values] - shares)[rows].sum(axis=0) for rows in subsets])

    assert errors(chosen, 0).max() < 1
    assert all(errors(chosen, length).mean() < errors(drawn, length).mean() / 3 for length in (1, 2, 3))


def test_over_many_shards_balancing_does_not_lean_to_the_likely_value():
    def lean(n_shards):
        random, excess = np.random.default_rng(0), 0
        for _ in range(20):
            holds = random.random((300, 50)) < 0.5
            shares = np.where(holds[:, :1], [0.8, 0.2], [0.2, 0.8])
            words = (holds @ 2 ** np.arange(50)).astype(np.uint64)[:, None]
            chosen = balance.balanced(shares, draws(random, shares), words, random.random(), n_shards)
            excess += np.sum(((chosen == 0) - shares[:, 0])[holds[:, 0]])
        return abs(excess)

    assert lean(20) < lean(1) / 3


def test_spreading_keeps_each_rows_chance_and_each_kind_of_rows_count():
    random = np.random.default_rng(0)
    shares, words = random.random(60) ** 3, random.integers(3, size=60).astype(np.uint64)
    chosen = np.array([balance.spread(shares, words, offset) for offset in np.arange(0.001, 1, 0.002)])
    assert chosen.mean(axis=0) == pytest.approx(shares, abs=0.003)
    assert all(np.abs((chosen - shares)[:, words == word].sum(axis=1)).max() < 1 for word in range(3))


def test_likeness_follows_from_the_shared_items():
    holds = np.random.default_rng(0).random((30, 128)) < 0.3
    words = np.packbits(holds, axis=1).view(np.uint64)
    likeness = balance._likeness(np.ascontiguousarray(words.T), np.arange(129, dtype=np.float32))
    assert (likeness == holds.astype(int) @ holds.T).all()


def test_balancing_does_not_starve_a_rare_value():
    random, shares, nothing = np.random.default_rng(0), np.tile([0.996, 0.004], (50, 1)), np.zeros((50, 1), np.uint64)
    counts = [
        balance.balanced(shares, draws(random, shares), nothing, (shard + 0.5) / 200).sum() for shard in range(200)
    ]
    assert sum(counts) == 40
