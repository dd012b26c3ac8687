"""The step in which a column's values come, such as 1 for counts, 0.01 for money, or 60 for times to the minute."""

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Floats
from krimp_spark.tables.times import DAY, HOUR, is_time

_OF_NUMBERS, _OF_SECONDS = (1, 0.1, 0.01, 0.001, 1e-4, 1e-5, 1e-6), (DAY, HOUR, 60, 1, 0.001)


def step_of(values: Floats, kind: pa.DataType) -> float:
    """Return the largest usual step of which all observed values are multiples, or 0 if there is none."""
    values = values[np.isfinite(values)]
    for step in _OF_SECONDS if is_time(kind) else _OF_NUMBERS:
        if np.allclose(rounded(values, step), values, rtol=1e-15, atol=0):
            return float(step)
    return 0.0


def rounded(values: Floats, step: float) -> Floats:
    """Round to a step. It divides by 100 where it could multiply by 0.01, since only that gives the nearest double."""
    if not step:
        return values
    return np.rint(values / step) * step if step >= 1 else np.rint(values * round(1 / step)) / round(1 / step)
