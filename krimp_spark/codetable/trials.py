"""What adding or dropping one pattern would do to the usages, found without changing the index."""

import numpy as np

from krimp_spark.arrays import Ints
from krimp_spark.bits import ONE, bit, lowest
from krimp_spark.codetable.index import (
    DROP,
    CoverIndex,
    RowMasks,
    Trial,
    cover_until,
    flag_items,
    key_element,
    key_length,
    locate,
    n_mask_words,
    pattern_key,
    rows_where_free,
    take,
)
from krimp_spark.kernel import local_word, prefetch, step


@step
def try_change(index: CoverIndex, trial: Trial, items: Ints, element: int, sign: int) -> int:
    """Find what adding or dropping a pattern does to the usages, and return how many are touched.

    An added pattern enters at the end of its length class, so `element` must exceed those in the table.
    The index is only read. The caller clears the trial with `forget`.
    """
    n_rows = rows_where_free(index, trial, items, len(items) + (sign == DROP))
    n_touched = 0
    if n_rows:
        flag_items(trial, items, 1)
        key = pattern_key(len(items), element)
        for turn, row in enumerate(trial.rows[:n_rows]):
            _fetch_early(index, trial.rows[min(turn + 2, n_rows - 1)])
            words = n_mask_words(index, row)
            if words == 1:  # nearly all rows: the same step, with its masks in registers
                narrow = RowMasks(local_word(), local_word(), local_word())
                n_touched = _cover_both_ways(index, trial, narrow, row, 1, key, sign, n_touched)
            else:
                n_touched = _cover_both_ways(index, trial, trial.masks, row, words, key, sign, n_touched)
        flag_items(trial, items, 0)
    return n_touched


@step
def forget(trial: Trial, n_touched: int) -> None:
    for element in trial.touched[:n_touched]:
        trial.change[element], trial.is_touched[element] = 0, 0


@step
def _cover_both_ways(
    index: CoverIndex,
    trial: Trial,
    masks: RowMasks,
    row: int,
    words: int,
    key: np.uint64,
    sign: int,
    n_touched: int,
) -> int:
    """Cover a row with and without the flagged pattern, and record where the two covers differ."""
    if locate(index, trial, row, words, masks.pattern) != key_length(key):
        return n_touched
    entries, end = index.entries, index.spans[row, 1]
    entry = cover_until(index, row, words, key, masks.left_with)
    for word in range(words):
        masks.left_without[word] = masks.left_with[word]
    if not take(masks.pattern, 0, masks.left_with, words):
        return n_touched

    weight = sign * index.rows.counts[row]
    n_touched = _record(trial, key_element(key), weight, n_touched)
    entry += 1 + words if sign == DROP else 0
    n_flips = 0
    while entry < end:
        used_with = take(entries, entry + 1, masks.left_with, words)
        used_without = take(entries, entry + 1, masks.left_without, words)
        # Noted without a branch, which would be mispredicted a few times in every row.
        trial.flips[np.uint64(n_flips)] = 2 * key_element(entries[np.uint64(entry)]) + used_with
        n_flips += used_with != used_without
        entry += 1 + words
    for flip in trial.flips[:n_flips]:
        n_touched = _record(trial, flip >> 1, weight if flip & 1 else -weight, n_touched)
    for word in range(words):
        differing = masks.left_with[word] ^ masks.left_without[word]
        while differing:
            position = lowest(differing, word)
            differing &= differing - ONE
            item = index.rows.items[index.rows.starts[row] + position]
            alone_with = masks.left_with[word] & bit(position)
            n_touched = _record(trial, item, weight if alone_with else -weight, n_touched)
    return n_touched


@step
def _fetch_early(index: CoverIndex, row: int) -> None:
    prefetch(index.rows.items, index.rows.starts[row])
    for line in range(6):
        prefetch(index.entries, index.spans[row, 0] + 8 * line)


@step
def _record(trial: Trial, element: int, change: int, n_touched: int) -> int:
    at = np.uint64(element)
    trial.change[at] += change
    trial.touched[np.uint64(n_touched)] = element
    n_touched += trial.is_touched[at] == 0
    trial.is_touched[at] = 1
    return n_touched
