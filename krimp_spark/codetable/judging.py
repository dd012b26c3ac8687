"""Judging moves on several threads, with the result that one thread would reach.

Nearly all moves are rejected, and a rejection changes nothing. So all threads try the next moves against the same
table, and stop at the first that any of them would make. The leader alone makes it, and the search goes on behind it.
"""

from typing import NamedTuple

from krimp_spark.codetable.changes import make_change
from krimp_spark.codetable.index import ADD, DROP, CoverIndex, Trial
from krimp_spark.codetable.ledger import N_FALLEN, NEXT_ELEMENT, TIE, Ledger, book, growth, spelling_of
from krimp_spark.codetable.trials import forget, try_change
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels import atomics
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.decorators import kernel, step

# The entries of a board, each on a cache line of its own. A search's number is odd while it is open.
_SEARCH, _SIGN, _FIRST, _UNCLAIMED, _FOUND, _N_INSIDE, BOARD_SIZE = range(0, 112, 16)
_DISMISSED = -2
_MOST_CLAIMED = 64


class Court(NamedTuple):
    covers: CoverIndex
    ledger: Ledger
    candidates: Itemsets
    board: Ints


@kernel
def lead(court: Court, trial: Trial, first: int) -> int:
    """Judge the candidates from `first` on. Returns where it stopped: the end, or one that needs more room."""
    ledger, end = court.ledger, len(court.candidates.counts)
    while True:
        found, n_touched = _search(court, trial, ADD, first, end)
        if found == end:
            return end
        items, element = _items(court, found), ledger.totals[NEXT_ELEMENT]
        if not make_change(court.covers, trial, items, element, ADD):
            forget(trial, n_touched)
            return found
        ledger.candidate[element], ledger.in_table[element] = found, True
        ledger.standard_length[element] = spelling_of(ledger, items)
        ledger.totals[NEXT_ELEMENT] += 1
        book(ledger, trial, n_touched)
        _prune(court, trial)
        first = found + 1


@kernel
def assist(court: Court, trial: Trial) -> None:
    search = 0
    while search != _DISMISSED:
        search = atomics.await_change(court.board, _SEARCH, search)
        if search & 1:
            atomics.add(court.board, _N_INSIDE, 1)
            if atomics.load(court.board, _SEARCH) == search:
                forget(trial, _try_moves(court, trial)[1])
            atomics.add(court.board, _N_INSIDE, -1)


def dismiss(court: Court) -> None:
    court.board[_SEARCH] = _DISMISSED


@kernel
def _prune(court: Court, trial: Trial) -> None:
    """Try dropping each pattern whose usage fell, lowest usage first, the oldest among equals."""
    ledger = court.ledger
    while ledger.totals[N_FALLEN]:
        n_fallen = ledger.totals[N_FALLEN]
        _sort_fallen(ledger)
        found, n_touched = _search(court, trial, DROP, 0, n_fallen)
        n_judged, weakest = min(found + 1, n_fallen), ledger.fallen[min(found, n_fallen - 1)]
        for at in range(n_fallen):
            ledger.usage_fell[ledger.fallen[at]] = at >= n_judged
            ledger.fallen[max(at - n_judged, 0)] = ledger.fallen[at]
        ledger.totals[N_FALLEN] -= n_judged
        if found < n_fallen:
            make_change(court.covers, trial, _items(court, ledger.candidate[weakest]), weakest, DROP)
            ledger.in_table[weakest] = False
            book(ledger, trial, n_touched)


@step
def _sort_fallen(ledger: Ledger) -> None:
    """By insertion, since they are nearly in order already."""
    fallen, usage = ledger.fallen, ledger.usage
    for at in range(1, ledger.totals[N_FALLEN]):
        element = fallen[at]
        while at and (usage[fallen[at - 1]], fallen[at - 1]) > (usage[element], element):
            fallen[at], at = fallen[at - 1], at - 1
        fallen[at] = element


@kernel
def _search(court: Court, trial: Trial, sign: int, first: int, end: int) -> tuple[int, int]:
    """The first move that is to be made, or `end`. The trial then holds its effect, on so many usages."""
    board = court.board
    board[_SIGN], board[_FIRST], board[_UNCLAIMED], board[_FOUND] = sign, first, first, end
    atomics.add(board, _SEARCH, 1)
    own, n_touched = _try_moves(court, trial)
    atomics.add(board, _SEARCH, 1)
    n_inside = atomics.load(board, _N_INSIDE)
    while n_inside:
        n_inside = atomics.await_change(board, _N_INSIDE, n_inside)
    found = atomics.load(board, _FOUND)
    if found != own and found != end:
        forget(trial, n_touched)
        n_touched = _try(court, trial, sign, found)[1]
    return found, n_touched


@kernel
def _try_moves(court: Court, trial: Trial) -> tuple[int, int]:
    """Claim moves, more at a time as the search goes on. The trial keeps the first good one, if this thread has one."""
    board, n_claimed = court.board, 1
    while True:
        start = atomics.add(board, _UNCLAIMED, n_claimed)
        for move in range(start, start + n_claimed):
            if move >= atomics.load(board, _FOUND):
                return -1, 0
            is_good, n_touched = _try(court, trial, board[_SIGN], move)
            if is_good:
                atomics.lower(board, _FOUND, move)
                return move, n_touched
            forget(trial, n_touched)
        n_claimed = min(1 + (start - board[_FIRST]) // 32, _MOST_CLAIMED)


@step
def _try(court: Court, trial: Trial, sign: int, move: int) -> tuple[bool, int]:
    """A candidate is accepted if the total strictly shrinks. A pattern is dropped unless that grows it."""
    ledger, starts = court.ledger, court.candidates.starts
    element = ledger.totals[NEXT_ELEMENT] if sign == ADD else ledger.fallen[move]
    candidate = move if sign == ADD else ledger.candidate[element]
    items = court.candidates.items[starts[candidate] : starts[candidate + 1]]
    n_touched = try_change(court.covers, trial, items, element, sign)
    if not n_touched:
        return sign == DROP, 0
    bits = growth(ledger, trial, n_touched, spelling_of(ledger, items))
    return (bits < -TIE if sign == ADD else bits <= TIE), n_touched


@kernel
def _items(court: Court, candidate: int) -> Ints:
    return court.candidates.items[court.candidates.starts[candidate] : court.candidates.starts[candidate + 1]]
