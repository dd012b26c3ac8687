"""Counter-based random numbers: a draw depends on its keys alone, never on the order of the work."""

import numpy as np

from krimp_spark.arrays import Words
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
