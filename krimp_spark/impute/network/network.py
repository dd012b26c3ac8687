"""Soft patterns. Each responds to a weighted sum of a row's items, and votes on the values of the row's holes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from krimp_spark.codetable.table import CodeTable

Singles = NDArray[np.float32]

PATTERNS = 128
_NOISE, _SEED_WEIGHT, _SEED_VOTE = 0.3, 1.0, 0.3


class Network(NamedTuple):
    """An item's log-odds are its bias plus `votes[item] @ max(0, thresholds + the weights of the row's inputs)`.

    The inputs are the row's items, and then its kinds of hole: what is unknown differs from what is absent.
    """

    weights: Singles  # [input, pattern]
    thresholds: Singles
    votes: Singles  # [item, pattern]
    biases: Singles

    @classmethod
    def within(cls, numbers: Singles, n_items: int, n_kinds: int) -> "Network":
        """A view of one flat array, which is how the optimiser sees it."""
        weights, thresholds, votes, biases = np.split(numbers, np.cumsum([n_items + n_kinds, 1, n_items]) * PATTERNS)
        return cls(weights.reshape(-1, PATTERNS), thresholds, votes.reshape(-1, PATTERNS), biases)

    @staticmethod
    def size(n_items: int, n_kinds: int) -> int:
        return (2 * n_items + n_kinds + 1) * PATTERNS + n_items

    @classmethod
    def joined(cls, networks: Sequence["Network"]) -> "Network":
        """One that gives the mean of their log-odds."""
        weights, thresholds, votes, biases = zip(*networks, strict=True)
        share = np.float32(1 / len(networks))
        return cls(np.hstack(weights), np.hstack(thresholds), share * np.hstack(votes), np.mean(biases, axis=0))

    def for_kinds(self, n_kinds: int) -> "Network":
        """With the weights of the first kinds of hole only, and none for any beyond them."""
        n_inputs = len(self.biases) + n_kinds
        return self._replace(
            weights=np.pad(self.weights[:n_inputs], [(0, max(n_inputs - len(self.weights), 0)), (0, 0)])
        )

    def seed(self, table: CodeTable, row_length: float, random: np.random.Generator) -> None:
        """Start half the patterns as those that cover most in a code table, and the others as noise."""
        self.weights[:] = random.normal(0, _NOISE / np.sqrt(max(row_length, 1)), self.weights.shape)
        self.votes[:] = random.normal(0, _NOISE / np.sqrt(PATTERNS), self.votes.shape)
        patterns = table.patterns
        for own, pattern in enumerate(np.argsort(-patterns.counts * patterns.lengths, kind="stable")[: PATTERNS // 2]):
            items = patterns.at(pattern)
            self.weights[items, own] += _SEED_WEIGHT / np.sqrt(len(items))
            self.thresholds[own] = -_SEED_WEIGHT * np.sqrt(len(items)) / 2  # silent until half of them are present
            self.votes[items, own] += _SEED_VOTE
