"""A fitted mixture, and what it says of a batch's holes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Floats, Words
from krimp_spark.kernels.randomness import derive
from krimp_spark.mcmc.mixture.categories import Category, levels_of
from krimp_spark.mcmc.mixture.completion import complete
from krimp_spark.mcmc.mixture.matching import Matching
from krimp_spark.mcmc.mixture.parameters import CurveTerms, Draw
from krimp_spark.mcmc.scales import Scale, to_model
from krimp_spark.tables.numbers import Field, read_numbers

_PER_DRAW = 12  # values that a hole gets from each draw of the parameters, where it is to be summarised
_SUMMARY_STREAM = 1 << 23
_CELLS = 2_000_000  # drawn values that are held at once


class Mixture(NamedTuple):
    fields: list[Field]  # in the order of the regressions
    scales: list[Scale]
    categories: list[Category]
    terms: CurveTerms
    draws: list[Draw]
    n_averaged: int  # how many of the draws a summary needs; the draws of a large sample hardly differ
    matchings: dict[int, Matching]  # by field

    @property
    def n_components(self) -> int:
        return len(self.draws[0].log_weights)

    @property
    def curved(self) -> list[Field]:
        """The fields whose regressions have curve terms."""
        return [field for field, size in zip(self.fields, self.draws[0].curved.sizes, strict=True) if size]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([each.column for each in self.fields] + [each.column for each in self.categories]))


class MixtureFilling:
    """The public methods give a matrix [row, field], of which only the holes mean anything."""

    def __init__(self, mixture: Mixture, batch: pa.RecordBatch, keys: Words) -> None:
        values = to_model(mixture.scales, read_numbers(batch, mixture.fields))
        self.mixture, self.holes = mixture, np.isnan(values)
        rows = self.holes.any(axis=1)
        self._values, self._keys = np.ascontiguousarray(values[rows]), keys[rows]
        self._levels = levels_of(batch, mixture.categories)[rows]

    def draw(self, imputation: int) -> Floats:
        """Draw the holes under parameter draw number `imputation`, from 0."""
        return self._as_matrix(self.samples([imputation], 1, imputation)[:, 0])

    def mean(self) -> Floats:
        return self._mean_and_median[0]

    def quantile(self, level: float) -> Floats:
        if level == 0.5:
            return self._mean_and_median[1]
        return self.summaries([lambda samples, _: _quantile(samples, level)])[0]

    def summaries(self, functions: Sequence[Callable[[Floats, slice], Floats]]) -> list[Floats]:
        """Summarise many values of each hole. A function takes some holes' values [hole, value], and their numbers."""
        draws, n_done = range(self.mixture.n_averaged), 0
        step = max(_CELLS // (len(draws) * _PER_DRAW * self.holes.shape[1]), 1)
        results = np.empty((len(functions), np.count_nonzero(self.holes)))
        for first in range(0, len(self._keys), step):
            samples = self.samples(draws, _PER_DRAW, _SUMMARY_STREAM, slice(first, first + step))
            holes, n_done = slice(n_done, n_done + len(samples)), n_done + len(samples)
            results[:, holes] = [function(samples, holes) for function in functions]
        return list(map(self._as_matrix, results))

    def samples(self, draws: Sequence[int], per_draw: int, stream: int, rows: slice = slice(None)) -> Floats:
        """Return joint draws for some of the incomplete rows, as [hole, value], with the holes numbered row by row."""
        mixture, values, keys = self.mixture, self._values[rows], derive(self._keys[rows], stream)
        samples = np.hstack(
            [
                complete(mixture.draws[at], mixture.terms, values, self._levels[rows], derive(keys, at), per_draw)[0]
                for at in draws
            ]
        )
        fields = np.nonzero(np.isnan(values))[1]
        for place, scale in enumerate(mixture.scales):
            own, matching = fields == place, mixture.matchings.get(place)
            samples[own] = matching.to_values(samples[own], scale) if matching else scale.to_values(samples[own])
        return samples

    @cached_property
    def _mean_and_median(self) -> list[Floats]:
        return self.summaries([lambda samples, _: samples.mean(axis=1), lambda samples, _: _quantile(samples, 0.5)])

    def _as_matrix(self, fills: Floats) -> Floats:
        matrix = np.zeros(self.holes.shape)
        matrix[self.holes] = fills
        return matrix


def _quantile(samples: Floats, level: float) -> Floats:
    return np.sort(samples, axis=1)[:, int(level * samples.shape[1])]
