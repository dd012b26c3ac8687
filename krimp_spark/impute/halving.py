"""Choosing one of several drawn completions for each row, so that means and correlations come out as expected.

Independent draws get those right only on average. Here each row's candidates meet in pairs, round by round, and the
winner of a pair is the one that brings the running sums of products closer to the mean of both. This is kernel
halving (Dwivedi and Mackey, 2021). A pair's two candidates are equally likely to win, so the choice adds no bias.
"""

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints, Words, starts_of
from krimp_spark.kernels.decorators import vector_kernel, vector_step
from krimp_spark.kernels.randomness import uniform

_STREAM = 1 << 25


def balanced_candidates(numbers: Floats, candidates: Floats, keys: Words) -> Ints:
    """Return the number of each row's chosen candidate. It depends on the other rows, but not on their order.

    `numbers` [row, column] has NaN in its holes. `candidates` [hole, candidate] numbers those row by row, and has a
    power of 2 of them.
    """
    order, holes = np.argsort(keys), np.isnan(numbers)
    columns, known, drawn = np.nonzero(holes)[1], np.zeros((*numbers.shape, 2)), np.zeros((*candidates.shape, 2))
    for column in range(numbers.shape[1]):
        seen, own = numbers[order[~holes[order, column]], column], columns == column
        if len(seen) > 1 and np.ptp(seen):
            known[~holes[:, column], column] = _features(numbers[~holes[:, column], column], seen)
            drawn[own] = _features(candidates[own], seen)
    return _halve(known, drawn, columns, starts_of(holes.sum(axis=1)), order, keys)


def _features(values: Floats, seen: Floats) -> Floats:
    """Give each value as a standard score and as a rank, for Pearson's and for Spearman's correlation."""
    ranked = np.sort(seen)
    ranks = (np.searchsorted(ranked, values) + np.searchsorted(ranked, values, "right")) / (2 * len(seen))
    return np.stack([(values - seen.mean()) / seen.std(), (ranks - 0.5) * np.sqrt(12)], axis=-1)


@vector_kernel
def _halve(known: Floats, drawn: Floats, columns: Ints, starts: Ints, order: Ints, keys: Words) -> Ints:
    """`known` [row, column, kind] and `drawn` [hole, candidate, kind] hold the two kinds of feature.

    `errors[round, kind]` is the sum, over the rows so far, of the winners' products less the losers'. Its last place
    stands for a constant, and so holds the errors of the sums. A tie goes to a random one of the two.
    """
    width, n_candidates = known.shape[1], drawn.shape[1]
    errors = np.zeros((int(np.log2(n_candidates)), 2, width + 1, width + 1))
    pair, left, chosen = np.ones((2, 2, width + 1)), np.empty(n_candidates, np.int64), np.zeros(len(known), np.int64)
    for row in order:
        holes = range(starts[row], starts[row + 1])
        for column in range(width):
            for kind in range(2):
                pair[0, kind, column] = pair[1, kind, column] = known[row, column, kind]
        for place in range(n_candidates):
            left[place] = place
        for turn in range(len(errors) if len(holes) else 0):
            for match in range(n_candidates >> (turn + 1)):
                for side in range(2):
                    for hole in holes:
                        for kind in range(2):
                            pair[side, kind, columns[hole]] = drawn[hole, left[2 * match + side], kind]
                lean = _lean(errors[turn], pair, columns[starts[row] : starts[row + 1]])
                winner = int(lean > 0 if lean else uniform(keys[row], _STREAM + match) < 0.5)
                _add(errors[turn], pair, columns[starts[row] : starts[row + 1]], 1 - 2 * winner)
                left[match] = left[2 * match + winner]
        chosen[row] = left[0]
    return chosen


@vector_step
def _lean(errors: Floats, pair: Floats, holes: Ints) -> float:
    """Return the inner product of the errors with the first candidate's products less the second's.

    With `d` their difference and `s` their sum, those are `(d s' + s d') / 2`, and `d` is zero outside the holes.
    """
    lean = 0.0
    for kind in range(2):
        for hole in holes:
            total = 0.0
            for column in range(pair.shape[2]):
                total += errors[kind, hole, column] * (pair[0, kind, column] + pair[1, kind, column])
            lean += total * (pair[0, kind, hole] - pair[1, kind, hole])
    return lean


@vector_step
def _add(errors: Floats, pair: Floats, holes: Ints, sign: int) -> None:
    for kind in range(2):
        for hole in holes:
            difference = sign * (pair[0, kind, hole] - pair[1, kind, hole])
            for column in range(pair.shape[2]):
                change = difference * (pair[0, kind, column] + pair[1, kind, column])
                errors[kind, hole, column] += change
                errors[kind, column, hole] += change
