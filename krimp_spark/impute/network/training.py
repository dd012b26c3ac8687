"""Training networks by penalised likelihood, with Adam and early stopping."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.network.backpropagation import TrainingSet, backpropagate
from krimp_spark.impute.network.network import Network, Singles
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.decorators import vector_kernel
from krimp_spark.partitions.threads import N_THREADS

_PENALTY = 2.0  # the precision of each weight's normal prior
_LEARNING_RATE = 0.02
_EPOCHS, _LEAST_VISITS, _MOST_VISITS, _MOST_EPOCHS = 12, 100_000, 1_000_000, 60  # visits are rows times epochs
_PATIENCE = 8  # epochs without a lower held-out loss
_MOST_HELD_OUT = 2_000

_CORRELATION, _LEVEL, _TREND = 0.75, 1.0, 4.0  # the parts of the prior on ordered values
_ROWS_IN_AN_ENSEMBLE, _LARGEST_ENSEMBLE = 8_000, 8


class Trainer(NamedTuple):
    """Trains networks on one training set. The code table gives their initial weights."""

    data: TrainingSet
    table: CodeTable
    runs: Itemsets  # the values of each ordered column, from low to high
    seed: int

    def ensemble(self) -> Network:
        """Return the average of two to eight networks.

        Small tables get the most, because their networks vary most and cost least.
        """
        count = int(np.clip(_ROWS_IN_AN_ENSEMBLE // max(self.data.rows.size, 1), 2, _LARGEST_ENSEMBLE))
        return Network.averaged(self._train_several(count, resample=False))

    def bootstrapped(self, count: int) -> list[Network]:
        """Return `count` networks, each trained on its own bootstrap sample, for multiple imputation."""
        return self._train_several(count, resample=True)

    def _train_several(self, count: int, resample: bool) -> list[Network]:
        with ThreadPoolExecutor(N_THREADS) as pool:
            return list(pool.map(lambda number: self._train(number, resample), range(count)))

    def _train(self, number: int, resample: bool) -> Network:
        """Train one network, and return its averaged parameters from the epoch with the lowest held-out loss.

        `number` decides the random numbers and which rows are held out. Among equal losses the last epoch wins.
        """
        data, random = self.data, np.random.default_rng([self.seed, number, resample])
        n_rows, shape = data.rows.size, (self.table.n_items, len(data.kinds.is_cell))
        n_held = min(n_rows // 10, _MOST_HELD_OUT)
        held, rows = np.split(np.roll(np.arange(n_rows), -number * n_held), [n_held])
        held = np.resize(held, max(n_held, 200 * bool(n_held)))  # a few rows are repeated, each time under a new mask
        rows = random.choice(rows, len(rows)) if resample else rows

        optimiser = _Optimiser(*np.zeros((6, Network.size(*shape)), np.float32))
        network, gradient, average = (Network.view_of(flat, *shape) for flat in optimiser[:3])
        network.initialise(self.table, float(data.rows.observed.lengths.mean()), random)
        shares = (data.rows.observed.item_counts(shape[0]) + 0.5) / (n_rows + 1)
        network.output_biases[:] = np.log(shares / np.where(data.kinds.is_cell[data.item_columns], 1, 1 - shares))
        optimiser.prior_mean[-shape[0] :], optimiser.average[:] = network.output_biases, optimiser.parameters

        n_epochs = min(max(_EPOCHS, _LEAST_VISITS // n_rows), _MOST_EPOCHS, max(1, _MOST_VISITS // n_rows))
        n_epochs *= bool(
            len(data.masked_members.items) or (data.kinds.is_cell & data.is_target)[data.item_columns].any()
        )
        batch_size = int(np.clip(n_rows // 30, 8, np.clip(len(optimiser.parameters) // 2000, 64, 512)))
        best, losses = optimiser.average.copy(), []
        for epoch in range(n_epochs):
            schedule = _Schedule(batch_size, epoch, n_epochs, _PENALTY * batch_size / n_rows)
            _epoch(optimiser, network, gradient, data, self.runs, random.permutation(rows), schedule)
            losses.append(backpropagate(average, gradient, data, held, 0, False))
            if losses[-1] <= min(losses):
                best[:] = optimiser.average
            elif len(losses) - np.argmin(losses) > _PATIENCE:
                break
        return Network.view_of(best, *shape)


class _Optimiser(NamedTuple):
    """The state of Adam, as flat arrays. `average` is a moving average of the parameters, and is the result."""

    parameters: Singles
    gradient: Singles
    average: Singles
    prior_mean: Singles
    momentum: Singles  # the moving average of the gradient
    squares: Singles  # the moving average of its square


class _Schedule(NamedTuple):
    """What one epoch needs to know of the whole training run."""

    batch_size: int
    epoch: int
    n_epochs: int
    penalty: float  # one batch's share of the prior's precision


@vector_kernel
def _epoch(
    optimiser: _Optimiser,
    network: Network,
    gradient: Network,
    data: TrainingSet,
    runs: Itemsets,
    rows: Ints,
    schedule: _Schedule,
) -> None:
    """Take one step of Adam for each batch of `rows`. `network` and `gradient` are views of the optimiser's arrays.

    The learning rate is constant for about a third of all steps, and then falls linearly to a twentieth.
    """
    n_batches = -(-len(rows) // schedule.batch_size)
    for batch in range(n_batches):
        time = 1 + schedule.epoch * n_batches + batch
        chosen = rows[batch * schedule.batch_size : (batch + 1) * schedule.batch_size]
        backpropagate(network, gradient, data, chosen, time, True)
        _smooth(gradient.input_weights, runs)
        _smooth(gradient.output_weights, runs)
        rate = _LEARNING_RATE * min(1, 0.05 + 1.5 * (1 - time / (schedule.n_epochs * n_batches)))
        _adam_step(optimiser, rate, schedule.penalty, 1 / (1 - 0.99**time), max(1 / n_batches, 2 / (time + 1)))


@vector_kernel
def _smooth(gradient: Singles, runs: Itemsets) -> None:
    """Multiply the gradient [item, unit] of each ordered column, in place, by the covariance of its prior.

    For the values at ranks i and j, that is `_CORRELATION ** |i - j| + _LEVEL + _TREND * x[i] * x[j]`, where x runs
    from -1 to 1. So neighbouring bins get similar weights, and a trend continues where the data end. The first term
    takes one pass up and one pass down, and no matrix is built.
    """
    keep, width = np.float32(_CORRELATION), gradient.shape[1]
    for run in range(len(runs.counts)):
        items = runs.items[runs.starts[run] : runs.starts[run + 1]]
        places = np.linspace(-1, 1, len(items)).astype(np.float32)
        level, trend = np.zeros((2, width), np.float32)
        for at, item in enumerate(items):
            for unit in range(width):
                level[unit] += np.float32(_LEVEL) * gradient[item, unit]
                trend[unit] += np.float32(_TREND) * places[at] * gradient[item, unit]
                gradient[item, unit] += keep * (at > 0) * gradient[items[at - 1], unit]
        for at in range(len(items) - 2, -1, -1):
            for unit in range(width):
                gradient[items[at], unit] *= 1 - keep * keep
                gradient[items[at], unit] += keep * gradient[items[at + 1], unit]
        for at, item in enumerate(items):
            for unit in range(width):
                gradient[item, unit] += level[unit] + places[at] * trend[unit]


@vector_kernel
def _adam_step(optimiser: _Optimiser, rate: float, penalty: float, correction: float, average_rate: float) -> None:
    """Update the parameters and their moving average by one step of Adam, and clear the gradient.

    `penalty` pulls the parameters towards the prior's mean. `correction` undoes the bias of `squares` towards its
    start at zero. Unlike in standard Adam, the momentum is not corrected. The tiny constants keep the moving averages
    from becoming subnormal numbers, which are slow.
    """
    single, parameters = np.float32, optimiser.parameters
    for at in range(len(parameters)):
        slope = optimiser.gradient[at] + single(penalty) * (parameters[at] - optimiser.prior_mean[at]) + single(1e-12)
        optimiser.gradient[at] = 0
        optimiser.momentum[at] += single(0.2) * (slope - optimiser.momentum[at])
        optimiser.squares[at] += single(0.01) * (slope * slope + single(1e-20) - optimiser.squares[at])
        parameters[at] -= (
            single(rate) * optimiser.momentum[at] / (np.sqrt(optimiser.squares[at] * single(correction)) + single(0.01))
        )
        optimiser.average[at] += single(average_rate) * (parameters[at] - optimiser.average[at])
