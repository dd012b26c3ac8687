"""Any number of rows, condensed to a few for each pattern of holes. The likelihood cannot tell them apart."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats
from krimp_spark.kernels.decorators import kernel
from krimp_spark.mcmc.normal import Patterns

_DEPENDENT = 1e-11  # a column with less than this share of its squares left is a combination of earlier ones


class SufficientStatistics(NamedTuple):
    """A pattern with more rows than there are columns keeps only the triangular factor of its cross-products."""

    rows: Floats  # predictors and then values, NaN in the holes
    counts: Floats  # their sum over a pattern is the number of rows that it stands for
    size: int  # a bound on the number of rows here, which merging never lowers

    @classmethod
    def of(cls, rows: Floats, counts: Floats | None = None) -> SufficientStatistics:
        counts = np.ones(len(rows)) if counts is None else counts
        patterns, width = Patterns.of(rows), rows.shape[1]
        totals = np.bincount(patterns.of_row, counts)
        is_kept = (totals <= width)[patterns.of_row]
        parts, part_counts = [rows[is_kept]], [counts[is_kept]]
        for pattern in np.flatnonzero(totals > width):
            members = rows[patterns.members[patterns.starts[pattern] : patterns.starts[pattern + 1]]]
            members[:, patterns.missing[pattern]] = 0
            factor = triangular_factor(members.T @ members)
            factor = factor[factor.diagonal() > 0]
            factor[:, patterns.missing[pattern]] = np.nan
            parts.append(factor)
            part_counts.append(totals[pattern] * (np.arange(len(factor)) == 0))
        return cls(np.concatenate(parts), np.concatenate(part_counts), int(np.minimum(totals, width).sum()))

    def merge(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics.of(np.concatenate([self.rows, other.rows]), np.append(self.counts, other.counts))

    def in_canonical_order(self) -> SufficientStatistics:
        """A chain gives each row its own noise, so the order must not depend on how the rows arrived."""
        order = np.lexsort(np.vstack([self.rows.T[::-1], Patterns.of(self.rows).of_row]))
        return SufficientStatistics(self.rows[order], self.counts[order], self.size)


@kernel
def triangular_factor(products: Floats) -> Floats:
    """The upper Cholesky factor, with a row of zeros for each dependent column. That makes it unique."""
    factor = np.zeros(products.shape)
    for row in range(len(products)):
        for column in range(row, len(products)):
            left = products[row, column]
            for above in range(row):
                left -= factor[above, row] * factor[above, column]
            if column == row and left <= _DEPENDENT * products[row, row]:
                break
            factor[row, column] = np.sqrt(left) if column == row else left / factor[row, row]
    return factor
