"""EM and data augmentation under a full covariance: chapter 5 of Schafer, "Analysis of Incomplete Multivariate Data".

Both work on condensed rows, so a step costs the same for a thousand rows as for a billion.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from krimp_spark.arrays import Floats, starts_of
from krimp_spark.mcmc.condensed import Condensed
from krimp_spark.mcmc.normal import Parameters, Patterns, completed, hole_scatter

# The prior is Jeffreys', plus just enough to keep collinear columns and absent levels solvable.
_COEFFICIENT_RIDGE = 1e-4
_VARIANCE_FLOOR = 1e-9
_EM_STEPS = 500
_EM_LEAST_GAIN = 0.01  # of log-likelihood


class Augmentation:
    """`prior_share` is 1 / K on one of K shards."""

    def __init__(self, data: Condensed, n_predictors: int, prior_share: float = 1.0) -> None:
        # Rows with nothing observed say nothing of the parameters, and would only slow the chain.
        rows, counts, _ = data.in_canonical_order()
        informs = ~np.isnan(rows[:, n_predictors:]).all(axis=1)
        self.rows, counts = rows[informs], counts[informs]
        self.n_predictors, self.width = n_predictors, rows.shape[1] - n_predictors
        self.patterns = Patterns.of(self.rows[:, n_predictors:])
        self.counts = np.bincount(self.patterns.of_row, counts).astype(float)
        self.n_rows = self.counts.sum()
        ridges = [_COEFFICIENT_RIDGE * prior_share, _VARIANCE_FLOOR * self.n_rows]
        self.prior = np.diag(np.repeat(ridges, [n_predictors, self.width]))
        self.freedom = self.n_rows - n_predictors - (self.width + 1) * (1 - prior_share)

    @cached_property
    def mode(self) -> tuple[Parameters, float]:
        """EM's estimate, and its log-likelihood."""
        split = self.n_predictors
        design, values = np.hsplit(self.rows, [split])
        variances = np.nansum(values**2, axis=0) / np.maximum(self.counts @ ~self.patterns.missing, 1)
        parameters, best = Parameters(np.zeros((split, self.width)), np.diag(variances + _VARIANCE_FLOOR)), -np.inf
        for _ in range(_EM_STEPS):
            expected = completed(parameters, self.patterns, design, values)
            scatter, log_determinants = hole_scatter(parameters, self.patterns, self.counts)
            errors = expected - design @ parameters.coefficients
            likelihood = -(log_determinants + np.sum(errors.T @ errors * parameters.precision)) / 2
            if likelihood < best + _EM_LEAST_GAIN:
                break
            best, products = likelihood, self._products(design, expected)
            products[split:, split:] += scatter
            factor = np.linalg.cholesky(products).T
            root = factor[split:, split:]
            coefficients = np.linalg.solve(factor[:split, :split], factor[:split, split:])
            parameters = Parameters(coefficients, root.T @ root / self.n_rows)
        return parameters, best

    def chain(self, random: np.random.Generator) -> Iterator[Parameters]:
        parameters = self.mode[0]
        while True:
            parameters = self.p_step(self.i_step(parameters, random), random)
            yield parameters

    def i_step(self, parameters: Parameters, random: np.random.Generator) -> Floats:
        """The cross-products of the completed rows, distributed exactly as if each row had been completed."""
        patterns, design, values, places, freedom = self._with_spare_rows
        noise = random.standard_normal(values.shape)
        _to_bartlett_rows(noise[len(self.rows) :], places, freedom, random)
        return self._products(design, completed(parameters, patterns, design, values, noise))

    def p_step(self, products: Floats, random: np.random.Generator) -> Parameters:
        """An inverse-Wishart covariance, and then normal coefficients."""
        split, places = self.n_predictors, np.arange(self.width)
        factor, bartlett = np.linalg.cholesky(products).T, random.standard_normal((self.width, self.width))
        _to_bartlett_rows(bartlett, places, self.freedom - places, random)
        root = np.linalg.solve(bartlett.T, factor[split:, split:])
        shifted = factor[:split, split:] + random.standard_normal((split, self.width)) @ root
        return Parameters(np.linalg.solve(factor[:split, :split], shifted), root.T @ root)

    def _products(self, design: Floats, values: Floats) -> Floats:
        rows = np.hstack([design, values])
        return rows.T @ rows + self.prior

    @cached_property
    def _with_spare_rows(self) -> tuple[Patterns, Floats, Floats, np.ndarray, Floats]:
        """Condensing rotates all but a few of a pattern's rows to zero, but their holes still get noise.

        Its cross-products are Wishart, which at most `width` spare rows of zeros can carry.
        """
        n_zeroed = (self.counts - np.diff(self.patterns.starts)) * self.patterns.missing.any(axis=1)
        n_spare = np.minimum(n_zeroed, self.width).astype(np.int64)
        owners = np.repeat(np.arange(len(n_spare)), n_spare)
        places = np.arange(len(owners)) - starts_of(n_spare)[owners]
        design = np.pad(self.rows[:, : self.n_predictors], [(0, len(owners)), (0, 0)])
        values = np.vstack([self.rows[:, self.n_predictors :], np.where(self.patterns.missing[owners], np.nan, 0)])
        return Patterns.of(values), design, values, places, n_zeroed[owners] - places


def _to_bartlett_rows(normals: Floats, places: np.ndarray, freedom: Floats, random: np.random.Generator) -> None:
    """Turn each row of standard normals into row number `place` of a Wishart matrix's triangular factor."""
    normals *= np.arange(normals.shape[1]) > places[:, None]
    normals[np.arange(len(places)), places] = np.sqrt(random.chisquare(freedom))
