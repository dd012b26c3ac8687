"""The simple imputers that both papers compare with. Libraries that are slow to import are imported on use."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
lazy from statsmodels.robust.norms import AndrewWave, HuberT, TukeyBiweight, estimate_location

from krimp_spark.evaluation.grid import HOLE
from krimp_spark.evaluation.task import Answer, Task
from krimp_spark.kernels.arrays import Floats, Ints

_LEAF_ROWS = 10
_NORMAL_MAD = 0.6745


def random(task: Task) -> Answer:
    """Any possible value, or any number in the observed range, with equal chance."""
    return Answer(
        _each_variable(task, lambda _seen, size, count: task.random.integers(size, size=count)),
        _each_field(task, lambda seen, count: task.random.uniform(seen.min(), seen.max(), count)),
    )


def mode(task: Task) -> Answer:
    return Answer(codes=_each_variable(task, lambda seen, _size, _count: np.bincount(seen).argmax()))


def mean(task: Task) -> Answer:
    return Answer(numbers=column_means(task))


def column_means(task: Task) -> Floats:
    return _each_field(task, lambda seen, _count: seen.mean())


def distribution(task: Task) -> Answer:
    """A random one of the column's observed values."""
    return Answer(
        _each_variable(task, lambda seen, _size, count: task.random.choice(seen, count)),
        _each_field(task, lambda seen, count: task.random.choice(seen, count)),
        interval=(
            _each_field(task, lambda seen, _count: np.quantile(seen, 0.025)),
            _each_field(task, lambda seen, _count: np.quantile(seen, 0.975)),
        ),
    )


def tukey(task: Task) -> Answer:
    return _m_estimate(task, TukeyBiweight(9), 1)


def huber(task: Task) -> Answer:
    return _m_estimate(task, HuberT(1.5), _NORMAL_MAD)


def andrews(task: Task) -> Answer:
    return _m_estimate(task, AndrewWave(2), 1)  # the wave ends at 2 pi


def tree(task: Task) -> Answer:
    """A decision tree for each column, on all the others. Holes among those go down the branch that suits them."""
    n_variables = task.target.codes.shape[1]
    train, target = (np.where(grid.holes, np.nan, np.hstack(grid)) for grid in (task.train, task.target))
    completed = np.hstack([_each_variable(task, lambda *_: 0), _each_field(task, lambda *_: 0)])
    train_features, target_features = (_ranked(cells, train) for cells in (train, target))
    for column, (seen, holes) in enumerate(zip(~task.train.holes.T, task.target.holes.T, strict=True)):
        if seen.any() and holes.any():
            kind = DecisionTreeClassifier if column < n_variables else DecisionTreeRegressor
            others = np.arange(train.shape[1]) != column
            model = kind(min_samples_leaf=_LEAF_ROWS, random_state=task.random.integers(2**31))
            model.fit(train_features[seen] * others, train[seen, column])
            completed[holes, column] = model.predict(target_features[holes] * others)
    return Answer(completed[:, :n_variables].astype(np.int64), completed[:, n_variables:])


def _ranked(cells: Floats, among: Floats) -> Floats:
    """scikit-learn's trees compute in single precision, which would blur or overflow large numbers."""
    ranks = np.column_stack([np.searchsorted(np.sort(all_), own) for own, all_ in zip(cells.T, among.T, strict=True)])
    return np.where(np.isnan(cells), np.nan, ranks).astype(np.float32)


def _m_estimate(task: Task, norm: Any, mad_per_unit: float) -> Answer:
    """As in Hoaglin, Mosteller and Tukey, constants count median absolute deviations; Huber's counts standard ones."""

    def location(seen: Floats, _count: int) -> float:
        median = float(np.median(seen))
        scale = np.median(np.abs(seen - median)) / mad_per_unit
        return median + scale * estimate_location((seen - median) / scale, 1.0, norm, maxiter=500) if scale else median

    return Answer(numbers=_each_field(task, location))


def _each_variable(task: Task, fill: Callable[[Ints, int, int], Any]) -> Ints:
    """Fill each variable from its observed codes, its number of values and its number of holes."""
    codes = task.target.codes.copy()
    for known, own, size in zip(task.train.codes.T, codes.T, task.legend.sizes, strict=True):
        seen = known[known != HOLE]
        own[own == HOLE] = fill(seen if len(seen) else np.arange(size), size, np.sum(own == HOLE))
    return codes


def _each_field(task: Task, fill: Callable[[Floats, int], Any]) -> Floats:
    numbers = task.target.numbers.copy()
    for known, own in zip(task.train.numbers.T, numbers.T, strict=True):
        seen = known[~np.isnan(known)]
        own[np.isnan(own)] = fill(seen if len(seen) else np.zeros(1), np.isnan(own).sum())
    return numbers
