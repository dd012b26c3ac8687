"""Structural EM (Friedman, 1997): learn a Bayesian network and the missing values in turn.

The expectation is a Gibbs draw of the holes. The maximisation climbs the BIC by adding, removing and reversing edges.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.special import xlogy

from krimp_spark.evaluation.baselines import distribution
from krimp_spark.evaluation.grid import HOLE
from krimp_spark.evaluation.task import Answer, Task
from krimp_spark.kernels.arrays import Flags, Floats, Ints

Family = tuple[int, ...]  # the parents, and last the child
_ITERATIONS, _SWEEPS = 8, 5
_LARGEST_TABLE = 100_000


def structural_em(task: Task) -> Answer:
    sizes, random = task.legend.sizes, task.random
    codes, holes = _start(task._replace(target=task.train)), task.train.codes == HOLE
    edges = np.zeros((len(sizes), len(sizes)), bool)  # [parent, child]
    for _ in range(_ITERATIONS if holes.any() else 1):
        edges = climbed(edges, cache(partial(_bic, codes, sizes)))
        families = [_family(edges[:, child], child) for child in range(len(sizes))]
        tables = {family: _log_chances(_counts(codes, sizes, family)) for family in families}
        redraw(codes, holes, tables, random)
    if not task.learns_from_target:
        codes = _start(task)
        redraw(codes, task.target.codes == HOLE, tables, random)
    return Answer(codes=codes)


def climbed(edges: Flags, score: Callable[[Family], float]) -> Flags:
    """Make the best single change, until none gains."""
    edges, nodes = edges.copy(), np.arange(len(edges))
    gains, stale = np.zeros(edges.shape), list(range(len(edges)))
    while True:
        for child, parent in product(stale, range(len(edges))):
            if parent != child:
                toggled = _family(edges[:, child] ^ (nodes == parent), child)
                gains[parent, child] = score(toggled) - score(_family(edges[:, child], child))
        distances = shortest_path(edges.astype(float))
        reaches = np.isfinite(distances) & (distances > 0)
        toggles = np.where(edges | ~reaches.T, gains, -np.inf)
        reversals = np.where(edges & ~(edges @ reaches), gains + gains.T, -np.inf)
        moves = np.array([toggles, reversals])
        is_reversal, parent, child = map(int, np.unravel_index(moves.argmax(), moves.shape))
        if moves.max() < 1e-6:
            return edges
        edges[parent, child] ^= True
        edges[child, parent] |= bool(is_reversal)
        stale = [child, parent] if is_reversal else [child]


def redraw(codes: Ints, holes: Flags, tables: dict[Family, Floats], random: np.random.Generator) -> None:
    """Draw each hole in turn, given its row's other cells."""
    for _, variable in product(range(_SWEEPS), np.flatnonzero(holes.any(axis=0))):
        rows, weights = np.flatnonzero(holes[:, variable]), np.zeros(1)
        for family in (family for family in tables if variable in family):
            others = tuple(codes[rows, member] for member in family if member != variable)
            weights = weights + np.moveaxis(tables[family], family.index(variable), -1)[others]
        codes[rows, variable] = np.argmax(weights + random.gumbel(size=(len(rows), weights.shape[-1])), axis=1)


def _start(task: Task) -> Ints:
    codes = distribution(task).codes
    assert codes is not None
    return np.asfortranarray(codes)


def _family(parents: Flags, child: int) -> Family:
    return (*np.flatnonzero(parents).tolist(), int(child))


def _counts(codes: Ints, sizes: Ints, family: Family) -> Ints:
    cells, shape = np.zeros(len(codes), np.int64), sizes[list(family)]
    for member in family:
        cells = cells * sizes[member] + codes[:, member]
    return np.bincount(cells, minlength=int(shape.prod())).reshape(shape)


def _log_chances(counts: Ints) -> Floats:
    smoothed = counts + 1 / counts.shape[-1]
    return np.log(smoothed / smoothed.sum(axis=-1, keepdims=True))


def _bic(codes: Ints, sizes: Ints, family: Family) -> float:
    if sizes[list(family)].prod() > _LARGEST_TABLE:
        return -np.inf
    counts = _counts(codes, sizes, family)
    totals = counts.sum(axis=-1)
    likelihood = xlogy(counts, counts).sum() - xlogy(totals, totals).sum()
    return float(likelihood - (counts.size - totals.size) * np.log(len(codes)) / 2)
