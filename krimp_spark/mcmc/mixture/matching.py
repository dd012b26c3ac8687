"""Turning a mixture's smooth draws into the values of a column that takes only some, such as zeros and list prices."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats
from krimp_spark.mcmc.scales import Scale

_MOST_VALUES, _FEW_VALUES = 2_000, 20
_MOST_SINGLE = 0.1  # the share of a discrete column's cells whose value occurs once, which is the chance of a new one


class Matching(NamedTuple):
    """A draw from `cuts[i]` up to `cuts[i + 1]`, on the model's scale, becomes `values[i]`.

    The cuts are set so that draws for the observed cells take each value as often as those cells do.
    """

    cuts: Floats
    values: Floats

    @classmethod
    def of(cls, draws: Floats, observed: Floats) -> Matching:
        observed = np.sort(observed)
        size = min(len(observed), _MOST_VALUES)
        values, counts = np.unique(
            observed[((np.arange(size) + 0.5) * len(observed) / size).astype(int)], return_counts=True
        )
        cuts = np.quantile(draws, np.append(0, np.cumsum(counts)) / size)
        if len(values) <= _FEW_VALUES:
            cuts[[0, -1]] = -np.inf, np.inf
        return cls(cuts, values)

    def to_values(self, scores: Floats, scale: Scale) -> Floats:
        """A draw beyond the outer cuts belongs to a row unlike any observed one, and may leave the observed range."""
        values = self.values[np.searchsorted(self.cuts[1:-1], scores)]
        for beyond, outer in ((scores < self.cuts[0], np.minimum), (scores > self.cuts[-1], np.maximum)):
            values[beyond] = outer(values[beyond], scale.to_values(scores[beyond]))
        return values


def is_discrete(observed: Floats, scale: Scale) -> bool:
    counts = np.unique(observed, return_counts=True)[1]
    return scale.from_donors or np.sum(counts == 1) <= _MOST_SINGLE * len(observed)
