"""EM and monotone data augmentation: sections 5.3 and 6.5 of Schafer, "Analysis of Incomplete Multivariate Data".

A column's regression uses only the rows that have it or a column regressed on it, so a sparse column does not slow
the chain by being filled in everywhere. All works on condensed rows, so a step costs the same at any row count.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.kernels.decorators import kernel
from krimp_spark.mcmc.normal import Parameters, Patterns, completed, hole_scatter
from krimp_spark.mcmc.statistics import SufficientStatistics, triangular_factor
from krimp_spark.mcmc.terms import Terms

_VARIANCE_FLOOR = 1e-9  # keeps collinear and constant columns solvable
_EM_STEPS = 500
_EM_LEAST_GAIN = 0.01  # of log-likelihood


class _Rows(NamedTuple):
    patterns: Patterns
    design: Floats
    values: Floats
    needs: Flags  # [pattern, column]: whether its rows count in that column's regression
    changes: list[tuple[Ints, Ints]]  # [column]: the rows that it has and the next has not, and the reverse

    @classmethod
    def of(cls, rows: Floats, terms: Terms) -> _Rows:
        design, values = map(np.ascontiguousarray, np.hsplit(rows, [-len(terms.order)]))
        patterns = Patterns.of(values)
        needs = terms.needed_for(~patterns.missing)
        signs = _differences(needs)[patterns.of_row].T
        return cls(
            patterns, design, values, needs, [(np.flatnonzero(own > 0), np.flatnonzero(own < 0)) for own in signs]
        )

    def products(self, completed: Floats) -> Floats:
        """[column]: the cross-products of its regression's rows, less those of the next column's."""
        rows = np.hstack([self.design, completed])
        parts = ((rows[gained], rows[lost]) for gained, lost in self.changes)
        return np.array([gained.T @ gained - lost.T @ lost for gained, lost in parts])


class Augmentation:
    """Each regression has an all but flat prior. On one of K shards, `prior_share` is 1 / K.

    Inside, the columns are in the order of `terms`.
    """

    def __init__(self, data: SufficientStatistics, terms: Terms, prior_share: float = 1.0) -> None:
        self.terms, self.width, self.prior_share = terms, len(terms.order), prior_share
        self.split = split = terms.used.shape[1] - self.width
        rows, counts, _ = data.in_canonical_order()
        rows = rows[:, np.append(np.arange(split), split + terms.order)]
        informs = ~np.isnan(rows[:, split:]).all(axis=1)
        self.rows = _Rows.of(rows[informs], terms)
        self.counts = np.bincount(self.rows.patterns.of_row, counts[informs]).astype(float)
        self.n_rows = self.counts @ self.rows.needs  # in each regression
        n_flat = np.where(terms.ridges > 0, 1, terms.used.sum(axis=1))
        self.freedom = np.maximum(self.n_rows - n_flat - 2 * (1 - prior_share), 1)
        self.prior = terms.ridges[:, None] * prior_share * (np.arange(split + self.width) > 0)
        self.prior[:, split:] += _VARIANCE_FLOOR * self.n_rows.clip(1)[:, None]
        self.prior[np.arange(self.width), split + np.arange(self.width)] = _VARIANCE_FLOOR * self.n_rows.clip(1)

    @property
    def mode(self) -> tuple[Parameters, float]:
        """EM's estimate, and its log-likelihood."""
        return self._as_given(self._mode[0]), self._mode[1]

    def chain(self, random: np.random.Generator) -> Iterator[Parameters]:
        parameters = self._mode[0]
        while True:
            parameters = self.p_step(self.i_step(parameters, random), random)
            yield self._as_given(parameters)

    def i_step(self, parameters: Parameters, random: np.random.Generator) -> Floats:
        """The cross-products of the completed rows, distributed exactly as if each row had been completed."""
        rows, places, freedom = self._with_wishart_rows
        noise = random.standard_normal(rows.values.shape)
        spare = noise[len(self.rows.values) :]
        spare *= np.arange(self.width) > places[:, None]  # Bartlett's factor of a Wishart matrix
        spare[np.arange(len(spare)), places] = np.sqrt(random.chisquare(freedom))
        return rows.products(completed(parameters, rows.patterns, rows.design, rows.values, noise))

    def p_step(self, products: Floats, random: np.random.Generator) -> Parameters:
        return self._regressed(products, random.chisquare(self.freedom), random.standard_normal(self.prior.shape))

    @cached_property
    def _mode(self) -> tuple[Parameters, float]:
        patterns, design, values, needs, _ = self.rows
        variances = np.nansum(values**2, axis=0) / np.maximum(self.counts @ ~patterns.missing, 1)
        parameters, best = Parameters(np.zeros((self.split, self.width)), np.diag(variances + _VARIANCE_FLOOR)), -np.inf
        for _ in range(_EM_STEPS):
            expected = completed(parameters, patterns, design, values)
            scatter, log_determinants = hole_scatter(parameters, patterns, self.counts, _differences(needs))
            errors = expected - design @ parameters.coefficients
            likelihood = -(log_determinants + np.sum(errors.T @ errors * parameters.precision)) / 2
            if likelihood < best + _EM_LEAST_GAIN:
                break
            best, products = likelihood, self.rows.products(expected)
            products[:, self.split :, self.split :] += scatter
            parameters = self._regressed(products, self.n_rows.clip(1), np.zeros(self.prior.shape))
        return parameters, best

    def _regressed(self, products: Floats, divisors: Floats, normals: Floats) -> Parameters:
        slopes, spreads = _regressions(products, self.terms.used, self.prior, self.prior_share, divisors, normals)
        through = np.linalg.inv(np.eye(self.width) - slopes[:, self.split :])
        root = through * spreads
        return Parameters((through @ slopes[:, : self.split]).T, root @ root.T)

    def _as_given(self, parameters: Parameters) -> Parameters:
        places = np.argsort(self.terms.order)
        return Parameters(parameters.coefficients[:, places], parameters.covariance[places[:, None], places])

    @cached_property
    def _with_wishart_rows(self) -> tuple[_Rows, Ints, Floats]:
        """Condensing rotates all but a few of a pattern's rows to zero, but their holes still get noise.

        Its cross-products are Wishart, which one spare row of zeros for each column can carry.
        """
        patterns, design, values, _, _ = self.rows
        is_monotone = (patterns.missing[:, :-1] <= patterns.missing[:, 1:]).all(axis=1)
        n_zeroed = (self.counts - np.diff(patterns.starts)) * ~is_monotone
        n_spare = np.minimum(n_zeroed, self.width).astype(np.int64)
        owners = np.repeat(np.arange(len(n_spare)), n_spare)
        places = np.arange(len(owners)) - starts_of(n_spare)[owners]
        spare = np.pad(np.where(patterns.missing[owners], np.nan, 0), [(0, 0), (self.split, 0)])
        return _Rows.of(np.vstack([np.hstack([design, values]), spare]), self.terms), places, n_zeroed[owners] - places


def _differences(needs: Flags) -> Floats:
    return -np.diff(needs.astype(float), axis=1, append=0)


@kernel
def _regressions(
    products: Floats, used: Flags, prior: Floats, prior_share: float, divisors: Floats, normals: Floats
) -> tuple[Floats, Floats]:
    """Each column's slopes and residual spread. With chi-square divisors and standard normals, a posterior draw."""
    width, size = used.shape
    slopes, spreads, total = np.zeros(used.shape), np.empty(width), np.zeros((size, size))
    for column in range(width - 1, -1, -1):
        total += products[column]
        chosen = np.append(np.flatnonzero(used[column]), size - width + column)
        own, last = np.empty((len(chosen), len(chosen))), len(chosen) - 1
        for one, term in enumerate(chosen):
            for other in range(one, len(chosen)):
                own[one, other] = total[term, chosen[other]]
            own[one, one] += prior[column, term]
        # Slopes on other columns have a standard normal prior. It tells only where a term hardly varies in these rows.
        noise = triangular_factor(own)[last, last] ** 2 / max(total[0, 0], 1)
        for one in range(last):
            own[one, one] += noise * prior_share * (chosen[one] >= size - width)
        factor = triangular_factor(own)
        spreads[column] = max(factor[last, last], np.sqrt(prior[column, chosen[last]])) / np.sqrt(divisors[column])
        for one in range(last - 1, -1, -1):
            if factor[one, one] > 0:  # a shard may lack a level
                left = factor[one, last] + spreads[column] * normals[column, one]
                for other in range(one + 1, last):
                    left -= factor[one, other] * slopes[column, chosen[other]]
                slopes[column, chosen[one]] = left / factor[one, one]
    return slopes, spreads
