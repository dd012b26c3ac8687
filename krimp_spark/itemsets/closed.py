"""Closed itemsets of transactions that fit in memory: at a given support, or within a budget."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import NamedTuple

import numpy as np

from krimp_spark.itemsets.fpgrowth import closed_with_suffix
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Ints
from krimp_spark.partitions.threads import N_THREADS

HEAVY_SUFFIX, _PARTS = 250_000, 16  # a suffix with more closed sets than this is split


class TooManyItemsets(Exception):
    """A support gives more closed sets than the limit allows."""


class Branches(NamedTuple):
    """One of the parts into which the closed sets that end in a suffix are dealt."""

    suffix: int
    part: int = 0
    n_parts: int = 1


def closed_sets(
    rows: Itemsets, min_support: int, limit: int, only: Iterable[Branches] | None = None, threads: int = N_THREADS
) -> Itemsets:
    """The non-empty closed sets, counted by support, or some `only` of them. Threads do not change their order."""
    miner, room = _Miner(rows, min_support, limit), limit

    def mined(branches: Branches, most: int) -> Itemsets | None:
        nonlocal room
        found = miner.one_part(branches, min(most, room)) if room >= 0 else Itemsets.of([])
        if found.size > most and most < limit:
            return None
        room -= found.size
        return found

    with ThreadPoolExecutor(threads) as pool:
        if only is None:
            whole = [Branches(suffix) for suffix in miner.frequent_suffixes()]
            light = list(pool.map(mined, whole, repeat(HEAVY_SUFFIX)))
            heavy = (branches.suffix for branches, found in zip(whole, light, strict=True) if found is None)
            only = [Branches(suffix, part, _PARTS) for suffix in heavy for part in range(_PARTS)]
        else:
            light = []
        parts = [found for found in (*light, *pool.map(mined, only, repeat(limit))) if found is not None]
    if room < 0 or sum(part.size for part in parts) > limit:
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
    for suffix, part in miner.each_suffix():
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

    def frequent_suffixes(self) -> Iterator[int]:
        """At the support of the moment."""
        return (suffix for suffix, support in enumerate(self.supports.tolist()) if support >= self.min_support)

    def one_part(self, branches: Branches, limit: int) -> Itemsets:
        suffix, part, n_parts = branches
        if suffix >= len(self.supports):
            return Itemsets.of([])
        found = closed_with_suffix(
            self.rows, self.holders.at(suffix), suffix, self.min_support, limit + 1, part, n_parts
        )
        return found.take(np.arange(1, found.size)) if part else found

    def one_suffix(self, suffix: int) -> Itemsets:
        return self.one_part(Branches(suffix), self.limit)

    def each_suffix(self) -> Iterator[tuple[int, Itemsets]]:
        """Mine suffixes in order, only a few ahead of the caller, who may raise the support."""
        running: deque[tuple[int, Future[Itemsets]]] = deque()
        with ThreadPoolExecutor(N_THREADS) as pool:
            for suffix in self.frequent_suffixes():
                running.append((suffix, pool.submit(self.one_suffix, suffix)))
                if len(running) > N_THREADS:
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
