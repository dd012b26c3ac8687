"""The kernels that look along a visitor's stream, against searches through all of its rows."""

import numba
import numpy as np
import pytest

from krimp_spark.logs.sessions.navigation import Stream, _are_named, _is_poll, _link_repeats
from krimp_spark.logs.sessions.rows import ASSET, DOUBTFUL

IDLE, N_PATHS, SIZE = 60, 30, 600


def random_stream(seed):
    """Most requests are for two paths that are seldom named, so that polls are common."""
    random = np.random.default_rng(seed)
    kinds = np.where(random.random(SIZE) < 0.2, ASSET, DOUBTFUL)
    paths = np.where(random.random(SIZE) < 0.85, random.integers(2, size=SIZE), random.integers(N_PATHS, size=SIZE))
    sources = np.where(random.random(SIZE) < 0.85, 2, random.integers(-1, N_PATHS, SIZE))
    clock = np.cumsum(random.choice([0, 1, 5, 20], SIZE))
    return Stream(clock, kinds, np.where(kinds == ASSET, -1, paths), sources)


def naive_is_named(stream, row):
    clock, _, paths, sources = stream
    return any((clock >= clock[row]) & (clock <= clock[row] + IDLE) & (sources == paths[row]) & (sources != paths))


def naive_repeats(stream, row, others):
    """Count the repeats of a row among `others`, which lead away from it."""
    count = 0
    for other in others:
        is_same_path = stream.paths[other] == stream.paths[row]
        if abs(stream.clock[other] - stream.clock[row]) > IDLE or naive_is_named(stream, other):
            break
        if is_same_path and stream.sources[other] != stream.sources[row]:
            break
        count += is_same_path
    return count


@numba.njit
def are_polls(stream, repeats, rows):
    return [_is_poll(stream, repeats, row, IDLE) for row in rows]


@pytest.mark.parametrize("seed", range(3))
def test_named_rows_and_polls_match_the_naive_search(seed):
    stream = random_stream(seed)
    rows, is_named = np.flatnonzero(stream.kinds == DOUBTFUL), _are_named(stream, N_PATHS, IDLE)
    assert is_named[rows].tolist() == [naive_is_named(stream, row) for row in rows]

    unnamed, repeats = rows[~is_named[rows]], _link_repeats(stream, np.zeros(SIZE, np.int8), is_named, N_PATHS)
    counts = [
        sum(naive_repeats(stream, row, own) for own in (rows[rows < row][::-1], rows[rows > row])) for row in unnamed
    ]
    polls = are_polls(stream, repeats, unnamed)
    assert polls == [count >= 3 for count in counts]
    assert 0.1 < np.mean(polls) < 0.9
