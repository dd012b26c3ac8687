"""Names for the array types that the algorithms pass around."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]


def starts_of(lengths: Ints | Flags) -> Ints:
    """Where each of some consecutive runs starts, and then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def bytes_of(texts: pa.Array) -> tuple[Bytes, Ints]:
    """The bytes of all texts, and where each starts."""
    texts = texts.cast(pa.large_binary())
    _, offsets, values = texts.buffers()
    starts = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(values or b"", np.uint8)[starts[0] : starts[-1]]
    data.flags.writeable = False  # one type for the kernels, whoever owns the memory
    return data, starts - starts[0]
