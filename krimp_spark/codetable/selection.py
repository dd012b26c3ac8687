"""Krimp's greedy selection, with pruning after each acceptance (Siebes, Vreeken and van Leeuwen, 2006)."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.arrays import Flags, Floats, Ints
from krimp_spark.codetable.changes import make_change
from krimp_spark.codetable.index import ADD, DROP, CoverIndex, Trial, cover_index, new_trial, with_more_room
from krimp_spark.codetable.table import CodeTable, in_cover_order
from krimp_spark.codetable.trials import forget, try_change
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernel import kernel, step

TIE = 1e-6  # bits; a smaller difference is rounding
_USAGE_COSTS = np.arange(1, 4097) * np.log2(np.maximum(np.arange(4096), 1))


class Ledger(NamedTuple):
    """The elements: items, then patterns in the order of their acceptance."""

    usage: Ints
    standard_length: Floats
    candidate: Ints  # where a pattern stands among the candidates
    in_table: Flags
    usage_fell: Flags
    totals: Ints  # the sum of the usages, the elements in use, and the elements ever accepted


class Selection(NamedTuple):
    table: CodeTable
    candidates: Itemsets
    covers: CoverIndex
    trial: Trial
    ledger: Ledger

    def near_misses(self, weight: float, count: int) -> Itemsets:
        """The rejected candidates that would save the most if there were `weight` times as many rows."""
        spelling = self.candidates.sum_over_items(self.ledger.standard_length)
        growth = weight * _growth_unspelt(self.covers, self.trial, self.ledger, self.candidates) + spelling
        best = np.argsort(growth, kind="stable")[:count]
        return self.candidates.take(best[growth[best] < 0])


def select(rows: Itemsets, candidates: Itemsets, n_items: int) -> Selection:
    """The code table that Krimp picks for counted rows, from candidates counted by support.

    A candidate is accepted if the total size strictly shrinks. A pattern is pruned unless that grows it.
    """
    standard = CodeTable.standard(rows.item_counts(n_items))
    candidates = in_candidate_order(candidates)
    n_elements = n_items + candidates.size + 1
    ledger = Ledger(
        np.pad(standard.usage, (0, n_elements - n_items)),
        np.pad(standard.standard_lengths(), (0, n_elements - n_items)),
        np.zeros(n_elements, np.int64),
        np.zeros(n_elements, bool),
        np.zeros(n_elements, bool),
        np.array([standard.usage.sum(), np.count_nonzero(standard.usage), n_items]),
    )
    index = cover_index(rows, n_items)
    trial = new_trial(index, n_elements)
    judged = 0
    while (judged := _judge(index, trial, ledger, candidates, judged)) < candidates.size:
        index = with_more_room(index)

    chosen = ledger.in_table & (ledger.usage > 0)
    patterns = candidates.take(ledger.candidate[chosen])._replace(counts=ledger.usage[chosen])
    table = CodeTable(in_cover_order(patterns), ledger.usage[:n_items].copy())
    return Selection(table, candidates, index, trial, ledger)


def in_candidate_order(candidates: Itemsets) -> Itemsets:
    """The sets of several items, by support descending, then length descending, then lexicographically."""
    lengths = candidates.lengths
    priority = candidates.counts * (lengths.max(initial=0) + 1) + lengths  # one key sorts twice as fast as two
    keys = pa.table({"priority": priority, "items": candidates.as_bytes()})
    order = pc.sort_indices(keys, [("priority", "descending"), ("items", "ascending")]).to_numpy()
    return candidates.take(order[lengths[order] > 1])


@kernel
def _judge(index: CoverIndex, trial: Trial, ledger: Ledger, candidates: Itemsets, first: int) -> int:
    """Judge candidates from `first` on. Returns where it stopped: the end, or one that needs more room."""
    for candidate in range(first, len(candidates.counts)):
        items = candidates.items[candidates.starts[candidate] : candidates.starts[candidate + 1]]
        element = ledger.totals[2]
        n_touched = try_change(index, trial, items, element, ADD)
        if not n_touched:
            continue
        ledger.standard_length[element] = 0.0
        for item in items:
            ledger.standard_length[element] += ledger.standard_length[item]
        if _growth(ledger, trial, n_touched) >= -TIE:
            forget(trial, n_touched)
        elif make_change(index, trial, items, element, ADD):
            ledger.candidate[element], ledger.in_table[element] = candidate, True
            ledger.totals[2] += 1
            _book(ledger, trial, n_touched)
            _prune(index, trial, ledger, candidates)
        else:
            forget(trial, n_touched)
            return candidate
    return len(candidates.counts)


@kernel
def _growth_unspelt(index: CoverIndex, trial: Trial, ledger: Ledger, candidates: Itemsets) -> Floats:
    """What each candidate would add to the total, were it free to spell out."""
    growth, element = np.zeros(len(candidates.counts)), ledger.totals[2]
    ledger.standard_length[element] = 0.0
    for candidate in range(len(growth)):
        items = candidates.items[candidates.starts[candidate] : candidates.starts[candidate + 1]]
        n_touched = try_change(index, trial, items, element, ADD)
        growth[candidate] = _growth(ledger, trial, n_touched)
        forget(trial, n_touched)
    return growth


@step
def _prune(index: CoverIndex, trial: Trial, ledger: Ledger, candidates: Itemsets) -> None:
    """Try dropping each pattern whose usage fell, lowest usage first, the oldest among equals."""
    while True:
        weakest = -1
        for element in range(len(trial.in_pattern), ledger.totals[2]):
            if ledger.usage_fell[element] and (weakest < 0 or ledger.usage[element] < ledger.usage[weakest]):
                weakest = element
        if weakest < 0:
            return
        ledger.usage_fell[weakest] = False
        candidate = ledger.candidate[weakest]
        items = candidates.items[candidates.starts[candidate] : candidates.starts[candidate + 1]]
        n_touched = try_change(index, trial, items, weakest, DROP)
        if _growth(ledger, trial, n_touched) <= TIE:
            make_change(index, trial, items, weakest, DROP)
            ledger.in_table[weakest] = False
            _book(ledger, trial, n_touched)
        else:
            forget(trial, n_touched)


@step
def _growth(ledger: Ledger, trial: Trial, n_touched: int) -> float:
    """The bits that a trial adds to the total, from the touched usages alone.

    With U the sum of the usages and K the elements in use, the total is
    (U + K) log2 U + sum(standard length - (usage + 1) log2 usage).
    """
    total, in_use, growth = ledger.totals[0], ledger.totals[1], 0.0
    for element in trial.touched[:n_touched]:
        before = ledger.usage[element]
        after = before + trial.change[element]
        entered = int(after > 0) - int(before > 0)
        growth += entered * ledger.standard_length[element] - _usage_cost(after) + _usage_cost(before)
        total, in_use = total + after - before, in_use + entered
    # Written as differences, so that a huge U does not drown a small change.
    ratio = math.log1p((total - ledger.totals[0]) / ledger.totals[0]) / math.log(2)
    extra_codes = total + in_use - ledger.totals[0] - ledger.totals[1]
    return growth + (total + in_use) * ratio + extra_codes * math.log2(ledger.totals[0])


@step
def _usage_cost(usage: int) -> float:
    return _USAGE_COSTS[usage] if usage < len(_USAGE_COSTS) else (usage + 1) * math.log2(usage)


@step
def _book(ledger: Ledger, trial: Trial, n_touched: int) -> None:
    for element in trial.touched[:n_touched]:
        before, change = ledger.usage[element], trial.change[element]
        ledger.usage[element] += change
        ledger.totals[0] += change
        ledger.totals[1] += int(before + change > 0) - int(before > 0)
        ledger.usage_fell[element] |= change < 0 and ledger.in_table[element]
    forget(trial, n_touched)
