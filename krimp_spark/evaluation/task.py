"""The one signature that all methods under evaluation share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.evaluation.grid import Grid, Legend
from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.settings.schema import Settings


class Task(NamedTuple):
    """Rows to learn from and rows to complete. Baselines take them as grids, and the product's imputers as they are."""

    train: Grid
    target: Grid
    train_rows: pa.RecordBatch
    target_rows: pa.RecordBatch
    legend: Legend
    settings: Settings
    random: np.random.Generator

    @property
    def learns_from_target(self) -> bool:
        return self.target is self.train


class Answer(NamedTuple):
    """The target, completed as far as the method goes. What it does not give is None."""

    codes: Ints | None = None
    numbers: Floats | None = None
    medians: Floats | None = None  # where they differ from `numbers`: the better guess by absolute error
    interval: tuple[Floats, Floats] | None = None  # 95%


Imputer = Callable[[Task], Answer]
