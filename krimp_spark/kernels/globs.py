"""Patterns over pages and other set members. `*` matches any text, and nothing else is special."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags


def matches(values: pa.Array, globs: Iterable[str]) -> Flags:
    """Which of the values match any of the globs."""
    found = np.zeros(len(values), bool)
    for glob in globs:
        literal = glob.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")
        found |= pc.match_like(values, literal.replace("*", "%")).to_numpy(zero_copy_only=False)
    return found
