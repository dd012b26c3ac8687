"""What a model says of one batch's holes: draws, means and quantiles, as the data's own kind of values."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.randomness import derive, normals, row_keys, uniforms
from krimp_spark.mcmc.donors import Donors
from krimp_spark.mcmc.model import NumberModel, predictions
from krimp_spark.mcmc.normal import Parameters, Patterns, completed, hole_spreads
from krimp_spark.mcmc.scales import Scale

_CELLS = 500_000  # a map of 100 keys makes a row wide, whatever it holds
_NODES, _NODE_WEIGHTS = hermegauss(9)
# A Fibonacci lattice spreads points over the unit square as evenly as can be.
_LATTICE = (np.outer(np.arange(89), [1, 55]) % 89 + 0.5) / 89


def in_pieces(batch: pa.RecordBatch, n_fields: int) -> Iterator[pa.RecordBatch]:
    step = _CELLS // n_fields
    return (batch.slice(first, step) for first in range(0, len(batch), step))


class Filling:
    """Each method gives a matrix [row, field], of which only the cells under `holes` mean anything."""

    def __init__(self, model: NumberModel, batch: pa.RecordBatch, seed: int) -> None:
        self.model, self.keys, self.seed = model, row_keys(batch, seed), seed
        self.design, self.values = model.layout.encode(batch)
        self.holes, self.patterns = np.isnan(self.values), Patterns.of(self.values)
        self.rows_lacking = [np.flatnonzero(holes) for holes in self.holes.T]

    def draw(self, imputation: int) -> Floats:
        """The I-step, under parameter draw number `imputation`, from 0."""
        model, keys = self.model, derive(self.keys, imputation)
        scores = self._scores(model.posterior.draws[imputation], derive(keys, self.values.shape[1]))
        weights = np.random.default_rng([self.seed, imputation])  # a Bayesian bootstrap keeps the donors' draws proper
        drawn = np.zeros(self.values.shape, order="F")
        for column, (scale, rows) in enumerate(zip(model.layout.scales, self.rows_lacking, strict=True)):
            if donors := model.donors.get(column):
                levels, own_weights = uniforms(keys[rows], column), weights.exponential(size=len(donors.values))
                drawn[rows, column] = donors.pick(self._predictions(scores, column), levels, own_weights)
                scores[rows, column] = scale.to_model(drawn[rows, column])
            else:
                drawn[rows, column] = scale.to_values(scores[rows, column])
        return drawn

    def mean(self) -> Floats:
        def of_smooth(scale: Scale, centres: Floats, spreads: Floats) -> Floats:
            values = scale.to_data(centres[:, None] + spreads[:, None] * _NODES)
            return values @ (_NODE_WEIGHTS / _NODE_WEIGHTS.sum())

        return self._summary(of_smooth, lambda donors, predicted: donors.mean(predicted).mean(axis=1))

    def quantile(self, level: float) -> Floats:
        def of_donors(donors: Donors, predicted: Floats) -> Floats:
            picks = donors.pick(predicted, _LATTICE[:, 1], np.ones(len(donors.values)))
            return np.quantile(picks, level, axis=1, method="inverted_cdf")

        return self._summary(
            lambda scale, centres, spreads: scale.to_values(centres + spreads * ndtri(level)), of_donors
        )

    def _summary(
        self, of_smooth: Callable[[Scale, Floats, Floats], Floats], of_donors: Callable[[Donors, Floats], Floats]
    ) -> Floats:
        model, summary = self.model, np.zeros(self.values.shape, order="F")
        noise = model.posterior.mean.precision.diagonal() ** -0.5
        for column, (rows, (centres, spreads)) in enumerate(zip(self.rows_lacking, self._summaries(), strict=True)):
            if donors := model.donors.get(column):
                predicted, cases = _possible_predictions(centres, spreads, noise[column])
                summary[rows, column] = of_donors(donors, predicted)[cases]
            else:
                summary[rows, column] = of_smooth(model.layout.scales[column], centres, spreads)
        return summary

    def _summaries(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield, for each field, its holes' means and standard deviations on the model's scale."""
        parameters = self.model.posterior.mean
        centres = completed(parameters, self.patterns, self.design, self.values)
        spreads = hole_spreads(parameters, self.patterns)
        for column, rows in enumerate(self.rows_lacking):
            yield centres[rows, column], spreads[self.patterns.of_row[rows], column]

    def _scores(self, parameters: Parameters, keys: Words) -> Floats:
        """Draw the holes on the model's scale."""
        return completed(parameters, self.patterns, self.design, self.values, normals(keys, self.values.shape[1]))

    def _predictions(self, scores: Floats, column: int) -> Floats:
        """Predict a field's holes from all other cells of their completed rows."""
        rows = self.rows_lacking[column]
        return predictions(self.model.posterior.mean, self.design[rows], scores[rows], [column])[:, 0]


def _possible_predictions(centres: Floats, spreads: Floats, noise: float) -> tuple[Floats, Ints]:
    """Where a hole's prediction may lie, as the row's other holes are unknown too. Like holes share a case."""
    prediction_spreads, grid = np.sqrt(np.maximum(spreads**2 - noise**2, 0)), noise / 50
    distinct, cases = np.unique(np.rint(centres / grid) + 1j * np.rint(prediction_spreads / grid), return_inverse=True)
    return grid * (distinct.real[:, None] + distinct.imag[:, None] * ndtri(_LATTICE[:, 0])), cases
