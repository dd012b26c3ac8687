"""Choosing one variable's values for many rows at once, so that counts come out as the probabilities predict.

Independent draws get each count right only on average. Here each value is first given to as many rows as its
probabilities add up to. Pairs of rows then swap values, so that its count is also right among the rows that hold any
given itemset.

Let `error[value, row]` be 1 if the row has the value and otherwise 0, minus its probability. The swaps minimise the
sum over values of `error[value] @ similarity @ error[value]`, where the similarity of two rows grows exponentially
with the number of items that they share. That is the squared error in the count of every itemset, with less weight on
long ones, and no itemset has to be listed.
"""

import math

import numpy as np

from krimp_spark.impute.network.network import Singles
from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.decorators import vector_kernel, vector_step
from krimp_spark.kernels.intrinsics import population

_GROUP = 2048  # rows that may swap with each other; time and memory grow with its square
_SWEEPS = 4
_LOG_CONTRAST = 3.8  # the log of the similarity of two equal rows over that of two disjoint ones
_LIKELIHOOD_WEIGHT = 0.04  # of the chosen values' negative log-likelihood in the objective
_PENALTY_RATE = 0.6  # the share of the remaining error that is added to the penalties; more overshoots
_LEAST_MINORITY = 4  # rows without a group's commonest value; with fewer, swaps could gain nothing


def systematic_sample(probabilities: Floats, words: Words, offset: float) -> Ints:
    """Decide which rows get one set member, and return 1 or 0 for each row.

    The rows are sorted by `words`, the bitsets of their most frequent items, and then by probability. A row is chosen
    whenever the running sum of probabilities, started at `offset` in [0, 1), passes a whole number. So each row keeps
    its probability, and any run of similar rows gets its expected count to within one.

    Swaps do not suit members: they round a long row's many small probabilities down, and so lose long itemsets.
    """
    order, chosen = np.lexsort([probabilities, words]), np.empty(len(probabilities), np.int64)
    chosen[order] = np.diff(np.floor(np.cumsum(probabilities[order]) + offset), prepend=0).clip(max=1)
    return chosen


def balanced(probabilities: Floats, drawn: Ints, bitsets: Words, offset: float, n_shards: int = 1) -> Ints:
    """Choose one cell's value in each row, and return the values as column numbers of `probabilities` [row, value].

    `drawn` holds independent draws to start from, and `bitsets` [row, word] the items that the rows have so far.
    `offset` is uniform in [0, 1), and rounds the expected counts at random, so that rare values are not lost.

    Swapping favours likely values, which adds a small bias to every shard. Random errors cancel between shards, but
    this bias does not. So the larger `n_shards` is, the more each sweep penalises the values that the last one chose
    too often. Smaller groups of rows then do as well, and are faster.
    """
    cancelled = 1 - n_shards**-0.5  # the share of one shard's random error that cancels between shards
    totals = np.cumsum(probabilities.sum(axis=0))
    quotas = np.diff(
        np.floor(totals * (len(probabilities) / totals[-1]) + offset).clip(max=len(probabilities)), prepend=0
    )
    chosen = drawn.copy()
    quotas[-1] += len(probabilities) - quotas.sum()
    _meet_quotas(probabilities, chosen, quotas.astype(np.int64))

    length = max(float(np.bitwise_count(bitsets).sum(axis=1).mean()), 2)
    by_overlap = np.exp(_LOG_CONTRAST * (np.minimum(np.arange(64 * bitsets.shape[1] + 1) / length, 1.5) - 1)).astype(
        np.float32
    )
    for group in np.array_split(np.arange(len(chosen)), math.ceil(len(chosen) * (1 + cancelled) / _GROUP)):
        if len(group) - np.bincount(chosen[group]).max() >= _LEAST_MINORITY:
            own = chosen[group]
            similarity = _similarity(np.ascontiguousarray(bitsets[group].T), by_overlap)
            by_value = np.ascontiguousarray(probabilities[group].T, np.float32)
            _swap(similarity, by_value, own, _LIKELIHOOD_WEIGHT, _PENALTY_RATE * cancelled)
            chosen[group] = own
    return chosen


@vector_kernel
def _meet_quotas(probabilities: Floats, chosen: Ints, quotas: Ints) -> None:
    """Change `chosen` in place until each value is held by as many rows as `quotas` says.

    Each value that is short takes rows from values that have too many. It starts with the rows in which it is
    likeliest relative to the present value. Ties go to the earlier row.
    """
    surplus = np.bincount(chosen, minlength=len(quotas)) - quotas
    for value in range(len(quotas)):
        if surplus[value] < 0:
            odds = np.array([probabilities[row, value] / probabilities[row, chosen[row]] for row in range(len(chosen))])
            for row in np.argsort(-odds, kind="mergesort"):
                if surplus[value] == 0:
                    break
                if surplus[chosen[row]] > 0:
                    surplus[chosen[row]] -= 1
                    surplus[value] += 1
                    chosen[row] = value


@vector_kernel
def _similarity(words: Words, by_overlap: Singles) -> Singles:
    """Return the matrix of `by_overlap[number of items that two rows share]`, from the bitsets `words` [word, row]."""
    n_rows = words.shape[1]
    similarity, shared = np.empty((n_rows, n_rows), np.float32), np.empty(n_rows, np.uint32)
    for row in range(n_rows):
        shared[:] = 0
        for word in range(len(words)):
            if words[word, row]:
                for other in range(n_rows):
                    shared[other] += population(words[word, row] & words[word, other])
        for other in range(n_rows):
            similarity[row, other] = by_overlap[shared[other]]
    return similarity


@vector_kernel
def _swap(
    similarity: Singles, probabilities: Singles, chosen: Ints, likelihood_weight: float, penalty_rate: float
) -> None:
    """Swap values between pairs of rows, in place in `chosen`, while that lowers the objective.

    The objective is half the module's quadratic form, plus `penalties[value, row]` for each chosen value. `slopes`
    holds its gradient, `similarity @ error[value] + penalties[value]`, and is updated after each swap. So a swap is
    judged in constant time, and made in time linear in the rows. Each row takes its best partner, the first among
    equals. A row whose value has a probability above 0.9 looks for none.

    The penalties start as the weighted negative logs of `probabilities` [value, row]. Between sweeps they rise with
    the errors that the other rows have left, as Lagrange multipliers do.
    """
    n_values, n_rows = probabilities.shape
    penalties = -np.float32(likelihood_weight) * np.log(probabilities + np.float32(1e-12))
    slopes = penalties.copy()
    for row in range(n_rows):
        for value in range(n_values):
            error = np.float32(chosen[row] == value) - probabilities[value, row]
            if abs(error) > 1e-4:
                _add_error(slopes, value, error, similarity, row)
    own = np.diag(similarity).copy()
    for sweep in range(_SWEEPS):
        for value in range(n_values if sweep else 0):
            for row in range(n_rows):
                own_error = own[row] * (np.float32(chosen[row] == value) - probabilities[value, row])
                rise = np.float32(penalty_rate) * (slopes[value, row] - penalties[value, row] - own_error)
                penalties[value, row] += rise
                slopes[value, row] += rise
        for row in range(n_rows):
            value, best, partner = chosen[row], np.float32(-1e-4), -1
            if probabilities[value, row] > 0.9:
                continue
            for other in range(n_rows):
                theirs = np.uint64(chosen[other])
                change = slopes[theirs, row] - slopes[value, row] + slopes[value, other] - slopes[theirs, other]
                change += own[row] + own[other] - 2 * similarity[row, other]
                if change < best:
                    best, partner = change, other
            if partner >= 0:
                theirs = chosen[partner]
                for giver, given, taken in ((row, value, theirs), (partner, theirs, value)):
                    _add_error(slopes, given, np.float32(-1), similarity, giver)
                    _add_error(slopes, taken, np.float32(1), similarity, giver)
                    chosen[giver] = taken


@vector_step
def _add_error(slopes: Singles, value: int, amount: np.float32, similarity: Singles, row: int) -> None:
    """Update the slopes of all rows after `error[value, row]` has grown by `amount`."""
    for other in range(len(similarity)):
        slopes[value, other] += amount * similarity[row, other]
