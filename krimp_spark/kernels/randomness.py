"""Counter-based random numbers: a draw depends on its keys alone, never on the order of the work."""

import math

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Bytes, Floats, Ints, Words, bytes_of
from krimp_spark.kernels.decorators import kernel, step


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
    ids = batch.columns[-1]
    is_bytes = pa.types.is_binary(ids.type) or pa.types.is_fixed_size_binary(ids.type)
    return derive(text_hashes(ids.cast(pa.large_binary() if is_bytes else pa.large_string())), seed)


def lowest_keys(keys: Words, count: int) -> Ints:
    """Return the positions of the `count` lowest keys, in key order. Equal keys come in no particular order."""
    lowest = np.argpartition(keys, count)[:count] if count < len(keys) else np.arange(len(keys))
    return lowest[np.argsort(keys[lowest])]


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
    """`width` standard normal numbers for each key."""
    drawn = np.empty((len(keys), width))
    for row, key in enumerate(keys):
        for column in range(width):
            drawn[row, column] = normal(mix(key, column))
    return drawn


def _layer_widths() -> Floats:
    widths = [_LAYER_AREA / np.exp(-(_TAIL**2) / 2), _TAIL]
    while len(widths) < _LAYERS:
        widths.append(np.sqrt(-2 * np.log(_LAYER_AREA / widths[-1] + np.exp(-(widths[-1] ** 2) / 2))))
    return np.array([*widths, 0])


# Marsaglia and Tsang's ziggurat (2000): layers of equal area cover the bell, and the lowest stands for its tail too.
_LAYERS, _LAYER_AREA, _TAIL = 256, 0.00492867323399, 3.6541528853610088
_WIDTHS = _layer_widths()
_HEIGHTS = np.exp(-(_WIDTHS**2) / 2)


@step
def normal(bits: np.uint64) -> float:
    """A point in a random layer, if it lies under the bell. Nearly all lie under the next layer, and so surely do."""
    while True:
        layer = np.int64(bits) & (_LAYERS - 1)
        point = float(np.int64(bits) >> 11) * 2.0**-52 * _WIDTHS[layer]
        if abs(point) < _WIDTHS[layer + 1]:
            return point
        if layer == 0:
            return math.copysign(_in_tail(bits), point)
        if _HEIGHTS[layer] + uniform(bits, 0) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-point * point / 2):
            return point
        bits = mix(bits, 1)


@step
def _in_tail(key: np.uint64) -> float:
    while True:
        point = math.sqrt(_TAIL**2 - 2 * math.log1p(-uniform(key, 0)))
        if uniform(key, 1) * point < _TAIL:
            return point
        key = mix(key, 2)
