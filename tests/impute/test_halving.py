import numpy as np
import pytest
from examples import keys

from krimp_spark.impute import halving
from krimp_spark.kernels.randomness import uniforms


def example(n_rows):
    random = np.random.default_rng(0)
    numbers = random.standard_normal((n_rows, 3))
    numbers[random.random(numbers.shape) < 0.3] = np.nan
    return numbers, random.standard_normal((np.isnan(numbers).sum(), 8))


def completions(numbers, candidates):
    """[row, candidate, column]"""
    rows = np.repeat(numbers[:, :, None], candidates.shape[1], axis=2)
    rows[np.isnan(numbers)] = candidates
    return rows.transpose(0, 2, 1)


def test_each_winner_is_the_one_that_leaves_the_smaller_error():
    numbers, candidates = example(200)
    rows, chosen = completions(numbers, candidates), halving.balanced_candidates(numbers, candidates, keys(200))
    features = [halving._features(rows[..., at], own[~np.isnan(own)]) for at, own in enumerate(numbers.T)]
    features = np.stack([*features, np.ones_like(features[0])], axis=-1)
    products, errors = features[..., None] * features[..., None, :], np.zeros((3, 2, 4, 4))
    order = [row for row in np.argsort(keys(200)) if np.isnan(numbers[row]).any()]
    for row in order:
        left = list(range(8))
        for turn in range(3):
            winners = []
            for match, pair in enumerate(zip(left[::2], left[1::2], strict=True)):
                difference = products[row, pair[0]] - products[row, pair[1]]
                lean = np.sum(errors[turn] * difference)
                winner = int(lean > 0 if lean else uniforms(keys(200), halving._STREAM + match)[row] < 0.5)
                errors[turn] += (1 - 2 * winner) * difference
                winners.append(pair[winner])
            left = winners
        assert [chosen[row]] == left


def test_sums_of_products_come_out_as_the_candidates_mean_does():
    numbers, candidates = example(20_000)
    rows, chosen = completions(numbers, candidates), halving.balanced_candidates(numbers, candidates, keys(20_000))
    expected, picked = np.einsum("rci,rcj->ij", rows, rows) / 8, rows[np.arange(20_000), chosen]
    assert np.abs(picked.T @ picked - expected).max() < np.abs(rows[:, 0].T @ rows[:, 0] - expected).max() / 4
    assert np.mean(np.abs(picked[np.isnan(numbers)]) > 2) == pytest.approx(np.mean(np.abs(candidates) > 2), abs=0.005)
