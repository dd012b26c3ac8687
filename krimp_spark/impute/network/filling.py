"""Filling holes from a network, one variable after another, each given those before it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.impute.network.balance import balanced, spread
from krimp_spark.impute.network.network import Network, Singles
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.decorators import vector_kernel
from krimp_spark.kernels.randomness import derive, uniforms

_ABSENT = -1
_BALANCED_ITEMS = 512  # the most frequent; rarer ones make too few itemsets frequent to matter


class Fills(NamedTuple):
    """An entry for each item that is filled in."""

    rows: Ints
    items: Ints
    chances: Floats
    expected: Floats  # [item]: the sum of its chances over all holes

    def by_row(self, n_rows: int) -> Itemsets:
        return Itemsets.from_pairs(self.rows, self.items, n_rows)


class Chooser(NamedTuple):
    """All that a partition needs to complete its rows."""

    network: Network
    kinds: HoleKinds
    choice: str
    stream: int
    n_shards: int = 1  # that the table is dealt into, for `balanced`

    def fills(self, rows: Rows) -> Itemsets:
        """For each row, the items that its holes get."""
        return self.choose(rows).by_row(rows.size)

    def choose(self, rows: Rows) -> Fills:
        """Under `balanced`, a row's values depend on the other rows given, though not on their order."""
        incomplete = np.flatnonzero(self.kinds.incomplete(rows))
        order = incomplete[np.argsort(rows.keys[incomplete])]
        rows, network, n_items = rows.take(order), self.network, len(self.network.biases)
        keys, sums, bitsets = derive(rows.keys, self.stream), _sums(network, rows), _bitsets(rows.observed, n_items)
        found, expected = [(order[:0], order[:0], np.zeros(0))], np.zeros(n_items)
        for kind, values, lacking in self._variables(rows):
            chances = _chances(network, sums, lacking, values)
            picked = self._pick(chances, uniforms(keys[lacking], values[-1]), bitsets, lacking, kind)
            items, is_item = values[picked], values[picked] != _ABSENT
            _reveal(network, sums, bitsets, lacking[is_item], items[is_item], kind)
            found.append((order[lacking[is_item]], items[is_item], chances[is_item, picked[is_item]]))
            expected[values[values != _ABSENT]] += chances.sum(axis=0)[values != _ABSENT]
        owners, items, chances = map(np.concatenate, zip(*found, strict=True))
        return Fills(owners, items, chances, expected)

    def _variables(self, rows: Rows) -> Iterator[tuple[int, Ints, Ints]]:
        """Each cell's kind, values, and the rows that lack it. Then the same for each member, with no kind."""
        kinds, n_items = self.kinds, len(self.network.biases)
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

    def _pick(self, chances: Floats, luck: Floats, bitsets: Words, lacking: Ints, kind: int) -> Ints:
        if self.choice == "likeliest":
            return chances.argmax(axis=1)
        if self.choice == "balanced" and kind == _ABSENT:
            return spread(chances[:, 1], bitsets[lacking, 0], luck[0])
        drawn = (np.cumsum(chances[:, :-1], axis=1) <= luck[:, None]).sum(axis=1)
        if self.choice == "draw":
            return drawn
        return balanced(chances, drawn, bitsets[lacking], luck.sum() % 1, self.n_shards)


def _bitsets(observed: Itemsets, n_items: int) -> Words:
    """The most frequent item is the highest bit of the first word."""
    bitsets = np.zeros((observed.size, -(-min(n_items, _BALANCED_ITEMS) // 64)), np.uint64)
    frequent = observed.keep_entries(observed.items < _BALANCED_ITEMS)
    bits = np.uint64(1) << (~frequent.items & 63).astype(np.uint64)
    np.add.at(bitsets.reshape(-1), frequent.owners * bitsets.shape[1] + (frequent.items >> 6), bits)
    return bitsets


@vector_kernel
def _sums(network: Network, rows: Rows) -> Singles:
    sums, first_kind = np.empty((len(rows.keys), len(network.thresholds)), np.float32), len(network.biases)
    for row, own in enumerate(sums):
        for pattern in range(len(own)):
            own[pattern] = network.thresholds[pattern]
        for sets, first in ((rows.observed, 0), (rows.holes, first_kind)):
            for entry in range(sets.starts[row], sets.starts[row + 1]):
                for pattern in range(len(own)):
                    own[pattern] += network.weights[first + sets.items[entry], pattern]
    return sums


@vector_kernel
def _chances(network: Network, sums: Singles, rows: Ints, values: Ints) -> Floats:
    """Not a matrix product, whose rounding would depend on which rows share a batch."""
    chances = np.zeros((len(rows), len(values)))
    for place, row in enumerate(rows):
        highest, total = -1e30, 0.0
        for option, item in enumerate(values):
            if item != _ABSENT:
                log_odds = network.biases[item]
                for pattern in range(sums.shape[1]):
                    log_odds += network.votes[item, pattern] * max(sums[row, pattern], np.float32(0))
                chances[place, option] = log_odds
            highest = max(highest, chances[place, option])
        for option in range(len(values)):
            chances[place, option] = np.exp(max(chances[place, option] - highest, -50))
            total += chances[place, option]
        for option in range(len(values)):
            chances[place, option] /= total
    return chances


@vector_kernel
def _reveal(network: Network, sums: Singles, bitsets: Words, rows: Ints, items: Ints, kind: int) -> None:
    """A filled cell is no longer a hole. A gap stays one, until all its members are settled."""
    hole, is_cell = len(network.biases) + kind, np.float32(kind != _ABSENT)
    for row, item in zip(rows, items):  # noqa: B905
        for pattern in range(sums.shape[1]):
            sums[row, pattern] += network.weights[item, pattern] - is_cell * network.weights[hole, pattern]
        if item < _BALANCED_ITEMS:
            bitsets[row, item >> 6] |= np.uint64(1) << np.uint64(~item & 63)
