"""Split R-hat and effective sample size on ranks, after Vehtari and others (2021), "Rank-normalization, folding..."."""

import numpy as np
from scipy.special import ndtri

from krimp_spark.kernels.arrays import Floats


def diagnose(traces: Floats) -> tuple[Floats, Floats]:
    """R-hat and the effective sample size of each quantity in `traces[chain, draw, quantity]`."""
    halves = np.concatenate(np.split(traces, 2, axis=1))
    n_chains, n_draws, _ = halves.shape
    ranks = halves.reshape(n_chains * n_draws, -1).argsort(axis=0).argsort(axis=0)
    scores = ndtri((ranks + 5 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)

    means = scores.mean(axis=1, keepdims=True)
    spectrum = np.abs(np.fft.rfft(scores - means, 2 * n_draws, axis=1)) ** 2
    covariances = np.fft.irfft(spectrum, axis=1)[:, :n_draws].mean(axis=0) / (n_draws - 1)  # [lag, quantity]
    within = covariances[0]
    overall = within * (n_draws - 1) / n_draws + means[:, 0].var(axis=0, ddof=1)

    # Geyer's rule: sums of two neighbouring autocorrelations are positive and fall, until noise takes over.
    correlations = 1 - (within - covariances) / overall
    pairs = correlations[0 : n_draws - 1 : 2] + correlations[1::2]
    steps_per_draw = 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum(axis=0) - 1
    return np.sqrt(overall / within), len(ranks) / np.maximum(steps_per_draw, 1)
