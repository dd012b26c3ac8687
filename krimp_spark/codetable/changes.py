"""Adding a pattern to the cover index, or dropping one from it."""

import numpy as np

from krimp_spark.arrays import Ints, Words
from krimp_spark.bits import ALL, ONE, bit, lowest
from krimp_spark.codetable.index import (
    ADD,
    PRESENT,
    CoverIndex,
    Trial,
    cover_until,
    flag_items,
    key_length,
    locate,
    n_mask_words,
    pattern_key,
    rows_where_free,
    take,
)
from krimp_spark.kernel import step


@step
def make_change(index: CoverIndex, trial: Trial, items: Ints, element: int, sign: int) -> bool:
    """Add or drop a pattern. Returns False, with nothing changed, if `with_more_room` is needed first."""
    rows = trial.rows[: rows_where_free(index, trial, items, PRESENT)]
    if sign == ADD:
        needed = 0
        for row in rows:
            needed += _room_to_move(index, row)
        if index.used_entries[0] + needed > len(index.entries):
            return False
    flag_items(trial, items, 1)
    key = pattern_key(len(items), element)
    for row in rows:
        words = n_mask_words(index, row)
        if locate(index, trial, row, words, trial.masks.pattern) == len(items):
            offset = cover_until(index, row, words, key, trial.masks.left_with) - index.spans[row, 0]
            if sign == ADD:
                _insert(index, row, words, offset, key, trial.masks.pattern)
            else:
                _remove(index, row, words, offset)
            if take(trial.masks.pattern, 0, trial.masks.left_with, words):
                _refresh(index, trial, row, words)
    flag_items(trial, items, 0)
    return True


@step
def _refresh(index: CoverIndex, trial: Trial, row: int, words: int) -> None:
    """Cover a row, and bring the bitsets in line."""
    first, left = index.rows.starts[row], trial.masks.left_with
    left[:words] = ALL
    for entry in range(index.spans[row, 0], index.spans[row, 1], 1 + words):
        if take(index.entries, entry + 1, left, words):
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
def _insert(index: CoverIndex, row: int, words: int, offset: int, key: np.uint64, mask: Words) -> None:
    entries, span = index.entries, index.spans[row]
    room = _room_to_move(index, row)
    if room:
        start, size = index.used_entries[0], span[1] - span[0]
        for moved in range(size):
            entries[start + moved] = entries[span[0] + moved]
        span[0], span[1], span[2] = start, start + size, start + room
        index.used_entries[0] += room
    entry = span[0] + offset
    for moved in range(span[1] - 1, entry - 1, -1):
        entries[moved + 1 + words] = entries[moved]
    entries[entry] = key
    for word in range(words):
        entries[entry + 1 + word] = mask[word]
    span[1] += 1 + words


@step
def _remove(index: CoverIndex, row: int, words: int, offset: int) -> None:
    index.spans[row, 1] -= 1 + words
    for moved in range(index.spans[row, 0] + offset, index.spans[row, 1]):
        index.entries[moved] = index.entries[moved + 1 + words]


@step
def _room_to_move(index: CoverIndex, row: int) -> int:
    """The new room that a row needs to list one more pattern: none, unless its own is full."""
    end = index.spans[row, 1] + 1 + n_mask_words(index, row)
    return 0 if end <= index.spans[row, 2] else 2 * (end - index.spans[row, 0])
