"""The normal model's kernels and samplers, against the textbook."""

from itertools import islice

import naive_normal as naive
import numpy as np
import pyarrow as pa
import pytest
from examples import keys
from scipy import signal, stats

from krimp_spark.kernels.randomness import normals, row_keys
from krimp_spark.mcmc.augmentation import Augmentation
from krimp_spark.mcmc.diagnostics import diagnose
from krimp_spark.mcmc.factors import FactorModel, _draw_weights
from krimp_spark.mcmc.normal import Parameters, Patterns, completed, hole_scatter, hole_spreads
from krimp_spark.mcmc.statistics import SufficientStatistics, triangular_factor
from krimp_spark.mcmc.terms import Terms


def example(seed, n_rows, width, missing):
    random = np.random.default_rng(seed)
    root = random.standard_normal((width + 2, width))
    parameters = Parameters(random.standard_normal((2, width)), root.T @ root / width)
    design = np.column_stack([np.ones(n_rows), random.random(n_rows) < 0.4])
    values = design @ parameters.coefficients + random.multivariate_normal([0] * width, parameters.covariance, n_rows)
    return parameters, design, np.where(random.random(values.shape) < missing, np.nan, values)


def sampler_of(design, values):
    return Augmentation(SufficientStatistics.of(np.hstack([design, values])), Terms.of(design, ~np.isnan(values)))


@pytest.mark.parametrize(("width", "missing"), [(1, 0.5), (5, 0.5), (12, 0.1), (70, 0.9)])
def test_conditionals_equal_the_textbook(width, missing):
    parameters, design, values = example(width, 60, width, missing)
    patterns, covariance = Patterns.of(values), parameters.covariance
    rows = zip(design @ parameters.coefficients, values, strict=True)
    means, covariances = map(
        np.array, zip(*(naive.conditional(mean, covariance, row) for mean, row in rows), strict=True)
    )
    counts = np.diff(patterns.starts).astype(float)
    scatter, log_determinants = hole_scatter(parameters, patterns, counts, np.ones((len(counts), 1)))

    assert completed(parameters, patterns, design, values) == pytest.approx(means)
    spreads = hole_spreads(parameters, patterns)[patterns.of_row]
    assert spreads**2 == pytest.approx(np.einsum("rii->ri", covariances), abs=1e-9)
    assert scatter[0] == pytest.approx(covariances.sum(axis=0), abs=1e-9)
    blocks = (covariance[np.ix_(seen, seen)] for seen in ~np.isnan(values))
    assert log_determinants == pytest.approx(sum(np.linalg.slogdet(block)[1] for block in blocks))


def test_the_factor_skips_dependent_columns():
    rows = np.random.default_rng(0).standard_normal((9, 4))
    assert triangular_factor(rows.T @ rows) == pytest.approx(np.linalg.cholesky(rows.T @ rows).T)
    rows[:, 2] = rows[:, 0] - rows[:, 1]
    factor = triangular_factor(rows.T @ rows)
    assert not factor[2].any()
    assert factor.T @ factor == pytest.approx(rows.T @ rows)


def test_condensed_parts_merge_into_the_whole():
    rows = np.hstack(example(0, 400, 5, 0.3)[1:])
    whole = SufficientStatistics.of(rows).in_canonical_order()
    one, two, three = map(SufficientStatistics.of, np.array_split(np.random.default_rng(1).permutation(rows), [9, 250]))
    merged = three.merge(one).merge(two).in_canonical_order()
    assert len(whole.rows) <= whole.size == merged.size < 200
    assert merged.rows == pytest.approx(whole.rows, nan_ok=True)
    assert merged.counts.tolist() == whole.counts.tolist()


def test_the_condensed_i_step_is_distributed_as_one_on_every_row():
    parameters, design, values = example(2, 300, 3, np.array([0.25, 0.35, 0.45]))
    sampler, random = sampler_of(design, values), np.random.default_rng(0)
    ours = np.array([sampler.i_step(parameters, random) for _ in range(3000)])
    assert sampler.terms.order.tolist() == [0, 1, 2]
    assert len(sampler.rows.values) < 40
    for depth in (1, 2):
        rows = ~np.isnan(values[:, depth]) & np.isnan(values[:, depth + 1 :]).all(axis=1)
        theirs = naive.completed_products(*parameters, design[rows], values[rows], random, 3000)
        for row, column in zip(*np.triu_indices(3 + depth), strict=True):
            if theirs[:, row, column].std() > 1e-3:
                assert stats.ks_2samp(ours[:, depth, row, column], theirs[:, row, column]).pvalue > 1e-3
            else:
                assert ours[0, depth, row, column] == pytest.approx(theirs[0, row, column])


def test_em_finds_the_likeliest_parameters():
    _, design, values = example(3, 200, 3, 0.3)
    (coefficients, covariance), reported = sampler_of(design, values).mode
    best = naive.log_likelihood(coefficients, covariance, design, values)
    assert reported - np.isfinite(values).sum() * np.log(2 * np.pi) / 2 == pytest.approx(best, abs=0.05)
    for nudged in (
        (coefficients + 0.05, covariance),
        (coefficients - 0.05, covariance),
        (coefficients, covariance * 1.1),
    ):
        assert naive.log_likelihood(*nudged, design, values) < best


def test_the_p_step_draws_from_the_known_posterior_of_complete_data():
    _, design, values = example(4, 20, 2, 0)
    chain = sampler_of(design, values).chain(np.random.default_rng(0))
    coefficients, covariances = map(np.array, zip(*islice(chain, 3000), strict=True))
    terms = np.column_stack([design, values[:, 0]])
    fitted, squares = np.linalg.lstsq(terms, values[:, 1])[:2]
    errors = np.sqrt(squares[0] / 17 * np.linalg.inv(terms.T @ terms).diagonal())
    slopes = covariances[:, 0, 1] / covariances[:, 0, 0]
    drawn = np.column_stack([coefficients[:, :, 1] - slopes[:, None] * coefficients[:, :, 0], slopes])
    noise = covariances[:, 1, 1] - slopes * covariances[:, 0, 1]
    assert stats.kstest(squares / noise, stats.chi2(17).cdf).pvalue > 1e-3
    assert stats.kstest((drawn - fitted) / errors, stats.t(17).cdf).pvalue.min() > 1e-3


@pytest.mark.parametrize("is_dense", [False, True])
def test_factor_steps_equal_the_textbook(monkeypatch, is_dense):
    monkeypatch.setattr("krimp_spark.mcmc.factors._DENSE", 1 - is_dense)
    _, design, values = example(5, 40, 9, 0.4)
    model, random = FactorModel(design, values, 3), np.random.default_rng(0)
    weights, noise, draws = random.standard_normal((9, 5)), random.random(9) + 0.5, random.standard_normal((40, 3))
    by_length = np.argsort(np.sum(~np.isnan(values), axis=1), kind="stable")
    model.cells.draw_factors(weights, noise, draws if is_dense else draws[by_length], model.products)
    assert model.products == pytest.approx(naive.factor_products(design, values, weights, noise, draws))

    centres, precisions, draws = random.standard_normal(5), random.random(5), random.standard_normal((9, 5))
    _draw_weights(model.products, noise, centres, precisions, draws, weights)
    for own, scaled, draw in zip(weights, model.products / noise[:, None, None], draws, strict=True):
        shift = scaled[-1, :-1] + precisions * centres
        assert own == pytest.approx(naive.normal_draw(scaled[:-1, :-1] + np.diag(precisions), shift, draw))


def test_the_factor_model_recovers_a_sparse_matrix():
    random = np.random.default_rng(0)
    loadings, means = random.normal(0.3, 0.5, (30, 2)), random.standard_normal(30)
    covariance = loadings @ loadings.T + 0.3 * np.eye(30)
    values = np.where(random.random((4000, 30)) < 0.8, np.nan, random.multivariate_normal(means, covariance, 4000))
    draws = list(islice(FactorModel(np.ones((4000, 1)), values, 2).chain(random), 100, 200))
    found_means, found = (np.mean(parts, axis=0) for parts in zip(*draws, strict=True))
    assert np.abs(found_means[0] - means).max() < 0.15  # the standard error of each is about 0.04
    assert np.abs(found - covariance).mean() < 0.03


def test_diagnostics_measure_autocorrelation_and_notice_a_stray_chain():
    noise = np.random.default_rng(0).standard_normal((4, 4000, 3))
    noise[:, :, 1] = signal.lfilter([1], [1, -0.8], noise[:, :, 1])
    noise[0, :, 2] += 1
    rhats, sizes = diagnose(noise)
    assert sizes[:2] == pytest.approx([16_000, 16_000 / 9], rel=0.15)
    assert rhats[:2].max() < 1.01 < 1.08 < rhats[2]


def test_keyed_normals_are_standard_and_independent():
    drawn = normals(keys(20_000), 3)
    assert stats.kstest(drawn.ravel(), "norm").pvalue > 1e-3
    assert np.corrcoef(drawn.T) == pytest.approx(np.eye(3), abs=0.03)


def test_keyed_normals_have_the_shape_of_the_bell_out_to_its_tails():
    drawn, edges = normals(keys(4), 2_000_000), np.r_[-np.inf, np.linspace(-4.4, 4.4, 177), np.inf]
    assert stats.chisquare(np.histogram(drawn, edges)[0], np.diff(stats.norm.cdf(edges)) * drawn.size).pvalue > 1e-3


def test_a_key_follows_from_the_text_of_the_id():
    numbers = pa.record_batch({"id": np.arange(5000)})
    assert row_keys(numbers[7:9], 1).tolist() == row_keys(pa.record_batch({"id": ["7", "8"]}), 1).tolist()
    assert len({*row_keys(numbers, 1), *row_keys(numbers, 2)}) == 10_000
