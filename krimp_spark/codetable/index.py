"""The covers of distinct rows under a changing code table.

Two structures make a trial cheap. Bitsets over the rows say where an item is still free once all
patterns of some length and longer have had their turn; their AND over a candidate's items leaves only the
rows that would use it. And each row lists the patterns that it contains, in cover order, as masks over
its own positions, so covering it again is a short scan whatever the size of the vocabulary.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.arrays import Bytes, Ints, Words, starts_of
from krimp_spark.bits import ALL, NONE, ONE, bit, lowest
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernel import kernel, step

ADD, DROP = 1, -1

_LEVELS = 26  # patterns too long for a level of their own are looked up by presence
PRESENT = 0  # the level at which an item is free wherever it occurs
_BITSET_BYTES = 128 << 20
_BITSET_DENSITY = 1 / 256  # the rows of a rarer item are quicker to visit from a list
_LONGEST = 1 << 30


class CoverIndex(NamedTuple):
    rows: Itemsets
    holders: Itemsets  # item -> rows
    free: Words  # [length, item, word]: no pattern this long or longer covers the item; common items only
    covered_by: Ints  # beside `rows.items`: the length of the element that covers it
    entries: Words  # for each pattern in a row: its key, then its mask
    spans: Ints  # [row]: where its entries start, where they end, and where its room ends
    used_entries: Ints  # one number


class RowMasks(NamedTuple):
    """Masks over one row's positions: a pattern, and what is left to cover with and without it."""

    pattern: Words
    left_with: Words
    left_without: Words


class Trial(NamedTuple):
    """The outcome of trying a change, and the working memory to find it."""

    change: Ints  # [element]: the difference in usage
    touched: Ints  # the elements whose usage may differ
    is_touched: Bytes
    flips: Ints  # the patterns in just one of a row's two covers
    rows: Ints
    row_bits: Words
    in_pattern: Bytes  # [item]
    masks: RowMasks


def cover_index(rows: Itemsets, n_items: int) -> CoverIndex:
    """The index for the standard code table. Items should be numbered from frequent to rare."""
    holders = rows.holders(n_items)
    words = (rows.size + 63) // 64
    common = np.flatnonzero(holders.lengths >= _BITSET_DENSITY * rows.size).max(initial=-1) + 1
    levels = min(_LEVELS, rows.lengths.max(initial=0) + 2)
    free = np.zeros((levels, min(common, _BITSET_BYTES // (8 * levels * max(words, 1))), words), np.uint64)
    _mark_present(holders, free[PRESENT])
    free[1:] = free[PRESENT]
    spans = np.zeros((rows.size, 3), np.int64)
    index = CoverIndex(
        rows,
        holders,
        free,
        np.ones(len(rows.items), np.int32),
        np.empty(0, np.uint64),
        spans,
        np.zeros(1, np.int64),
    )
    return with_more_room(index)


def new_trial(index: CoverIndex, n_elements: int) -> Trial:
    mask_words = (index.rows.lengths.max(initial=0) + 63) // 64
    return Trial(
        np.zeros(n_elements, np.int64),
        np.zeros(n_elements + 1, np.uint32),
        np.zeros(n_elements, np.uint8),
        np.zeros(64 * mask_words + 1, np.int64),
        np.zeros(index.rows.size, np.uint32),
        np.zeros(index.free.shape[2], np.uint64),
        np.zeros(index.holders.size, np.uint8),
        RowMasks(*np.zeros((3, mask_words), np.uint64)),
    )


def with_more_room(index: CoverIndex) -> CoverIndex:
    """The same index, packed in row order, with room for more patterns."""
    sizes = index.spans[:, 1] - index.spans[:, 0]
    strides = 1 + (index.rows.lengths + 63) // 64
    starts = starts_of(sizes + sizes // 2 + 4 * strides)
    entries = np.empty(2 * starts[-1] + 1024, np.uint64)
    entries[_ranges(starts[:-1], sizes)] = index.entries[_ranges(index.spans[:, 0], sizes)]
    spans = np.column_stack([starts[:-1], starts[:-1] + sizes, starts[1:]])
    return index._replace(entries=entries, spans=spans, used_entries=starts[-1:].copy())


def _ranges(firsts: Ints, sizes: Ints) -> Ints:
    return np.repeat(firsts - starts_of(sizes)[:-1], sizes) + np.arange(sizes.sum())


@kernel
def _mark_present(holders: Itemsets, present: Words) -> None:
    for item in range(len(present)):
        for entry in range(holders.starts[item], holders.starts[item + 1]):
            present[item, holders.items[entry] >> 6] |= bit(holders.items[entry])


@step
def rows_where_free(index: CoverIndex, trial: Trial, items: Ints, length: int) -> int:
    """List at least the rows in which no pattern of `length` or longer covers any of the items."""
    free = index.free[length if length < len(index.free) else PRESENT]
    n_rows, rarest = 0, items[-1]
    if rarest >= len(free):
        for entry in range(index.holders.starts[rarest], index.holders.starts[rarest + 1]):
            row = index.holders.items[entry]
            possible = bit(row)
            for item in items:
                if item >= len(free) or not possible:
                    break
                possible &= free[item, row >> 6]
            trial.rows[n_rows] = row
            n_rows += possible != NONE
        return n_rows

    for position in range(len(items) - 2, -1, -1):
        so_far = free[rarest] if position == len(items) - 2 else trial.row_bits
        if not _intersect(so_far, free[items[position]], trial.row_bits):
            return 0
    for word, bits in enumerate(trial.row_bits):
        while bits:
            trial.rows[n_rows] = lowest(bits, word)
            bits &= bits - ONE
            n_rows += 1
    return n_rows


@step
def _intersect(one: Words, other: Words, both: Words) -> bool:
    anything = NONE
    for word in range(len(both)):
        both[word] = one[word] & other[word]
        anything |= both[word]
    return anything != NONE


@step
def cover_until(index: CoverIndex, row: int, words: int, key: np.uint64, left: Words) -> int:
    """Cover a row with the patterns that come before `key`, and return the entry after them."""
    entry, end = index.spans[row, 0], index.spans[row, 1]
    for word in range(words):
        left[word] = ALL
    while entry < end and index.entries[np.uint64(entry)] < key:
        take(index.entries, entry + 1, left, words)
        entry += 1 + words
    return entry


@step
def take(masks: Words, first: int, left: Words, words: int) -> bool:
    """Cover with the mask that starts at `first`, if all its positions are left."""
    clash = NONE
    for word in range(words):
        clash |= masks[np.uint64(first + word)] & ~left[word]
    for word in range(words):
        left[word] ^= NONE if clash else masks[np.uint64(first + word)]
    return clash == NONE


@step
def locate(index: CoverIndex, trial: Trial, row: int, words: int, pattern: Words) -> int:
    """Make the mask of the flagged items within a row, and return how many of them it holds."""
    first, end = index.rows.starts[row], index.rows.starts[row + 1]
    held = 0
    for word in range(words):
        mask = NONE
        for entry in range(min(end, first + 64 * word + 64) - 1, first + 64 * word - 1, -1):
            flagged = trial.in_pattern[np.uint32(index.rows.items[np.uint64(entry)])]
            mask = mask + mask + np.uint64(flagged)
            held += flagged
        pattern[word] = mask
    return held


@step
def n_mask_words(index: CoverIndex, row: int) -> int:
    return (index.rows.starts[row + 1] - index.rows.starts[row] + 63) >> 6


@step
def flag_items(trial: Trial, items: Ints, flag: int) -> None:
    for item in items:
        trial.in_pattern[item] = flag


@step
def pattern_key(length: int, element: int) -> np.uint64:
    """Keys ascend in cover order: longer patterns first, then those accepted earlier."""
    return np.uint64((_LONGEST - length) << 32 | element)


@step
def key_length(key: np.uint64) -> int:
    return _LONGEST - int(np.int64(key) >> 32)


@step
def key_element(key: np.uint64) -> int:
    return int(np.int64(key) & 0xFFFFFFFF)
