"""Counter-based random numbers: a draw depends on its keys alone, never on the order of the work."""

import numpy as np
import pyarrow as pa

from krimp_spark.arrays import Bytes, Floats, Ints, Words, bytes_of
from krimp_spark.kernel import kernel, step


@step
def mix(key: np.uint64, counter: int | np.uint64) -> np.uint64:
    """Output number `counter` of the SplitMix64 generator that starts at `key`."""
    state = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@step
def uniform(key: np.uint64, counter: int) -> float:
    """A number in [0, 1)."""
    return float(np.int64(mix(key, counter) >> np.uint64(11))) * 2.0**-53


@kernel
def derive(keys: Words, counter: int) -> Words:
    """An independent stream for each key, one for every value of `counter`."""
    derived = np.empty_like(keys)
    for index in range(len(keys)):
        derived[index] = mix(keys[index], counter)
    return derived


def row_keys(batch: pa.RecordBatch, seed: int) -> Words:
    """A stream for each row of a batch whose last column is the id. It is alike for 7 and "7"."""
    return derive(text_hashes(batch.columns[-1].cast(pa.large_string())), seed)


def text_hashes(texts: pa.Array) -> Words:
    """That of the empty text is 0."""
    return _hashes(*bytes_of(texts))


@kernel
def _hashes(content: Bytes, starts: Ints) -> Words:
    hashes = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(hashes)):
        for place in range(starts[row], starts[row + 1]):
            hashes[row] = mix(hashes[row], content[place])
    return hashes


@kernel
def uniforms(keys: Words, counter: int) -> Floats:
    return np.array([uniform(key, counter) for key in keys])


@kernel
def normals(keys: Words, width: int) -> Floats:
    """`width` standard normal numbers for each key, by Marsaglia's polar method."""
    drawn = np.empty((len(keys), width))
    for row, key in enumerate(keys):
        column = counter = 0
        while column < width:
            x, y = 2 * uniform(key, counter) - 1, 2 * uniform(key, counter + 1) - 1
            counter += 2
            radius = x * x + y * y
            if 0 < radius < 1:
                stretch = np.sqrt(-2 * np.log(radius) / radius)
                drawn[row, min(column + 1, width - 1)] = y * stretch
                drawn[row, column] = x * stretch
                column += 2
    return drawn
