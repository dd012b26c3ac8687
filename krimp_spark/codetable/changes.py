"""Adding a pattern to the cover index, or dropping one from it."""

import numpy as np

from krimp_spark.codetable.index import (
    ADD,
    END,
    N_USED,
    PRESENT,
    ROOM_END,
    START,
    CoverIndex,
    UsageDelta,
    cover_until,
    fetch_early,
    flag_items,
    key_at,
    key_length,
    locate,
    n_mask_words,
    pattern_key,
    rows_where_free,
    take,
)
from krimp_spark.kernels.arrays import Ints, Words
from krimp_spark.kernels.bits import ALL, ONE, bit, lowest
from krimp_spark.kernels.decorators import step


@step
def make_change(index: CoverIndex, delta: UsageDelta, items: Ints, element: int, sign: int) -> bool:
    """Add or drop a pattern. Returns False, with nothing changed, if `with_more_room` is needed first."""
    rows = delta.rows[: rows_where_free(index, delta, items, PRESENT)]
    if sign == ADD:
        needed = 0
        for row in rows:
            needed += _room_to_move(index, row)
        if index.allocated[0] + needed > len(index.entries):
            return False
    flag_items(delta, items, 1)
    key = pattern_key(len(items), element)
    for visit, row in enumerate(rows):
        fetch_early(index, rows, visit)
        words = n_mask_words(index, row)
        if locate(index, delta, row, words, delta.masks.pattern) == len(items):
            turn = cover_until(index, row, words, key, delta.masks.left_after)
            if sign == ADD:
                _insert(index, row, words, key, delta.masks.pattern)
            else:
                _remove(index, row, words, key)
            if take(delta.masks.pattern, 0, delta.masks.left_after, words):
                _refresh(index, delta, row, words)
            else:
                for later in range(turn, index.spans[row, N_USED]):
                    index.covers[index.rows.starts[row] + later] += sign * (1 + words)
    flag_items(delta, items, 0)
    return True


@step
def _refresh(index: CoverIndex, delta: UsageDelta, row: int, words: int) -> None:
    """Cover a row, and bring the bitsets in line."""
    first, span, left = index.rows.starts[row], index.spans[row], delta.masks.left_after
    left[:words], span[N_USED] = ALL, 0
    for entry in range(span[START], span[END], 1 + words):
        if take(index.entries, entry + 1, left, words):
            index.covers[first + span[N_USED]] = entry - span[START]
            span[N_USED] += 1
            for word in range(words):
                bits = index.entries[entry + 1 + word]
                while bits:
                    _set_covered_by(index, row, first + lowest(bits, word), key_length(index.entries[entry]))
                    bits &= bits - ONE
    for position in range(index.rows.starts[row + 1] - first):
        if left[position >> 6] & bit(position):
            _set_covered_by(index, row, first + position, 1)


@step
def _set_covered_by(index: CoverIndex, row: int, occurrence: int, length: int) -> None:
    before, item = index.covered_by[occurrence], index.rows.items[occurrence]
    if before != length and item < index.free.shape[1]:
        index.covered_by[occurrence] = length
        for level in range(min(before, length) + 1, min(max(before, length) + 1, len(index.free))):
            index.free[level, item, row >> 6] ^= bit(row)


@step
def _insert(index: CoverIndex, row: int, words: int, key: np.uint64, mask: Words) -> None:
    entries, span = index.entries, index.spans[row]
    room = _room_to_move(index, row)
    if room:
        start, size = index.allocated[0], span[END] - span[START]
        for moved in range(size):
            entries[start + moved] = entries[span[START] + moved]
        span[START], span[END], span[ROOM_END] = start, start + size, start + room
        index.allocated[0] += room
    entry, stride = span[END], 1 + words
    while entry > span[START] and key_at(index, entry - stride) > key:
        entry -= stride
    for moved in range(span[END] - 1, entry - 1, -1):
        entries[np.uint64(moved + stride)] = entries[np.uint64(moved)]
    entries[entry] = key
    for word in range(words):
        entries[entry + 1 + word] = mask[word]
    span[END] += stride


@step
def _remove(index: CoverIndex, row: int, words: int, key: np.uint64) -> None:
    entries, entry = index.entries, index.spans[row, START]
    while key_at(index, entry) != key:
        entry += 1 + words
    index.spans[row, END] -= 1 + words
    for moved in range(entry, index.spans[row, END]):
        entries[np.uint64(moved)] = entries[np.uint64(moved + 1 + words)]


@step
def _room_to_move(index: CoverIndex, row: int) -> int:
    """The new room that a row needs to list one more pattern: none, unless its own is full."""
    end = index.spans[row, END] + 1 + n_mask_words(index, row)
    return 0 if end <= index.spans[row, ROOM_END] else 2 * (end - index.spans[row, START])
