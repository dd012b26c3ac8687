"""Closed itemsets of transactions that fit in memory: at a given support, or within a budget."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from krimp_spark.arrays import Ints
from krimp_spark.itemsets.fpgrowth import closed_with_suffix
from krimp_spark.itemsets.sets import Itemsets

DRIVER_THREADS = os.cpu_count() or 1


class TooManyItemsets(Exception):
    """A support gives more closed sets than the limit allows."""


def closed_sets(
    rows: Itemsets,
    min_support: int,
    limit: int,
    suffixes: Iterable[int] | None = None,
    threads: int = DRIVER_THREADS,
) -> Itemsets:
    """The non-empty closed sets, counted by support. With `suffixes`, only those that end in one of them."""
    parts, room = [], limit
    for _, part in _Miner(rows, min_support, limit).each_suffix(suffixes, threads):
        parts.append(part)
        room -= part.size
        if room < 0:
            raise TooManyItemsets
    return Itemsets.concat(parts)


def closed_sets_within(rows: Itemsets, budget: int, least_support: int = 1) -> tuple[Itemsets, int]:
    """The closed sets at the lowest support that gives at most `budget` of them, and that support.

    The support rises whenever the sets found so far prove it too low. Frequent suffixes come first, so
    it nears its final value early, and little more than the budget is ever mined.
    """
    miner = _Miner(rows, least_support, limit=2 * budget)
    parts: list[Itemsets] = []
    held = 0
    for suffix, part in miner.each_suffix(None, DRIVER_THREADS):
        while part.size > miner.limit:  # cut short, but enough to prove a higher support
            miner.raise_support(part.counts, budget)
            part = miner.one_suffix(suffix)
        parts.append(part)
        held += part.size
        if held > 1.25 * budget:
            parts = [miner.best_of(parts, budget)]
            held = parts[0].size
    return miner.best_of(parts, budget), miner.min_support


class _Miner:
    def __init__(self, rows: Itemsets, min_support: int, limit: int) -> None:
        n_items = int(rows.items.max(initial=-1)) + 1
        self.supports = rows.item_counts(n_items)
        self.rows = rows.keep_entries(self.supports[rows.items] >= min_support)
        self.holders = self.rows.holders(n_items)
        self.min_support = min_support
        self.limit = limit

    def one_suffix(self, suffix: int) -> Itemsets:
        return closed_with_suffix(self.rows, self.holders.at(suffix), suffix, self.min_support, self.limit)

    def each_suffix(self, suffixes: Iterable[int] | None, threads: int) -> Iterator[tuple[int, Itemsets]]:
        """Mine suffixes in order, only a few ahead of the caller, who may raise the support or give up."""
        running: deque[tuple[int, Future[Itemsets]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for suffix in range(len(self.supports)) if suffixes is None else suffixes:
                if suffix < len(self.supports) and self.supports[suffix] >= self.min_support:
                    running.append((suffix, pool.submit(self.one_suffix, suffix)))
                if len(running) > threads:
                    oldest, mining = running.popleft()
                    yield oldest, mining.result()
            for oldest, mining in running:
                yield oldest, mining.result()

    def raise_support(self, supports: Ints, budget: int) -> None:
        if len(supports) > budget:
            first_over_budget = np.partition(supports, -budget - 1)[-budget - 1]
            self.min_support = max(self.min_support, int(first_over_budget) + 1)

    def best_of(self, parts: list[Itemsets], budget: int) -> Itemsets:
        found = Itemsets.concat(parts)
        self.raise_support(found.counts, budget)
        return found.take(found.counts >= self.min_support)
