"""Choosing one variable's values in many rows at once, so that counts come out as expected.

Each value is given out as often as its chances add up to, rounded at random. Then rows swap values to shrink the
squared errors in the expected counts of all itemsets, long ones counting for less. Those errors never need
listing: two rows have a part in common that depends only on how many items they share.
"""

import math

import numpy as np

from krimp_spark.impute.network.network import Singles
from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.decorators import vector_kernel, vector_step
from krimp_spark.kernels.intrinsics import population

_GROUP = 2048
_SWEEPS = 4
_REACH = 3.8  # the log of how much more two equal rows have in common than two disjoint ones
_CARE = 0.04  # how much a choice's own log-likelihood counts
_REDRESS = 0.6  # more overshoots
_LEAST_DOUBT = 4  # expected cells off the commonest value; with fewer, swaps could gain nothing


def spread(chances: Floats, words: Words, offset: float) -> Ints:
    """Which rows get a member of a set, by systematic sampling along rows sorted by their most frequent items.

    Swaps would not do here: they round each long row's many small chances down, and so lose the long itemsets.
    """
    order, chosen = np.lexsort([chances, words]), np.empty(len(chances), np.int64)
    chosen[order] = np.diff(np.floor(np.cumsum(chances[order]) + offset), prepend=0).clip(max=1)
    return chosen


def balanced(chances: Floats, drawn: Ints, bitsets: Words, offset: float, n_shards: int = 1) -> Ints:
    """Improve on `drawn`. `bitsets` has the rows' items so far, and `offset` is uniform in [0, 1).

    Swaps lean to the likely values. One shard's noise hides that, but over many shards noise cancels and the lean
    does not, so there it is redressed. Smaller groups then do as well.
    """
    cancelled = 1 - n_shards**-0.5
    totals = np.cumsum(chances.sum(axis=0))
    quotas = np.diff(np.floor(totals * (len(chances) / totals[-1]) + offset).clip(max=len(chances)), prepend=0)
    chosen = drawn.copy()
    quotas[-1] += len(chances) - quotas.sum()
    _meet_quotas(chances, chosen, quotas.astype(np.int64))

    length = max(float(np.bitwise_count(bitsets).sum(axis=1).mean()), 2)
    in_common = np.exp(_REACH * (np.minimum(np.arange(64 * bitsets.shape[1] + 1) / length, 1.5) - 1)).astype(np.float32)
    for group in np.array_split(np.arange(len(chosen)), math.ceil(len(chosen) * (1 + cancelled) / _GROUP)):
        if len(group) - np.bincount(chosen[group]).max() >= _LEAST_DOUBT:
            own = chosen[group]
            likeness = _likeness(np.ascontiguousarray(bitsets[group].T), in_common)
            _swap(likeness, np.ascontiguousarray(chances[group].T, np.float32), own, _CARE, _REDRESS * cancelled)
            chosen[group] = own
    return chosen


@vector_kernel
def _meet_quotas(chances: Floats, chosen: Ints, quotas: Ints) -> None:
    """Move the rows that lose least, from values that are over their quota to those under it."""
    surplus = np.bincount(chosen, minlength=len(quotas)) - quotas
    for value in range(len(quotas)):
        if surplus[value] < 0:
            odds = np.array([chances[row, value] / chances[row, chosen[row]] for row in range(len(chosen))])
            for row in np.argsort(-odds, kind="mergesort"):
                if surplus[value] == 0:
                    break
                if surplus[chosen[row]] > 0:
                    surplus[chosen[row]] -= 1
                    surplus[value] += 1
                    chosen[row] = value


@vector_kernel
def _likeness(words: Words, in_common: Singles) -> Singles:
    n_rows = words.shape[1]
    likeness, shared = np.empty((n_rows, n_rows), np.float32), np.empty(n_rows, np.uint32)
    for row in range(n_rows):
        shared[:] = 0
        for word in range(len(words)):
            if words[word, row]:
                for other in range(n_rows):
                    shared[other] += population(words[word, row] & words[word, other])
        for other in range(n_rows):
            likeness[row, other] = in_common[shared[other]]
    return likeness


@vector_kernel
def _swap(likeness: Singles, chances: Singles, chosen: Ints, care: float, redress: float) -> None:
    """`strain[value, row]` is half the rate at which the objective grows with giving that value to that row.

    Between sweeps, `prices` rise with the errors that the other rows have left, as Lagrange multipliers do.
    """
    n_values, n_rows = chances.shape
    prices = -np.float32(care) * np.log(chances + np.float32(1e-12))
    strain = prices.copy()
    for row in range(n_rows):
        for value in range(n_values):
            error = np.float32(chosen[row] == value) - chances[value, row]
            if abs(error) > 1e-4:
                _add(strain, value, error, likeness, row)
    own = np.diag(likeness).copy()
    for sweep in range(_SWEEPS):
        for value in range(n_values if sweep else 0):
            for row in range(n_rows):
                own_error = own[row] * (np.float32(chosen[row] == value) - chances[value, row])
                rise = np.float32(redress) * (strain[value, row] - prices[value, row] - own_error)
                prices[value, row] += rise
                strain[value, row] += rise
        for row in range(n_rows):
            value, best, partner = chosen[row], np.float32(-1e-4), -1
            if chances[value, row] > 0.9:
                continue
            for other in range(n_rows):
                theirs = np.uint64(chosen[other])
                change = strain[theirs, row] - strain[value, row] + strain[value, other] - strain[theirs, other]
                change += own[row] + own[other] - 2 * likeness[row, other]
                if change < best:
                    best, partner = change, other
            if partner >= 0:
                theirs = chosen[partner]
                for giver, given, taken in ((row, value, theirs), (partner, theirs, value)):
                    _add(strain, given, np.float32(-1), likeness, giver)
                    _add(strain, taken, np.float32(1), likeness, giver)
                    chosen[giver] = taken


@vector_step
def _add(strain: Singles, value: int, amount: np.float32, likeness: Singles, row: int) -> None:
    for other in range(len(likeness)):
        strain[value, other] += amount * likeness[row, other]
