"""Balancing against slow references, and the counts that it should keep."""

from itertools import combinations

import numpy as np
import pytest

from krimp_spark.impute.network import balance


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


def test_systematic_sampling_keeps_each_rows_probability_and_each_kind_of_rows_count():
    random = np.random.default_rng(0)
    shares, words = random.random(60) ** 3, random.integers(3, size=60).astype(np.uint64)
    chosen = np.array([balance.systematic_sample(shares, words, offset) for offset in np.arange(0.001, 1, 0.002)])
    assert chosen.mean(axis=0) == pytest.approx(shares, abs=0.003)
    assert all(np.abs((chosen - shares)[:, words == word].sum(axis=1)).max() < 1 for word in range(3))


def test_similarity_follows_from_the_shared_items():
    holds = np.random.default_rng(0).random((30, 128)) < 0.3
    words = np.packbits(holds, axis=1).view(np.uint64)
    similarity = balance._similarity(np.ascontiguousarray(words.T), np.arange(129, dtype=np.float32))
    assert (similarity == holds.astype(int) @ holds.T).all()


def test_balancing_does_not_starve_a_rare_value():
    random, shares, nothing = np.random.default_rng(0), np.tile([0.996, 0.004], (50, 1)), np.zeros((50, 1), np.uint64)
    counts = [
        balance.balanced(shares, draws(random, shares), nothing, (shard + 0.5) / 200).sum() for shard in range(200)
    ]
    assert sum(counts) == 40


def test_quotas_are_met_by_the_rows_that_lose_least():
    shares = np.array([[0.7, 0.1, 0.2], [0.3, 0.1, 0.6], [0.5, 0.1, 0.4], [0.1, 0.1, 0.8], [0.5, 0.1, 0.4]])
    chosen = np.array([0, 0, 0, 1, 0])
    balance._meet_quotas(shares, chosen, np.array([2, 1, 2]))
    assert chosen.tolist() == [0, 2, 2, 1, 0]


def naive_swaps(similarity, shares, chosen, likelihood_weight, penalty_rate):
    """Compute the whole objective for every possible swap."""
    penalties, rows = -likelihood_weight * np.log(shares), np.arange(len(chosen))

    def errors(values):
        return np.eye(len(shares))[values].T - shares

    def objective(values):
        return np.sum(errors(values) @ similarity * errors(values)) / 2 + penalties[values, rows].sum()

    for sweep in range(balance._SWEEPS):
        if sweep:
            penalties += penalty_rate * errors(chosen) @ (similarity - np.diag(np.diag(similarity)))
        for row in rows:
            if shares[chosen[row], row] <= 0.9:
                swapped = np.tile(chosen, (len(rows), 1))
                swapped[:, row], swapped[rows, rows] = chosen, chosen[row]
                chosen = min([chosen, *swapped], key=objective)
    return chosen


@pytest.mark.parametrize("penalty_rate", [0.0, 0.5])
def test_each_row_takes_the_swap_that_lowers_the_objective_most(penalty_rate):
    random = np.random.default_rng(0)
    holds, shares = random.random((40, 12)) < 0.5, random.dirichlet([0.6] * 3, 40) * 0.97 + 0.01
    similarity, chosen = np.exp(holds.astype(int) @ holds.T / 3 - 2), draws(random, shares)
    expected = naive_swaps(similarity, shares.T, chosen.copy(), 0.04, penalty_rate)
    balance._swap(similarity.astype(np.float32), np.ascontiguousarray(shares.T, np.float32), chosen, 0.04, penalty_rate)
    assert chosen.tolist() == expected.tolist()
