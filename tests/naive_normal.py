"""Textbook versions of the normal model's kernels, a row at a time. Nothing here imports the product."""

import numpy as np
from scipy.stats import multivariate_normal


def conditional(mean, covariance, row):
    """The mean and covariance of a whole row, given its observed cells."""
    seen = ~np.isnan(row)
    slopes = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
    return mean + slopes @ (row - mean)[seen], covariance - slopes @ covariance[seen]


def log_likelihood(coefficients, covariance, design, values):
    total = 0
    for mean, row in zip(design @ coefficients, values, strict=True):
        if (seen := ~np.isnan(row)).any():
            total += multivariate_normal.logpdf(row[seen], mean[seen], covariance[np.ix_(seen, seen)])
    return total


def completed_products(coefficients, covariance, design, values, random, count):
    """The cross-products of [design, values] after an I-step on every row, `count` times over."""
    rows = []
    for predictors, row in zip(design, values, strict=True):
        drawn = random.multivariate_normal(*conditional(predictors @ coefficients, covariance, row), count)
        rows.append(np.hstack([np.tile(predictors, (count, 1)), drawn]))
    return np.einsum("rdi,rdj->dij", rows, rows)


def normal_draw(precision, shift, normals):
    return np.linalg.solve(precision, shift) + np.linalg.solve(np.linalg.cholesky(precision).T, normals)


def factor_products(design, values, weights, noise, normals):
    """Each column's cross-products of [factors, predictors, value], after each row's factors are drawn."""
    rank = normals.shape[1]
    products = np.zeros((len(noise), weights.shape[1] + 1, weights.shape[1] + 1))
    for predictors, row, own in zip(design, values, normals, strict=True):
        seen = np.flatnonzero(~np.isnan(row))
        scaled = weights[seen, :rank].T / noise[seen]
        errors = row[seen] - weights[seen, rank:] @ predictors
        factors = normal_draw(np.eye(rank) + scaled @ weights[seen, :rank], scaled @ errors, own)
        for column in seen:
            joined = np.concatenate([factors, predictors, [row[column]]])
            products[column] += np.outer(joined, joined)
    return products
