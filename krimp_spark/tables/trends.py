"""Numbers that were lost mostly at one end, as models of format version 1 fill them. Newer ones have a mixture.

A row out there is filled as if it stood at the edge of the rows that kept their number, and its fill is then
carried on along the line that those rows follow.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Flags, Floats
from krimp_spark.tables.numbers import Field, read_numbers, with_numbers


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
