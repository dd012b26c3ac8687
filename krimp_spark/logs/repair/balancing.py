"""Choosing one candidate for each slot, so that the counts made on the choices are close to their expected values.

Independent draws would add as much noise as the loss itself did. Here the slots are visited in random order, and
each takes the candidate that best makes up for what the earlier choices have left over (herding; Welling, 2009).
The counts are of pages by day, steps (two pages in a row), paths (three), views, sessions and bounces.

`owed` holds each count's expected value less what has been chosen so far. Its last three cells are the totals, and
the other counts are hashed into the rest.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.logs.repair.calibration import N_HASHED, cells_of
from krimp_spark.logs.repair.candidates import VANISHED, Candidates
from krimp_spark.logs.repair.records import Records
from krimp_spark.logs.repair.slots import AFTER, BEFORE, BETWEEN

_N_CELLS = N_HASHED + 3
_VIEWS, _SESSIONS, _BOUNCES = range(N_HASHED, _N_CELLS)
# How much an error in each kind of count matters.
_OF_PAGE, _OF_STEP, _OF_PATH, _OF_TOTAL = 3.0, 1.0, 1.0, 0.3
_FAR = 2**50
_NO_PAGE, _SESSION_START = np.uint64(0), np.uint64(1)  # in the place of a page's hash


class _Problem(NamedTuple):
    kinds: Ints  # [slot]
    anchor_pages: Words  # [slot, this or next]
    anchor_times: Ints
    starts: Ints  # [candidate]
    pages: Words  # [view of a candidate]
    times: Ints
    cells: Ints
    idle: int


def balanced_choice(
    candidates: Candidates, weights: Floats, material: Records, views: Records, idle: int, random: np.random.Generator
) -> Ints:
    """Return the chosen candidate of each slot."""
    kinds, pages = candidates.slots.kinds, material["page"][candidates.places]
    anchors = np.minimum(candidates.slots.anchors[:, None] + np.arange(2), len(views) - 1)
    anchor_pages, anchor_times = (
        views[name][anchors] if len(views) else np.zeros(anchors.shape, views[name].dtype) for name in ("page", "time")
    )
    cells = cells_of(pages, candidates.times)
    problem = _Problem(kinds, anchor_pages, anchor_times, candidates.starts, pages, candidates.times, cells, idle)
    # Each count starts at a random fraction, so that rare things come up as often as they should.
    return _herd(
        problem, weights.reshape(-1, candidates.width), random.permutation(len(kinds)), random.random(_N_CELLS)
    )


@kernel
def _herd(problem: _Problem, weights: Floats, order: Ints, owed: Floats) -> Ints:
    width, chosen = weights.shape[1], np.zeros(len(order), np.int64)
    for slot in order:
        first, best = slot * width, -np.inf
        chosen[slot] = first
        if problem.starts[first] == problem.starts[first + width]:
            continue
        for option in range(width):
            _add(problem, slot, first + option, weights[slot, option], owed)
        for candidate in range(first, first + width):
            gain = _add(problem, slot, candidate, -1.0, owed)
            _add(problem, slot, candidate, 1.0, owed)
            if gain > best:
                chosen[slot], best = candidate, gain
        _add(problem, slot, chosen[slot], -1.0, owed)
    return chosen


@step
def _add(problem: _Problem, slot: int, candidate: int, amount: float, owed: Floats) -> float:
    """Add an amount to what is owed of each count that a candidate adds to, walking its views and the slot's anchors.

    With an amount of -1, the result grows with how much taking the candidate lowers the weighted squared error.
    """
    kind, view, end, gain = problem.kinds[slot], problem.starts[candidate], problem.starts[candidate + 1], 0.0
    anchor, n_anchors = 0, 0 if kind == VANISHED else 2 if kind == BETWEEN else 1
    earlier = earliest = _NO_PAGE  # the two pages before this one
    # A session that is under way before the slot starts at length 2, so that it never counts as a bounce.
    last_time, length = -_FAR, 2 * (kind in (BETWEEN, AFTER))
    while view < end or anchor < n_anchors:
        wins_ties = anchor == 0 and kind != BEFORE
        is_anchor = anchor < n_anchors and (
            view == end or problem.anchor_times[slot, anchor] < problem.times[view] + wins_ties
        )
        if is_anchor:
            page, time, anchor = problem.anchor_pages[slot, anchor], problem.anchor_times[slot, anchor], anchor + 1
        else:
            page, time, view = problem.pages[view], problem.times[view], view + 1
            gain += _count(problem.cells[view - 1], amount, _OF_PAGE, owed) + _count(
                _VIEWS, amount, _OF_TOTAL / 10, owed
            )
        if time - last_time > problem.idle and (last_time > -_FAR or not length):
            gain += _count(_SESSIONS, amount, _OF_TOTAL, owed) + (
                _count(_BOUNCES, amount, _OF_TOTAL, owed) if length == 1 else 0.0
            )
            earlier, earliest, length = _SESSION_START, _NO_PAGE, 0
        if earlier != _NO_PAGE:
            gain += _count(_cell(earlier, page), amount, _OF_STEP, owed)
        if earliest > _SESSION_START:
            gain += _count(_cell(earliest * np.uint64(31) + earlier, page), amount, _OF_PATH, owed)
        earliest, earlier, last_time, length = earlier, page, time, length + 1
    if length == 1 and kind not in (BETWEEN, BEFORE):
        gain += _count(_BOUNCES, amount, _OF_TOTAL, owed)
    return gain


@step
def _count(cell: int, amount: float, importance: float, owed: Floats) -> float:
    owed[cell] += amount
    return importance * owed[cell]


@step
def _cell(earlier: np.uint64, page: np.uint64) -> int:
    mixed = (earlier * np.uint64(0x9E3779B97F4A7C15) + page) >> np.uint64(20)
    return np.int64(mixed % np.uint64(N_HASHED))  # type: ignore[return-value]
