"""Which fields get a full covariance and which a low-rank one, and the chain over both."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats
from krimp_spark.mcmc.augmentation import Augmentation
from krimp_spark.mcmc.factors import FactorModel
from krimp_spark.mcmc.normal import Parameters, Patterns, completed
from krimp_spark.mcmc.statistics import SufficientStatistics
from krimp_spark.mcmc.terms import Terms

Chain = Iterator[Parameters]

_MOST_FACTORS = 30
_PAIR_SHRINKAGE = 20  # rows' worth


class Structure(NamedTuple):
    """The first fields have a full covariance. The others are regressed on them, and share some factors besides."""

    n_predictors: int
    n_full: int
    terms: Terms | None
    rank: int  # 0 if there are no others
    evidence: float  # the fewest sampled rows for each term of a regression

    @classmethod
    def of(cls, design: Floats, values: Floats, n_full: int) -> Structure:
        observed, evidence, rank, terms = ~np.isnan(values), np.inf, 0, None
        if n_full:
            terms = Terms.of(design, observed[:, :n_full])
            evidence = terms.counts.min() / (design.shape[1] + n_full)
        if n_full < values.shape[1]:
            rank = _count_factors(values[:, n_full:])
            evidence = min(evidence, observed[:, n_full:].sum(axis=0).min() / (1 + rank))
        return cls(design.shape[1], n_full, terms, rank, evidence)

    def statistics_of(self, rows: Floats) -> SufficientStatistics:
        """Factors need the rows themselves, and give each its own noise, so the draws depend on their order."""
        return SufficientStatistics(rows, np.ones(len(rows)), len(rows)) if self.rank else SufficientStatistics.of(rows)

    def chain_on(self, data: SufficientStatistics, prior_share: float) -> Callable[[np.random.Generator], Chain]:
        if self.terms and not self.rank:
            return Augmentation(data, self.terms, prior_share).chain
        splits = [self.n_predictors, self.n_predictors + self.n_full]
        design, first, rest = np.hsplit(data.rows, splits)
        if not self.terms:
            return FactorModel(design, rest, self.rank).chain
        full = Augmentation(SufficientStatistics.of(np.hstack([design, first])), self.terms, prior_share)
        # A regression on expected values has the slopes of one on the values themselves.
        expected = completed(full.mode[0], Patterns.of(first), design, first)
        factors = FactorModel(np.hstack([design, expected]), rest, self.rank)
        return lambda random: map(_joined, full.chain(random), factors.chain(random), strict=True)


def _joined(first: Parameters, rest: Parameters) -> Parameters:
    own, slopes = np.vsplit(rest.coefficients, [len(first.coefficients)])
    between = first.covariance @ slopes
    covariance = np.block([[first.covariance, between], [between.T, rest.covariance + slopes.T @ between]])
    return Parameters(np.hstack([first.coefficients, own + first.coefficients @ slopes]), covariance)


def _count_factors(values: Floats) -> int:
    """Horn's parallel analysis: the eigenvalues that stand out from those of shuffled columns. At least one."""
    observed, random = ~np.isnan(values), np.random.default_rng(0)
    together = observed.T.astype(float) @ observed + _PAIR_SHRINKAGE
    centred = np.nan_to_num(values - np.nanmean(values, axis=0))
    shuffled = centred.copy()
    for column, rows in zip(shuffled.T, observed.T, strict=True):
        column[rows] = random.permutation(column[rows])
    real, null = (
        np.linalg.eigvalsh((each.T @ each / together) * (1 - np.eye(len(together)))) for each in (centred, shuffled)
    )
    return int(np.clip(np.sum(real > 1.5 * null.max()), 1, _MOST_FACTORS))
