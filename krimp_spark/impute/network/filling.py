"""Filling holes from a network, one variable at a time, each given the values filled before it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.impute.fills import Fills
from krimp_spark.impute.network.balance import balanced, systematic_sample
from krimp_spark.impute.network.network import Network, Singles
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.decorators import vector_kernel
from krimp_spark.kernels.randomness import derive, uniforms

_ABSENT = -1
_BALANCED_ITEMS = 512  # the most frequent; rarer ones make too few itemsets frequent to matter


class Chooser(NamedTuple):
    """Fills rows from a network. It holds all that a partition needs to do so."""

    network: Network
    kinds: HoleKinds
    choice: str  # "balanced", "likeliest" or "draw"
    stream: int  # gives each imputation its own random numbers
    n_shards: int = 1  # how many parts the table is balanced in

    def fills(self, rows: Rows) -> Itemsets:
        """Return, for each row, the items that are filled in."""
        return self.choose(rows).by_row(rows.size)

    def choose(self, rows: Rows) -> Fills:
        """Fill the rows' holes, and return the items with their probabilities.

        Under `balanced`, a row's values depend on which other rows are given, though not on their order. Under the
        other choices they depend on that row alone.
        """
        incomplete = np.flatnonzero(self.kinds.incomplete(rows))
        order = incomplete[np.argsort(rows.keys[incomplete])]
        rows, network, n_items = rows.take(order), self.network, len(self.network.output_biases)
        keys, sums, bitsets = (
            derive(rows.keys, self.stream),
            _hidden_sums(network, rows),
            _bitsets(rows.observed, n_items),
        )
        found, expected = [(order[:0], order[:0], np.zeros(0))], np.zeros(n_items)
        for kind, values, lacking in self._variables(rows):
            probabilities = _probabilities(network, sums, lacking, values)
            picked = self._pick(probabilities, uniforms(keys[lacking], values[-1]), bitsets, lacking, kind)
            items, is_item = values[picked], values[picked] != _ABSENT
            _reveal(network, sums, bitsets, lacking[is_item], items[is_item], kind)
            found.append((order[lacking[is_item]], items[is_item], probabilities[is_item, picked[is_item]]))
            expected[values[values != _ABSENT]] += probabilities.sum(axis=0)[values != _ABSENT]
        owners, items, probabilities = map(np.concatenate, zip(*found, strict=True))
        return Fills(owners, items, probabilities, expected)

    def _variables(self, rows: Rows) -> Iterator[tuple[int, Ints, Ints]]:
        """Yield each variable to fill, as its kind of hole, its possible items, and the rows that lack it.

        Cells come first, in column order. Set members follow from frequent to rare. A member's kind is `_ABSENT`, and
        its possible items are `_ABSENT` and itself.
        """
        kinds, n_items = self.kinds, len(self.network.output_biases)
        lacking = rows.holes.holders(len(kinds.is_cell))
        for kind in np.flatnonzero(kinds.is_cell & (kinds.options.lengths > 0) & (lacking.lengths > 0)).tolist():
            yield kind, kinds.options.at(kind).astype(np.int64), lacking.at(kind).astype(np.int64)
        gaps = kinds.options.keep_entries((~kinds.is_cell & (lacking.lengths > 0))[kinds.options.owners])
        hiding, holding = gaps.holders(n_items), rows.observed.holders(n_items)
        for item in np.flatnonzero(hiding.lengths).tolist():
            is_open = np.zeros(rows.size, bool)
            is_open[lacking.take(hiding.at(item)).items] = True
            is_open[holding.at(item)] = False
            if is_open.any():
                yield _ABSENT, np.array([_ABSENT, item]), np.flatnonzero(is_open)

    def _pick(self, probabilities: Floats, draws: Floats, bitsets: Words, lacking: Ints, kind: int) -> Ints:
        """Return a column of `probabilities` for each row. Among equally likely values, `likeliest` takes the first."""
        if self.choice == "likeliest":
            return probabilities.argmax(axis=1)
        if self.choice == "balanced" and kind == _ABSENT:
            return systematic_sample(probabilities[:, 1], bitsets[lacking, 0], draws[0])
        drawn = (np.cumsum(probabilities[:, :-1], axis=1) <= draws[:, None]).sum(axis=1)
        if self.choice == "draw":
            return drawn
        return balanced(probabilities, drawn, bitsets[lacking], draws.sum() % 1, self.n_shards)


def _bitsets(observed: Itemsets, n_items: int) -> Words:
    """Return the rows' frequent items as bits [row, word]. The most frequent is the highest bit of the first word."""
    bitsets = np.zeros((observed.size, -(-min(n_items, _BALANCED_ITEMS) // 64)), np.uint64)
    frequent = observed.keep_entries(observed.items < _BALANCED_ITEMS)
    bits = np.uint64(1) << (~frequent.items & 63).astype(np.uint64)
    np.add.at(bitsets.reshape(-1), frequent.owners * bitsets.shape[1] + (frequent.items >> 6), bits)
    return bitsets


@vector_kernel
def _hidden_sums(network: Network, rows: Rows) -> Singles:
    """Return the hidden units' sums [row, unit], before rectification. `_reveal` keeps them up to date."""
    sums, first_kind = np.empty((len(rows.keys), len(network.hidden_biases)), np.float32), len(network.output_biases)
    for row, own in enumerate(sums):
        for unit in range(len(own)):
            own[unit] = network.hidden_biases[unit]
        for sets, first in ((rows.observed, 0), (rows.holes, first_kind)):
            for entry in range(sets.starts[row], sets.starts[row + 1]):
                for unit in range(len(own)):
                    own[unit] += network.input_weights[first + sets.items[entry], unit]
    return sums


@vector_kernel
def _probabilities(network: Network, sums: Singles, rows: Ints, values: Ints) -> Floats:
    """Return the softmax over `values` for each of the `rows`, as [row, value]. `_ABSENT` has the logit 0.

    This is not a matrix product, because the rounding of that would depend on which rows share a batch.
    """
    probabilities = np.zeros((len(rows), len(values)))
    for place, row in enumerate(rows):
        highest, total = -1e30, 0.0
        for option, item in enumerate(values):
            if item != _ABSENT:
                logit = network.output_biases[item]
                for unit in range(sums.shape[1]):
                    logit += network.output_weights[item, unit] * max(sums[row, unit], np.float32(0))
                probabilities[place, option] = logit
            highest = max(highest, probabilities[place, option])
        for option in range(len(values)):
            probabilities[place, option] = np.exp(max(probabilities[place, option] - highest, -50))
            total += probabilities[place, option]
        for option in range(len(values)):
            probabilities[place, option] /= total
    return probabilities


@vector_kernel
def _reveal(network: Network, sums: Singles, bitsets: Words, rows: Ints, items: Ints, kind: int) -> None:
    """Add one filled item to each of the `rows`, in `sums` and in `bitsets`.

    A filled cell is no longer a hole, so that input is turned off. A gap's input stays on, as it does in training.
    """
    hole, is_cell = len(network.output_biases) + kind, np.float32(kind != _ABSENT)
    for row, item in zip(rows, items):  # noqa: B905
        for unit in range(sums.shape[1]):
            sums[row, unit] += network.input_weights[item, unit] - is_cell * network.input_weights[hole, unit]
        if item < _BALANCED_ITEMS:
            bitsets[row, item >> 6] |= np.uint64(1) << np.uint64(~item & 63)
