"""Predictive mean matching, for columns with a spike: a hole takes the value of a row that is predicted alike."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints


class Donors(NamedTuple):
    """Observed values, in pools of rows that have about the same prediction from all their other cells."""

    predictions: Floats  # each donor's pool's, ascending
    values: Floats  # ascending within a pool

    @classmethod
    def of(cls, predictions: Floats, values: Floats, noise: float) -> Donors:
        """Pools are narrow beside both the noise and the signal, so that they blur neither."""
        width = min(noise, predictions.std()) * max(0.5, 3 / np.sqrt(len(values))) + 1e-6
        _, pools, sizes = np.unique(np.rint(predictions / width), return_inverse=True, return_counts=True)
        order = np.lexsort([values, pools])
        return cls((np.bincount(pools, predictions) / sizes)[pools[order]], values[order])

    def pick(self, predictions: Floats, quantiles: Floats, weights: Floats) -> Floats:
        """For each prediction, a quantile of the nearest pool, whose donors count by `weights`."""
        starts, pools = self._nearest(predictions)
        reach = np.append(0, np.cumsum(weights))
        before, through = reach[starts[pools]], reach[starts[pools + 1]]
        chosen = np.searchsorted(reach, before + quantiles * (through - before), "right") - 1
        return self.values[np.minimum(chosen, starts[pools + 1] - 1)]

    def mean(self, predictions: Floats) -> Floats:
        starts, pools = self._nearest(predictions)
        return (np.add.reduceat(self.values, starts[:-1]) / np.diff(starts))[pools]

    def _nearest(self, predictions: Floats) -> tuple[Ints, Ints]:
        centres, starts = np.unique(self.predictions, return_index=True)
        return np.append(starts, len(self.values)), np.searchsorted((centres[1:] + centres[:-1]) / 2, predictions)
