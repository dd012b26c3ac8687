"""Fitting networks by penalised likelihood, until held-out rows stop gaining."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.network.backpropagation import Course, practise
from krimp_spark.impute.network.network import Network, Singles
from krimp_spark.itemsets.closed import DRIVER_THREADS
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.decorators import vector_kernel

_PENALTY = 2.0  # the precision of each weight's normal prior
_RATE = 0.02
_EPOCHS, _LEAST_VISITS, _MOST_VISITS, _MOST_EPOCHS = 12, 100_000, 1_000_000, 60
_PATIENCE = 8
_MOST_HELD_OUT = 2_000

_NEIGHBOURLINESS, _LEVEL, _TREND = 0.75, 1.0, 4.0  # the parts of the prior on ordered values
_ROWS_IN_AN_ENSEMBLE, _MOST_MEMBERS = 8_000, 8


class Trainer(NamedTuple):
    course: Course
    table: CodeTable
    runs: Itemsets  # the values of each ordered column, from low to high
    seed: int

    def ensemble(self) -> Network:
        """Small tables vary most from one fit to the next, and can afford the most fits."""
        count = int(np.clip(_ROWS_IN_AN_ENSEMBLE // max(self.course.rows.size, 1), 2, _MOST_MEMBERS))
        return Network.joined(self._several(count, resample=False))

    def bootstrapped(self, count: int) -> list[Network]:
        """Networks that differ as much as the data leave them uncertain."""
        return self._several(count, resample=True)

    def _several(self, count: int, resample: bool) -> list[Network]:
        with ThreadPoolExecutor(DRIVER_THREADS) as pool:
            return list(pool.map(lambda number: self._one(number, resample), range(count)))

    def _one(self, number: int, resample: bool) -> Network:
        course, random = self.course, np.random.default_rng([self.seed, number, resample])
        n_rows, shape = course.rows.size, (self.table.n_items, len(course.kinds.is_cell))
        n_held = min(n_rows // 10, _MOST_HELD_OUT)
        held, rows = np.split(np.roll(np.arange(n_rows), -number * n_held), [n_held])
        rows = random.choice(rows, len(rows)) if resample else rows

        optimiser = _Optimiser(*np.zeros((6, Network.size(*shape)), np.float32))
        network, gradient, average = (Network.within(flat, *shape) for flat in optimiser[:3])
        network.seed(self.table, float(course.rows.observed.lengths.mean()), random)
        shares = (course.rows.observed.item_counts(shape[0]) + 0.5) / (n_rows + 1)
        network.biases[:] = np.log(shares / np.where(course.kinds.is_cell[course.item_kinds], 1, 1 - shares))
        optimiser.centre[-shape[0] :], optimiser.average[:] = network.biases, optimiser.numbers

        n_epochs = min(max(_EPOCHS, _LEAST_VISITS // n_rows), _MOST_EPOCHS, max(1, _MOST_VISITS // n_rows))
        n_epochs *= bool(len(course.members.items) or course.kinds.is_cell[course.item_kinds].any())
        batch = int(np.clip(n_rows // 30, 8, np.clip(len(optimiser.numbers) // 2000, 64, 512)))
        best, losses = optimiser.average.copy(), []
        for epoch in range(n_epochs):
            schedule = _Schedule(batch, epoch, n_epochs, _PENALTY * batch / n_rows)
            _epoch(optimiser, network, gradient, course, self.runs, random.permutation(rows), schedule)
            losses.append(
                practise(average, gradient, course, np.resize(held, max(n_held, 200 * bool(n_held))), 0, False)
            )
            if losses[-1] <= min(losses):
                best[:] = optimiser.average
            elif len(losses) - np.argmin(losses) > _PATIENCE:
                break
        return Network.within(best, *shape)


class _Optimiser(NamedTuple):
    """Adam, and a running average of its steps, which is the result."""

    numbers: Singles
    gradient: Singles
    average: Singles
    centre: Singles  # of the prior
    momentum: Singles
    squares: Singles


class _Schedule(NamedTuple):
    batch: int
    epoch: int
    n_epochs: int
    penalty: float  # each batch's share


@vector_kernel
def _epoch(
    optimiser: _Optimiser,
    network: Network,
    gradient: Network,
    course: Course,
    runs: Itemsets,
    rows: Ints,
    schedule: _Schedule,
) -> None:
    n_batches = -(-len(rows) // schedule.batch)
    for batch in range(n_batches):
        time = 1 + schedule.epoch * n_batches + batch
        practise(network, gradient, course, rows[batch * schedule.batch : (batch + 1) * schedule.batch], time, True)
        _share(gradient.weights, runs)
        _share(gradient.votes, runs)
        rate = _RATE * min(1, 0.05 + 1.5 * (1 - time / (schedule.n_epochs * n_batches)))
        _step(optimiser, rate, schedule.penalty, 1 / (1 - 0.99**time), max(1 / n_batches, 2 / (time + 1)))


@vector_kernel
def _share(gradient: Singles, runs: Itemsets) -> None:
    """Blur the gradient along ordered values, and add its level and trend.

    That makes the prior one under which neighbours are alike, and a relation goes on where the data end.
    """
    keep, width = np.float32(_NEIGHBOURLINESS), gradient.shape[1]
    for run in range(len(runs.counts)):
        items = runs.items[runs.starts[run] : runs.starts[run + 1]]
        places = np.linspace(-1, 1, len(items)).astype(np.float32)
        level, trend = np.zeros((2, width), np.float32)
        for at, item in enumerate(items):
            for pattern in range(width):
                level[pattern] += np.float32(_LEVEL) * gradient[item, pattern]
                trend[pattern] += np.float32(_TREND) * places[at] * gradient[item, pattern]
                gradient[item, pattern] += keep * (at > 0) * gradient[items[at - 1], pattern]
        for at in range(len(items) - 2, -1, -1):
            for pattern in range(width):
                gradient[items[at], pattern] *= 1 - keep * keep
                gradient[items[at], pattern] += keep * gradient[items[at + 1], pattern]
        for at, item in enumerate(items):
            for pattern in range(width):
                gradient[item, pattern] += level[pattern] + places[at] * trend[pattern]


@vector_kernel
def _step(optimiser: _Optimiser, rate: float, penalty: float, unbias: float, pull: float) -> None:
    single, numbers = np.float32, optimiser.numbers
    for at in range(len(numbers)):
        slope = optimiser.gradient[at] + single(penalty) * (numbers[at] - optimiser.centre[at]) + single(1e-12)
        optimiser.gradient[at] = 0
        optimiser.momentum[at] += single(0.2) * (slope - optimiser.momentum[at])
        optimiser.squares[at] += single(0.01) * (slope * slope + single(1e-20) - optimiser.squares[at])
        numbers[at] -= (
            single(rate) * optimiser.momentum[at] / (np.sqrt(optimiser.squares[at] * single(unbias)) + single(0.01))
        )
        optimiser.average[at] += single(pull) * (numbers[at] - optimiser.average[at])
