"""Krimp's greedy selection, with pruning after each acceptance (Siebes, Vreeken and van Leeuwen, 2006)."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.codetable.deltas import clear_delta, try_change
from krimp_spark.codetable.index import ADD, CoverIndex, UsageDelta, cover_index, new_delta, with_more_room
from krimp_spark.codetable.search import SHARED_SIZE, Search, evaluate_candidates, run_worker, stop_workers
from krimp_spark.codetable.table import CodeTable, in_cover_order
from krimp_spark.codetable.usages import NEXT_ELEMENT, UsageCounts, added_bits, new_usage_counts
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import kernel
from krimp_spark.partitions.threads import N_THREADS

_MOST_THREADS = 16  # more would mostly try candidates that lie beyond the next acceptance
_LEAST_FOR_THREADS = 20_000


class Selection:
    """A code table for counted rows, which grows as it is offered candidates."""

    def __init__(self, rows: Itemsets, n_items: int, most_accepted: int, threads: int = N_THREADS) -> None:
        self.n_items, self.index, self.candidates = n_items, cover_index(rows, n_items), Itemsets.of([])
        self.usages = new_usage_counts(CodeTable.standard(rows.item_counts(n_items)), n_items + most_accepted + 1)
        self._deltas = [new_delta(self.index, len(self.usages.usage)) for _ in range(min(threads, _MOST_THREADS))]
        self._workers = ThreadPoolExecutor(len(self._deltas))  # its threads end with this object

    @property
    def table(self) -> CodeTable:
        return CodeTable(in_cover_order(self.patterns), self.usages.usage[: self.n_items].copy())

    @property
    def elements(self) -> Ints:
        """Those of the patterns in use."""
        end = self.usages.totals[NEXT_ELEMENT]
        return np.flatnonzero(self.usages.in_table[:end] & (self.usages.usage[:end] > 0))

    @property
    def patterns(self) -> Itemsets:
        return self.candidates.take(self.usages.candidate[self.elements])._replace(
            counts=self.usages.usage[self.elements]
        )

    @property
    def room(self) -> int:
        """How many more patterns it can accept."""
        return len(self.usages.usage) - int(self.usages.totals[NEXT_ELEMENT]) - 1

    def offer(self, candidates: Itemsets) -> None:
        """Judge them in the order given."""
        held = np.flatnonzero(self.usages.in_table[: self.usages.totals[NEXT_ELEMENT]])
        earlier, evaluated = self.candidates.take(self.usages.candidate[held]), len(held)
        self.candidates = Itemsets.concat([earlier, candidates]) if evaluated else candidates
        self.usages.candidate[held] = np.arange(evaluated)
        own, *others = self._deltas
        while evaluated < self.candidates.size:
            search = Search(self.index, self.usages, self.candidates, np.zeros(SHARED_SIZE, np.int64))
            running = [self._workers.submit(run_worker, search, delta) for delta in others]
            try:
                evaluated = evaluate_candidates(search, own, evaluated)
            finally:
                stop_workers(search)
            for each in running:
                each.result()
            self.index = with_more_room(self.index) if evaluated < self.candidates.size else self.index

    def near_misses(self, candidates: Itemsets, weight: float, count: int) -> Itemsets:
        """The candidates that would save the most if there were `weight` times as many rows."""
        standard_bits = candidates.sum_over_items(self.usages.standard_length)
        bits = weight * _added_code_bits(self.index, self._deltas[0], self.usages, candidates) + standard_bits
        best = np.argsort(bits, kind="stable")[:count]
        return candidates.take(best[bits[best] < 0])


def select(rows: Itemsets, candidates: Itemsets, n_items: int, threads: int = N_THREADS, spare: int = 0) -> Selection:
    """What Krimp picks from candidates counted by support. It has room to accept `spare` more patterns."""
    selection = Selection(rows, n_items, candidates.size + spare, threads)
    selection.offer(in_candidate_order(candidates, threads))
    return selection


def in_candidate_order(candidates: Itemsets, threads: int = N_THREADS) -> Itemsets:
    """The sets of several items, by support descending, then length descending, then lexicographically."""
    lengths = candidates.lengths
    priority = np.where(lengths > 1, candidates.counts * (lengths.max(initial=0) + 1) + lengths, -1)
    n_bands = 1 if candidates.size < _LEAST_FOR_THREADS else threads * -(-candidates.size // 500_000)
    cuts = np.quantile(
        np.append(priority[:: max(1, candidates.size // 5000)], 0), np.arange(n_bands - 1, 0, -1) / n_bands
    )

    def in_order(below: float, least: float) -> Itemsets:
        chosen = np.flatnonzero((priority < below) & (priority >= max(least, 0)))
        band = candidates.take(chosen)
        keys = pa.table({"priority": priority[chosen], "items": band.as_bytes()})
        return band.take(pc.sort_indices(keys, [("priority", "descending"), ("items", "ascending")]).to_numpy())

    with ThreadPoolExecutor(threads) as pool:
        return Itemsets.concat(list(pool.map(in_order, [np.inf, *cuts], [*cuts, 0])))


@kernel
def _added_code_bits(index: CoverIndex, delta: UsageDelta, usages: UsageCounts, candidates: Itemsets) -> Floats:
    """What each candidate would add to the total, were it free to spell out."""
    bits = np.zeros(len(candidates.counts))
    for candidate in range(len(bits)):
        items = candidates.items[candidates.starts[candidate] : candidates.starts[candidate + 1]]
        n_touched = try_change(index, delta, items, usages.totals[NEXT_ELEMENT], ADD)
        bits[candidate] = added_bits(usages, delta, n_touched, 0.0)
        clear_delta(delta, n_touched)
    return bits
