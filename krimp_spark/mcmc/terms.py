"""A full covariance as a chain of regressions, each column on the predictors and on the better observed columns.

A term that the data say next to nothing about is left out, for that column alone. So a column that only some
kinds of row have, or two that are never seen together, cost the others nothing.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.mcmc.statistics import triangular_factor

_LEAST_ROWS = 3
_LEAST_OVERLAP = 0.02  # of a column's own rows
_FAR_RARER = 0.05


class Terms(NamedTuple):
    order: Ints  # the columns, from most observed to least
    used: Flags  # [place in that order, term]; the terms are the predictors, and then the columns in that order
    ridges: Floats  # [place]: the prior precision of the slopes, in rows' worth
    counts: Floats  # [place]: observed rows

    @classmethod
    def of(cls, design: Floats, observed: Flags) -> Terms:
        order = np.argsort(-observed.sum(axis=0), kind="stable")
        observed = observed[:, order]
        together = observed.T.astype(float) @ observed
        counts = together.diagonal()
        columns = np.tril(together >= np.maximum(_LEAST_ROWS, _LEAST_OVERLAP * counts)[:, None], -1)
        used = np.hstack([[_informative(design[rows]) for rows in observed.T], columns])
        # With hardly more rows than terms, expect the terms together to explain about half.
        n_terms = used.sum(axis=1)
        ridges = np.where(counts < n_terms + _LEAST_ROWS, n_terms, 0.0)
        return cls(order, used, ridges, counts.copy())

    def needed_for(self, observed: Flags) -> Flags:
        """[row, place]: the observed columns, and all that they are regressed on, directly or not.

        A far rarer column does not count: it would tell the other next to nothing, and could stall its chain.
        """
        needed, width = observed.copy(), len(self.order)
        for place in reversed(range(width)):
            needed[needed[:, place]] |= self.used[place, -width:] & (self.counts[place] >= _FAR_RARER * self.counts)
        return needed


def _informative(design: Floats) -> Flags:
    """The predictors that these rows show often enough, and that earlier ones do not imply."""
    design = design * (design.sum(axis=0) >= min(_LEAST_ROWS, len(design)))
    return triangular_factor(design.T @ design).diagonal() > 0
