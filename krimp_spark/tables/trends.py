"""Numbers that were lost mostly at one end, where there are few donors or none.

A row out there is filled as if it stood at the edge of the rows that kept their number, and its fill is then
carried on along the line that those rows follow.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
lazy from scipy import stats  # it takes a second to import, and most tables never get here

from krimp_spark.kernels.arrays import Flags, Floats
from krimp_spark.tables.numbers import Field, read_numbers, with_numbers

_LEAST_KNOWN, _LEAST_EXPLAINED = 60, 0.1
_FAR, _LEAST_FAR_HOLES, _SIGNIFICANCE = 0.98, 0.05, 1e-3
_EDGE, _LEAST_BEYOND_EDGE = 0.92, 20
_NEAR_SHARES, _CLEARLY = (0.4, 0.2, 0.1), 2.5  # the latter in standard errors
_MOST_ERROR = 0.25  # of a slope, which is 1 or -1 over all rows
_MOST_UNSEEN = 0.1  # the share of a level that may rest on missing predictors
_SPIKE = 0.02


class Trend(NamedTuple):
    """A row's level is `predictors @ weights`, and rises towards the end where the numbers are lost."""

    column: str
    predictors: list[str]
    weights: list[float]
    steps: list[float]  # how each predictor goes with the level
    edge: float
    farthest: float  # no level counts as higher
    slope: float
    limits: list[float | None]  # where the column is seen to stop
    is_whole: bool

    def excess(self, batch: pa.RecordBatch) -> Floats:
        """How far each row lies beyond the edge."""
        levels = read_numbers(batch, self.inputs) @ self.weights
        return np.clip(np.nan_to_num(levels - self.edge), 0, self.farthest - self.edge)

    def at_edge(self, batch: pa.RecordBatch, excess: Floats) -> pa.RecordBatch:
        moved = read_numbers(batch, self.inputs) - np.outer(excess, self.steps)
        for name, numbers in zip([*self.predictors, self.column], [*moved.T, np.full(len(batch), np.nan)], strict=True):
            batch = batch.set_column(batch.schema.get_field_index(name), name, pa.array(numbers))
        return batch

    def carried_on(self, batch: pa.RecordBatch, rows: Flags, at_edge: Floats, excess: Floats) -> pa.RecordBatch:
        numbers, (low, high) = np.zeros((len(batch), 1)), self.limits
        moved = np.clip(at_edge + self.slope * excess, -np.inf if low is None else low, high)
        numbers[rows, 0] = np.rint(moved) if self.is_whole else moved
        return with_numbers(batch, [Field(self.column)], numbers, rows[:, None])

    @property
    def inputs(self) -> list[Field]:
        return [Field(name) for name in self.predictors]


def trends(names: list[str], sample: Floats) -> Iterator[Trend]:
    """One for each end of each column at which holes lie beyond the known rows more often than chance allows."""
    is_known = np.isfinite(sample)
    filled = np.where(is_known, sample, np.mean(sample, axis=0, where=is_known))
    spreads = np.maximum(filled.std(axis=0), 1e-300)
    standard = (filled - filled.mean(axis=0)) / spreads
    for at, known in enumerate(is_known.T):
        if known.all() or known.sum() < max(_LEAST_KNOWN, 5 * len(names)):
            continue
        others = np.arange(len(names)) != at
        inputs = standard[known][:, others] - standard[known][:, others].mean(axis=0)
        weights = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ sample[known, at], rcond=1e-8)[0]
        shows_level = ~is_known[:, others] @ weights**2 <= _MOST_UNSEEN * weights @ weights
        for sign in (1, -1):
            yield from _trend(
                names[at],
                [name for name in names if name != names[at]],
                sign * weights / spreads[others],
                filled[shows_level][:, others],
                sample[shows_level, at],
            )


def _trend(column: str, predictors: list[str], weights: Floats, inputs: Floats, numbers: Floats) -> Iterator[Trend]:
    levels, known = inputs @ weights, np.isfinite(numbers)
    values = numbers[known]
    if not _LEAST_KNOWN <= len(values) < len(numbers) or not levels[known].var() > _LEAST_EXPLAINED * values.var() > 0:
        return
    if _holes_lie_beyond(levels, known):
        steps = (levels - levels.mean()) @ (inputs - inputs.mean(axis=0)) / levels.var() / len(levels)
        edge = np.quantile(levels[known], min(_EDGE, 1 - _LEAST_BEYOND_EDGE / len(values)))
        line = float(edge), float(levels.max()), _slope(levels[known], values), _limits(values)
        yield Trend(column, predictors, weights.tolist(), steps.tolist(), *line, bool((values % 1 == 0).all()))


def _holes_lie_beyond(levels: Floats, known: Flags) -> bool:
    is_far = levels > np.quantile(levels[known], _FAR)
    chance = stats.hypergeom.sf(is_far[~known].sum() - 1, len(levels), is_far.sum(), np.sum(~known))
    return bool(is_far[~known].mean() > _LEAST_FAR_HOLES and chance < _SIGNIFICANCE)


def _slope(levels: Floats, values: Floats) -> float:
    """That of all known rows, unless those nearer and nearer to the holes clearly have another."""
    slope = float(stats.linregress(levels, values).slope)
    for share in _NEAR_SHARES:
        near = levels >= np.quantile(levels, 1 - share)
        if near.sum() >= _LEAST_BEYOND_EDGE and np.ptp(levels[near]) > 0:
            line = stats.linregress(levels[near], values[near])
            if line.stderr < _MOST_ERROR and abs(line.slope - slope) > _CLEARLY * line.stderr:
                slope = float(line.slope)
    return slope


def _limits(values: Floats) -> list[float | None]:
    """An extreme that is common is a limit, and so is zero if nothing is negative."""
    low, high = (float(end) if np.mean(values == end) > _SPIKE else None for end in (values.min(), values.max()))
    return [0.0 if low is None and values.min() >= 0 else low, high]
