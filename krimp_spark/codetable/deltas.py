"""What adding or dropping one pattern would do to the usages, found without changing the index."""

import numpy as np

from krimp_spark.codetable.index import (
    DROP,
    END,
    N_USED,
    START,
    CoverIndex,
    RowMasks,
    UsageDelta,
    cover_until,
    fetch_early,
    flag_items,
    key_at,
    key_element,
    key_length,
    locate,
    n_mask_words,
    pattern_key,
    rows_where_free,
    take,
    use,
    used_entry,
)
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.bits import ONE, bit, lowest
from krimp_spark.kernels.decorators import step
from krimp_spark.kernels.intrinsics import local_word


@step
def try_change(index: CoverIndex, delta: UsageDelta, items: Ints, element: int, sign: int) -> int:
    """Find what adding or dropping a pattern does to the usages, and return how many are touched.

    An added pattern enters at the end of its length class, so `element` must exceed those in the table.
    The index is only read. The caller clears the delta with `clear_delta`.
    """
    rows = delta.rows[: rows_where_free(index, delta, items, len(items) + (sign == DROP))]
    n_touched = 0
    if len(rows):
        to_locate = items[:0] if sign == DROP else items  # a dropped pattern is found by its key
        flag_items(delta, to_locate, 1)
        key = pattern_key(len(items), element)
        for visit, row in enumerate(rows):
            fetch_early(index, rows, visit)
            words = n_mask_words(index, row)
            if words == 1:  # nearly all rows: the same step, with its masks in registers
                narrow = RowMasks(local_word(), local_word(), local_word())
                n_touched = _cover_again(index, delta, narrow, row, 1, key, sign, n_touched)
            else:
                n_touched = _cover_again(index, delta, delta.masks, row, words, key, sign, n_touched)
        flag_items(delta, to_locate, 0)
    return n_touched


@step
def clear_delta(delta: UsageDelta, n_touched: int) -> None:
    for element in delta.touched[:n_touched]:
        delta.change[element], delta.is_touched[element] = 0, 0


@step
def _cover_again(
    index: CoverIndex,
    delta: UsageDelta,
    masks: RowMasks,
    row: int,
    words: int,
    key: np.uint64,
    sign: int,
    n_touched: int,
) -> int:
    """Cover a row from the pattern's turn on, and record what it would no longer use, and what instead."""
    n_used, weight = index.spans[row, N_USED], index.rows.counts[row]
    turn = cover_until(index, row, words, key, masks.left_after)
    for word in range(words):
        masks.left_before[word] = masks.left_after[word]
    if sign == DROP:
        if turn == n_used or key_at(index, used_entry(index, row, turn)) != key:
            return n_touched
    else:
        is_held = locate(index, delta, row, words, masks.pattern) == key_length(key)
        if not is_held or not take(masks.pattern, 0, masks.left_after, words):
            return n_touched
        n_touched = _record(delta, key_element(key), weight, n_touched)

    for later in range(turn, n_used):
        entry = used_entry(index, row, later)
        use(index.entries, entry + 1, masks.left_before, words)
        n_touched = _record(delta, key_element(key_at(index, entry)), -weight, n_touched)
    # A pattern that was passed over cannot fit now, so the scan may begin before the turn.
    n_settled, end = turn + (sign == DROP), index.spans[row, END]
    entry = used_entry(index, row, n_settled - 1) + 1 + words if n_settled else index.spans[row, START]
    while entry < end:
        if take(index.entries, entry + 1, masks.left_after, words):
            n_touched = _record(delta, key_element(key_at(index, entry)), weight, n_touched)
        entry += 1 + words
    for word in range(words):
        differing = masks.left_before[word] ^ masks.left_after[word]
        while differing:
            position = lowest(differing, word)
            differing &= differing - ONE
            item = index.rows.items[np.uint64(index.rows.starts[row] + position)]
            is_alone = masks.left_after[word] & bit(position)
            n_touched = _record(delta, item, weight if is_alone else -weight, n_touched)
    return n_touched


@step
def _record(delta: UsageDelta, element: int, change: int, n_touched: int) -> int:
    at = np.uint64(element)
    delta.change[at] += change
    delta.touched[np.uint64(n_touched)] = element
    n_touched += delta.is_touched[at] == 0
    delta.is_touched[at] = 1
    return n_touched
