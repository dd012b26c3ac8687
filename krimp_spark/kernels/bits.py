"""Sets as 64-bit words, inside kernels."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from krimp_spark.kernels.decorators import step

NONE = np.uint64(0)
ONE = np.uint64(1)
ALL = ~NONE


@step
def bit(position: int) -> np.uint64:
    """The bit for `position` within its word, which is word `position >> 6`."""
    return ONE << np.uint64(position & 63)


@step
def below(position: int, word: int) -> np.uint64:
    """The bits of word number `word` that stand for positions under `position`."""
    if word == position >> 6:
        return bit(position) - ONE
    return ALL if word < position >> 6 else NONE


@step
def lowest(bits: np.uint64, word: int) -> int:
    return 64 * word + int(np.int64(trailing_zeros(bits)))


@step
def highest(bits: np.uint64, word: int) -> int:
    return 64 * word + 63 - int(np.int64(leading_zeros(bits)))
