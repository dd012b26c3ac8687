"""One pass of practice on some rows: predict known values as holes would be filled, and add up the gradient.

A row's pattern sums are kept current as inputs come and go, and so is the sum of the gradients that have
reached them. An input's own gradient is that sum when it goes, less that sum when it came. So leaving out each
cell in turn costs no more than reading the row.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.impute.network.network import PATTERNS, Network, Singles
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.kernels.decorators import vector_kernel, vector_step
from krimp_spark.kernels.randomness import mix, uniform

_NO_VALUE = -1
_DROPOUT = 0.05
_FAINT = 0.004  # a smaller error is passed back only now and then, scaled up to this


class Course(NamedTuple):
    """What there is to practise. A lesson is a shape of holes that real rows have, to be cut into a known row."""

    rows: Rows
    kinds: HoleKinds
    item_kinds: Ints  # each item's column
    holes: Itemsets  # by lesson
    members: Itemsets  # by lesson: the set members that its holes hide
    deck: Ints  # lessons, each as often as it should come up
    rows_vanish: bool  # whether a row ceases to exist when a gap takes all its members


class _Desk(NamedTuple):
    network: Network
    gradient: Network
    sums: Singles
    sum_errors: Singles
    responses: Singles
    response_errors: Singles
    chances: Singles
    values: Ints  # [kind]: the row's value in each cell
    is_hidden: Flags  # [kind]
    marks: Ints  # [3, item]: the last visit in which a member was in the row, unknown in it, and hidden
    learns: bool


_PRESENT, _UNKNOWN, _HIDDEN = range(3)


@vector_kernel
def practise(network: Network, gradient: Network, course: Course, chosen: Ints, stream: int, learns: bool) -> float:
    """Adds to `gradient` if it `learns`, and otherwise returns the negative log-likelihood."""
    n_items, n_kinds = len(network.biases), len(course.kinds.is_cell)
    vectors = np.zeros((4, PATTERNS), np.float32)
    desk = _Desk(
        network,
        gradient,
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        np.empty(n_items, np.float32),
        np.full(n_kinds, _NO_VALUE),
        np.zeros(n_kinds, np.bool_),
        np.full((3, n_items), -1),
        learns,
    )
    loss = 0.0
    for visit, row in enumerate(chosen):
        key = mix(mix(course.rows.keys[row], stream), visit)
        lesson = course.deck[int(uniform(key, 0) * len(course.deck))]
        if _mark(desk, course, row, lesson, visit):
            loss += _visit(desk, course, row, lesson, visit, key)
    return loss


@vector_step
def _mark(desk: _Desk, course: Course, row: int, lesson: int, visit: int) -> bool:
    """Note what the row holds and what the lesson hides. Returns whether such a row could exist."""
    observed, holes, options = course.rows.observed, course.rows.holes, course.kinds.options
    for kind in holes.items[holes.starts[row] : holes.starts[row + 1]]:
        if not course.kinds.is_cell[kind]:
            for item in options.items[options.starts[kind] : options.starts[kind + 1]]:
                desk.marks[_UNKNOWN, item] = visit
    hidden = course.members.items[course.members.starts[lesson] : course.members.starts[lesson + 1]]
    for item in hidden:
        desk.marks[_HIDDEN, item] = visit
    shows_member = False
    for item in observed.items[observed.starts[row] : observed.starts[row + 1]]:
        if not course.kinds.is_cell[course.item_kinds[item]]:
            desk.marks[_PRESENT, item] = visit
            shows_member |= desk.marks[_HIDDEN, item] != visit
    return shows_member or not course.rows_vanish or len(hidden) == 0


@vector_step
def _visit(desk: _Desk, course: Course, row: int, lesson: int, visit: int, key: np.uint64) -> float:
    """Each shown cell is predicted from all else. Hidden cells, then members, are predicted and revealed in turn."""
    observed, holes, is_cell = course.rows.observed, course.rows.holes, course.kinds.is_cell
    items = observed.items[observed.starts[row] : observed.starts[row + 1]]
    own_holes = holes.items[holes.starts[row] : holes.starts[row + 1]]
    cut_holes = course.holes.items[course.holes.starts[lesson] : course.holes.starts[lesson + 1]]
    first_kind, loss = len(desk.chances), 0.0
    for pattern in range(PATTERNS):
        desk.sums[pattern], desk.sum_errors[pattern] = desk.network.thresholds[pattern], 0

    for kind in own_holes:
        _change(desk, first_kind + kind, 1)
    for kind in cut_holes:
        desk.is_hidden[kind] = True
        if not is_cell[kind]:
            _change(desk, first_kind + kind, 1)
    n_columns = 0
    for item in items:
        kind = course.item_kinds[item]
        if is_cell[kind]:
            desk.values[kind], n_columns = item, max(n_columns, kind + 1)
            desk.is_hidden[kind] |= uniform(key, 1 + kind) < _DROPOUT
            _change(desk, first_kind + kind if desk.is_hidden[kind] else item, 1)
        elif desk.marks[_HIDDEN, item] != visit:
            _change(desk, item, 1)

    for were_hidden in range(2):
        for kind in range(n_columns):
            if desk.values[kind] != _NO_VALUE and desk.is_hidden[kind] == were_hidden:
                if not were_hidden:
                    _exchange(desk, desk.values[kind], first_kind + kind)
                loss += _predict_cell(desk, course.kinds.options, kind, key)
                _exchange(desk, first_kind + kind, desk.values[kind])
    loss += _predict_members(desk, course, lesson, visit, key)

    for item in items:
        desk.values[course.item_kinds[item]], desk.is_hidden[course.item_kinds[item]] = _NO_VALUE, False
        _change(desk, item, -1)
    for kind in own_holes:
        _change(desk, first_kind + kind, -1)
    for kind in cut_holes:
        desk.is_hidden[kind] = False
        if not is_cell[kind]:
            _change(desk, first_kind + kind, -1)
    for pattern in range(PATTERNS):
        desk.gradient.thresholds[pattern] += desk.sum_errors[pattern]
    return loss


@vector_step
def _predict_cell(desk: _Desk, options: Itemsets, kind: int, key: np.uint64) -> float:
    values, truth = options.items[options.starts[kind] : options.starts[kind + 1]], desk.values[kind]
    _respond(desk)
    highest, total = np.float32(-1e30), np.float32(0)
    for item in values:
        desk.chances[item] = _log_odds(desk, item)
        highest = max(highest, desk.chances[item])
    shortfall = highest - desk.chances[truth]
    for item in values:
        desk.chances[item] = np.exp(max(desk.chances[item] - highest, np.float32(-30)))
        total += desk.chances[item]
    if not desk.learns:
        return float(shortfall + np.log(total))
    for item in values:
        _blame(desk, item, desk.chances[item] / total - (item == truth), key)
    _pass_back(desk)
    return 0.0


@vector_step
def _predict_members(desk: _Desk, course: Course, lesson: int, visit: int, key: np.uint64) -> float:
    loss = 0.0
    _respond(desk)
    for item in course.members.items[course.members.starts[lesson] : course.members.starts[lesson + 1]]:
        is_present = desk.marks[_PRESENT, item] == visit
        if desk.marks[_UNKNOWN, item] != visit:
            log_odds = min(max(_log_odds(desk, item), np.float32(-30)), np.float32(30))
            if desk.learns:
                _blame(desk, item, 1 / (1 + np.exp(-log_odds)) - is_present, key)
            else:
                loss += np.log1p(np.exp(-log_odds if is_present else log_odds))
        if is_present:
            _pass_back(desk)
            _change(desk, item, 1)
            _respond(desk)
    _pass_back(desk)
    return loss


@vector_step
def _change(desk: _Desk, source: int, sign: int) -> None:
    for pattern in range(PATTERNS):
        desk.sums[pattern] += np.float32(sign) * desk.network.weights[source, pattern]
        desk.gradient.weights[source, pattern] -= np.float32(sign) * desk.sum_errors[pattern]


@vector_step
def _exchange(desk: _Desk, going: int, coming: int) -> None:
    _change(desk, going, -1)
    _change(desk, coming, 1)


@vector_step
def _respond(desk: _Desk) -> None:
    for pattern in range(PATTERNS):
        desk.responses[pattern], desk.response_errors[pattern] = max(desk.sums[pattern], np.float32(0)), 0


@vector_step
def _log_odds(desk: _Desk, item: int) -> np.float32:
    total = desk.network.biases[item]
    for pattern in range(PATTERNS):
        total += desk.network.votes[item, pattern] * desk.responses[pattern]
    return total


@vector_step
def _blame(desk: _Desk, item: int, error: float, key: np.uint64) -> None:
    if abs(error) < _FAINT:
        if uniform(~key, item) * _FAINT >= abs(error):
            return
        error = np.copysign(_FAINT, error)
    desk.gradient.biases[item] += error
    for pattern in range(PATTERNS):
        desk.response_errors[pattern] += np.float32(error) * desk.network.votes[item, pattern]
        desk.gradient.votes[item, pattern] += np.float32(error) * desk.responses[pattern]


@vector_step
def _pass_back(desk: _Desk) -> None:
    for pattern in range(PATTERNS):
        desk.sum_errors[pattern] += desk.response_errors[pattern] * np.float32(desk.responses[pattern] > 0)
