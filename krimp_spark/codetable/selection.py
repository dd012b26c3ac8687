"""Krimp's greedy selection, with pruning after each acceptance (Siebes, Vreeken and van Leeuwen, 2006)."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.codetable.index import ADD, CoverIndex, Trial, cover_index, new_trial, with_more_room
from krimp_spark.codetable.judging import BOARD_SIZE, Court, assist, dismiss, lead
from krimp_spark.codetable.ledger import NEXT_ELEMENT, Ledger, growth, new_ledger
from krimp_spark.codetable.table import CodeTable, in_cover_order
from krimp_spark.codetable.trials import forget, try_change
from krimp_spark.itemsets.closed import DRIVER_THREADS
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import kernel

_MOST_THREADS = 16  # more would mostly try candidates that lie beyond the next acceptance
_LEAST_TO_SHARE = 20_000


class Selection:
    """A code table for counted rows, which grows as it is offered candidates."""

    def __init__(self, rows: Itemsets, n_items: int, most_accepted: int, threads: int = DRIVER_THREADS) -> None:
        self.n_items, self.index, self.candidates = n_items, cover_index(rows, n_items), Itemsets.of([])
        self.ledger = new_ledger(CodeTable.standard(rows.item_counts(n_items)), n_items + most_accepted + 1)
        self._trials = [new_trial(self.index, len(self.ledger.usage)) for _ in range(min(threads, _MOST_THREADS))]
        self._helpers = ThreadPoolExecutor(len(self._trials))  # its threads end with this object

    @property
    def table(self) -> CodeTable:
        return CodeTable(in_cover_order(self.patterns), self.ledger.usage[: self.n_items].copy())

    @property
    def elements(self) -> Ints:
        """Those of the patterns in use."""
        end = self.ledger.totals[NEXT_ELEMENT]
        return np.flatnonzero(self.ledger.in_table[:end] & (self.ledger.usage[:end] > 0))

    @property
    def patterns(self) -> Itemsets:
        return self.candidates.take(self.ledger.candidate[self.elements])._replace(
            counts=self.ledger.usage[self.elements]
        )

    @property
    def room(self) -> int:
        """How many more patterns it can accept."""
        return len(self.ledger.usage) - int(self.ledger.totals[NEXT_ELEMENT]) - 1

    def offer(self, candidates: Itemsets) -> None:
        """Judge them in the order given."""
        held = np.flatnonzero(self.ledger.in_table[: self.ledger.totals[NEXT_ELEMENT]])
        earlier, judged = self.candidates.take(self.ledger.candidate[held]), len(held)
        self.candidates = Itemsets.concat([earlier, candidates]) if judged else candidates
        self.ledger.candidate[held] = np.arange(judged)
        own, *others = self._trials
        while judged < self.candidates.size:
            court = Court(self.index, self.ledger, self.candidates, np.zeros(BOARD_SIZE, np.int64))
            helping = [self._helpers.submit(assist, court, trial) for trial in others]
            try:
                judged = lead(court, own, judged)
            finally:
                dismiss(court)
            for each in helping:
                each.result()
            self.index = with_more_room(self.index) if judged < self.candidates.size else self.index

    def near_misses(self, candidates: Itemsets, weight: float, count: int) -> Itemsets:
        """The candidates that would save the most if there were `weight` times as many rows."""
        spelling = candidates.sum_over_items(self.ledger.standard_length)
        bits = weight * _growth_unspelt(self.index, self._trials[0], self.ledger, candidates) + spelling
        best = np.argsort(bits, kind="stable")[:count]
        return candidates.take(best[bits[best] < 0])


def select(
    rows: Itemsets, candidates: Itemsets, n_items: int, threads: int = DRIVER_THREADS, spare: int = 0
) -> Selection:
    """What Krimp picks from candidates counted by support. It has room to accept `spare` more patterns."""
    selection = Selection(rows, n_items, candidates.size + spare, threads)
    selection.offer(in_candidate_order(candidates, threads))
    return selection


def in_candidate_order(candidates: Itemsets, threads: int = DRIVER_THREADS) -> Itemsets:
    """The sets of several items, by support descending, then length descending, then lexicographically."""
    lengths = candidates.lengths
    priority = np.where(lengths > 1, candidates.counts * (lengths.max(initial=0) + 1) + lengths, -1)
    n_bands = 1 if candidates.size < _LEAST_TO_SHARE else threads * -(-candidates.size // 500_000)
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
def _growth_unspelt(index: CoverIndex, trial: Trial, ledger: Ledger, candidates: Itemsets) -> Floats:
    """What each candidate would add to the total, were it free to spell out."""
    bits = np.zeros(len(candidates.counts))
    for candidate in range(len(bits)):
        items = candidates.items[candidates.starts[candidate] : candidates.starts[candidate + 1]]
        n_touched = try_change(index, trial, items, ledger.totals[NEXT_ELEMENT], ADD)
        bits[candidate] = growth(ledger, trial, n_touched, 0.0)
        forget(trial, n_touched)
    return bits
