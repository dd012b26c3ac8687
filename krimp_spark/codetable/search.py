"""Judging moves on several threads, with the result that one thread would reach.

Nearly all moves are rejected, and a rejection changes nothing. So all threads try the next moves against the same
table, and stop at the first that any of them would make. The leader alone makes it, and the number goes on behind it.
"""

from typing import NamedTuple

from krimp_spark.codetable.changes import make_change
from krimp_spark.codetable.deltas import clear_delta, try_change
from krimp_spark.codetable.index import ADD, DROP, CoverIndex, UsageDelta
from krimp_spark.codetable.usages import (
    N_FALLEN,
    NEXT_ELEMENT,
    TIE,
    UsageCounts,
    added_bits,
    apply_delta,
    bits_of_items,
)
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels import atomics
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.decorators import kernel, step

# The entries of a shared, each on a cache line of its own. A number's number is odd while it is open.
_SCAN, _SIGN, _FIRST, _UNCLAIMED, _FOUND, _N_WORKING, SHARED_SIZE = range(0, 112, 16)
_STOPPED = -2
_MOST_CLAIMED = 64


class Search(NamedTuple):
    cover_index: CoverIndex
    usages: UsageCounts
    candidates: Itemsets
    shared: Ints


@kernel
def evaluate_candidates(search: Search, delta: UsageDelta, first: int) -> int:
    """Judge the candidates from `first` on. Returns where it stopped: the end, or one that needs more room."""
    usages, end = search.usages, len(search.candidates.counts)
    while True:
        found, n_touched = _first_good_move(search, delta, ADD, first, end)
        if found == end:
            return end
        items, element = _items(search, found), usages.totals[NEXT_ELEMENT]
        if not make_change(search.cover_index, delta, items, element, ADD):
            clear_delta(delta, n_touched)
            return found
        usages.candidate[element], usages.in_table[element] = found, True
        usages.standard_length[element] = bits_of_items(usages, items)
        usages.totals[NEXT_ELEMENT] += 1
        apply_delta(usages, delta, n_touched)
        _prune(search, delta)
        first = found + 1


@kernel
def run_worker(search: Search, delta: UsageDelta) -> None:
    number = 0
    while number != _STOPPED:
        number = atomics.await_change(search.shared, _SCAN, number)
        if number & 1:
            atomics.add(search.shared, _N_WORKING, 1)
            if atomics.load(search.shared, _SCAN) == number:
                clear_delta(delta, _try_moves(search, delta)[1])
            atomics.add(search.shared, _N_WORKING, -1)


def stop_workers(search: Search) -> None:
    search.shared[_SCAN] = _STOPPED


@kernel
def _prune(search: Search, delta: UsageDelta) -> None:
    """Try dropping each pattern whose usage fell, lowest usage first, the oldest among equals."""
    usages = search.usages
    while usages.totals[N_FALLEN]:
        n_fallen = usages.totals[N_FALLEN]
        _sort_by_usage(usages)
        found, n_touched = _first_good_move(search, delta, DROP, 0, n_fallen)
        n_tried, weakest = min(found + 1, n_fallen), usages.fallen[min(found, n_fallen - 1)]
        for at in range(n_fallen):
            usages.usage_fell[usages.fallen[at]] = at >= n_tried
            usages.fallen[max(at - n_tried, 0)] = usages.fallen[at]
        usages.totals[N_FALLEN] -= n_tried
        if found < n_fallen:
            make_change(search.cover_index, delta, _items(search, usages.candidate[weakest]), weakest, DROP)
            usages.in_table[weakest] = False
            apply_delta(usages, delta, n_touched)


@step
def _sort_by_usage(usages: UsageCounts) -> None:
    """By insertion, since they are nearly in order already."""
    fallen, usage = usages.fallen, usages.usage
    for at in range(1, usages.totals[N_FALLEN]):
        element = fallen[at]
        while at and (usage[fallen[at - 1]], fallen[at - 1]) > (usage[element], element):
            fallen[at], at = fallen[at - 1], at - 1
        fallen[at] = element


@kernel
def _first_good_move(search: Search, delta: UsageDelta, sign: int, first: int, end: int) -> tuple[int, int]:
    """The first move that is to be made, or `end`. The delta then holds its effect, on so many usages."""
    shared = search.shared
    shared[_SIGN], shared[_FIRST], shared[_UNCLAIMED], shared[_FOUND] = sign, first, first, end
    atomics.add(shared, _SCAN, 1)
    own, n_touched = _try_moves(search, delta)
    atomics.add(shared, _SCAN, 1)
    n_working = atomics.load(shared, _N_WORKING)
    while n_working:
        n_working = atomics.await_change(shared, _N_WORKING, n_working)
    found = atomics.load(shared, _FOUND)
    if found != own and found != end:
        clear_delta(delta, n_touched)
        n_touched = _try(search, delta, sign, found)[1]
    return found, n_touched


@kernel
def _try_moves(search: Search, delta: UsageDelta) -> tuple[int, int]:
    """Claim moves, more at a time as the number goes on. The delta keeps the first good one, if this thread has one."""
    shared, n_claimed = search.shared, 1
    while True:
        start = atomics.add(shared, _UNCLAIMED, n_claimed)
        for move in range(start, start + n_claimed):
            if move >= atomics.load(shared, _FOUND):
                return -1, 0
            is_good, n_touched = _try(search, delta, shared[_SIGN], move)
            if is_good:
                atomics.lower(shared, _FOUND, move)
                return move, n_touched
            clear_delta(delta, n_touched)
        n_claimed = min(1 + (start - shared[_FIRST]) // 32, _MOST_CLAIMED)


@step
def _try(search: Search, delta: UsageDelta, sign: int, move: int) -> tuple[bool, int]:
    """A candidate is accepted if the total strictly shrinks. A pattern is dropped unless that grows it."""
    usages, starts = search.usages, search.candidates.starts
    element = usages.totals[NEXT_ELEMENT] if sign == ADD else usages.fallen[move]
    candidate = move if sign == ADD else usages.candidate[element]
    items = search.candidates.items[starts[candidate] : starts[candidate + 1]]
    n_touched = try_change(search.cover_index, delta, items, element, sign)
    if not n_touched:
        return sign == DROP, 0
    bits = added_bits(usages, delta, n_touched, bits_of_items(usages, items))
    return (bits < -TIE if sign == ADD else bits <= TIE), n_touched


@kernel
def _items(search: Search, candidate: int) -> Ints:
    return search.candidates.items[search.candidates.starts[candidate] : search.candidates.starts[candidate + 1]]
