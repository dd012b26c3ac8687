"""How a batch of rows becomes the model's matrices: a design of predictors, and values on the normal scale."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Floats
from krimp_spark.mcmc.scales import Scale, to_model
from krimp_spark.tables.numbers import Field, read_numbers
from krimp_spark.tables.rules import places_among

# For each categorical column: its most frequent value, which is the reference, and then those with an indicator.
Levels = dict[str, list[str | None]]


class Layout(NamedTuple):
    fields: list[Field]
    scales: list[Scale]
    levels: Levels

    @property
    def n_predictors(self) -> int:
        return 1 + sum(len(values) - 1 for values in self.levels.values())

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([field.column for field in self.fields] + list(self.levels)))

    def encode(self, batch: pa.RecordBatch) -> tuple[Floats, Floats]:
        return design_of(batch, self.levels), to_model(self.scales, read_numbers(batch, self.fields))


def design_of(batch: pa.RecordBatch, levels: Levels) -> Floats:
    """A column of ones, and the indicators. A value without one counts as the most frequent."""
    blocks = [np.ones((len(batch), 1))]
    for name, values in levels.items():
        blocks.append(places_among(batch[name], values)[:, None] == np.arange(1, len(values)))
    return np.hstack(blocks)
