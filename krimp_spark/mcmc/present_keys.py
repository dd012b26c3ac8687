"""Filling only some of what rows lack, such as the keys that a map has with a null. The other fields are left out.

A normal distribution's margin is its own mean and covariance without the other fields. So a row costs only what its
own keys do, however many the model has.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Flags, Floats, Ints, Words
from krimp_spark.kernels.decorators import kernel
from krimp_spark.kernels.randomness import mix, normal, row_keys
from krimp_spark.mcmc.filling import Filling
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.normal import Parameters


class PresentKeysFilling(Filling):
    def __init__(self, model: NumberModel, batch: pa.RecordBatch, seed: int, holes: Flags) -> None:
        self.model, self.keys, self.seed, self.holes = model, row_keys(batch, seed), seed, holes
        self.design, self.values = model.layout.encode(batch)
        self.rows_lacking = [np.flatnonzero(own) for own in holes.T]
        self._centres, self._spreads, _ = self._conditionals(model.posterior.mean, self.keys)

    def _summaries(self) -> Iterator[tuple[Floats, Floats]]:
        return zip(self._centres, self._spreads, strict=True)

    def _scores(self, parameters: Parameters, keys: Words) -> Floats:
        scores = np.zeros(self.holes.shape, order="F")
        scores.T[self.holes.T] = np.concatenate(self._conditionals(parameters, keys)[2])
        return scores

    def _predictions(self, scores: Floats, column: int) -> Floats:
        """The fields that are left out would explain a part of each hole's error. The rest is its own noise."""
        own_share = 1 / (self.model.posterior.mean.precision[column, column] * self._spreads[column] ** 2)
        errors = scores[self.rows_lacking[column], column] - self._centres[column]
        return self._centres[column] + errors * np.sqrt(np.maximum(1 - own_share, 0))

    def _conditionals(self, parameters: Parameters, keys: Words) -> list[list[Floats]]:
        """Return the holes' means, standard deviations and joint draws, each by field."""
        starts = np.cumsum([0, *map(len, self.rows_lacking)])
        moments = parameters.coefficients, parameters.covariance
        found = conditionals(self.design, self.values, self.holes, moments, keys, starts)
        return [np.split(own, starts[1:-1]) for own in found]


@kernel
def conditionals(
    design: Floats, values: Floats, holes: Flags, parameters: tuple[Floats, Floats], keys: Words, starts: Ints
) -> Floats:
    """Return [mean, standard deviation or draw; hole]. Field f's holes start at `starts[f]`, in the order of the rows.

    With the observed cells first, the Cholesky factor turns them into standard scores. Zeros in the holes' place then
    give the conditional means, and random scores a draw.
    """
    (coefficients, covariance), width = parameters, values.shape[1]
    found, places = np.empty((3, starts[-1])), starts.copy()
    fields, factor, scores = np.empty(width, np.int64), np.empty((width, width)), np.empty(width)
    for row in range(len(values)):
        n_observed = 0
        for field in range(width):
            fields[n_observed] = field
            n_observed += not np.isnan(values[row, field])
        size = n_observed
        for field in range(width):
            if holes[row, field]:
                fields[size], size = field, size + 1
        for one in range(size if size > n_observed else 0):
            field, centre, variance, shift = fields[one], 0.0, 0.0, 0.0
            for predictor in range(design.shape[1]):
                centre += design[row, predictor] * coefficients[predictor, field]
            for other in range(one + 1):
                left = covariance[field, fields[other]]
                for before in range(other):
                    left -= factor[one, before] * factor[other, before]
                factor[one, other] = np.sqrt(max(left, 1e-18)) if one == other else left / factor[other, other]
                if other < min(one, n_observed):
                    centre += factor[one, other] * scores[other]
            if one < n_observed:
                scores[one] = (values[row, field] - centre) / factor[one, one]
                continue
            scores[one] = normal(mix(keys[row], field))
            for other in range(n_observed, one + 1):
                variance += factor[one, other] ** 2
                shift += factor[one, other] * scores[other]
            found[0, places[field]], found[1, places[field]] = centre, np.sqrt(variance)
            found[2, places[field]] = centre + shift
            places[field] += 1
    return found
