"""The covers of distinct rows under a changing code table.

Two structures make a delta cheap. Bitsets over the rows say where an item is still free once all
patterns of some length and longer have had their turn; their AND over a candidate's items leaves only the
rows that would use it. And each row lists the patterns that it contains, in cover order, as masks over
its own positions, and which of them it uses. So covering it again is a short scan whatever the size of the vocabulary.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Bytes, Ints, Words, starts_of
from krimp_spark.kernels.bits import ALL, NONE, ONE, bit, lowest
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.kernels.intrinsics import prefetch

ADD, DROP = 1, -1
START, END, ROOM_END, N_USED = range(4)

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
    spans: Ints  # [row]: the START, END and ROOM_END of its entries, and N_USED of them in its cover
    covers: Ints  # beside `rows.items`: how far into a row's entries each one in use lies
    allocated: Ints  # one number: the entries that belong to some row


class RowMasks(NamedTuple):
    """Masks over one row's positions: a pattern, and what is left to cover before and after a change."""

    pattern: Words
    left_before: Words
    left_after: Words


class UsageDelta(NamedTuple):
    """The outcome of trying a change, and the working memory to find it."""

    change: Ints  # [element]: the difference in usage
    touched: Ints  # the elements whose usage may differ
    is_touched: Bytes
    rows: Ints
    row_bits: Words
    in_pattern: Bytes  # [item]
    masks: RowMasks


def cover_index(rows: Itemsets, n_items: int) -> CoverIndex:
    """The index for the standard code table. Items should be numbered from frequent to rare."""
    holders = rows.holders(n_items)
    words = (rows.size + 63) // 64
    common = np.flatnonzero(holders.lengths >= _BITSET_DENSITY * rows.size).max(initial=-1) + 1
    levels = min(_LEVELS, int(rows.lengths.max(initial=0)) + 2)
    free = np.zeros((levels, min(int(common), _BITSET_BYTES // (8 * levels * max(words, 1))), words), np.uint64)
    _mark_present(holders, free[PRESENT])
    free[1:] = free[PRESENT]
    spans = np.zeros((rows.size, 4), np.int64)
    index = CoverIndex(
        rows,
        holders,
        free,
        np.ones(len(rows.items), np.int32),
        np.empty(0, np.uint64),
        spans,
        np.zeros(len(rows.items), np.int32),
        np.zeros(1, np.int64),
    )
    return with_more_room(index)


def new_delta(index: CoverIndex, n_elements: int) -> UsageDelta:
    mask_words = (index.rows.lengths.max(initial=0) + 63) // 64
    return UsageDelta(
        np.zeros(n_elements, np.int64),
        np.zeros(n_elements + 1, np.uint32),
        np.zeros(n_elements, np.uint8),
        np.zeros(index.rows.size, np.uint32),
        np.zeros(index.free.shape[2], np.uint64),
        np.zeros(index.holders.size, np.uint8),
        RowMasks(*np.zeros((3, mask_words), np.uint64)),
    )


def with_more_room(index: CoverIndex) -> CoverIndex:
    """The same index, packed in row order, with room for more patterns."""
    sizes = index.spans[:, END] - index.spans[:, START]
    strides = 1 + (index.rows.lengths + 63) // 64
    starts = starts_of(sizes + sizes // 2 + 4 * strides)
    entries = np.empty(2 * starts[-1] + 1024, np.uint64)
    entries[_ranges(starts[:-1], sizes)] = index.entries[_ranges(index.spans[:, START], sizes)]
    spans = np.column_stack([starts[:-1], starts[:-1] + sizes, starts[1:], index.spans[:, N_USED]])
    return index._replace(entries=entries, spans=spans, allocated=starts[-1:].copy())


def _ranges(firsts: Ints, sizes: Ints) -> Ints:
    return np.repeat(firsts - starts_of(sizes)[:-1], sizes) + np.arange(sizes.sum())


@kernel
def _mark_present(holders: Itemsets, present: Words) -> None:
    for item in range(len(present)):
        for entry in range(holders.starts[item], holders.starts[item + 1]):
            present[item, holders.items[entry] >> 6] |= bit(holders.items[entry])


@step
def rows_where_free(index: CoverIndex, delta: UsageDelta, items: Ints, length: int) -> int:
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
            delta.rows[n_rows] = row
            n_rows += possible != NONE
        return n_rows

    for word in range(len(delta.row_bits)):
        delta.row_bits[word] = ALL
    for position in range(len(items) - 1, -1, -1):
        if not _narrow(delta.row_bits, free[items[position]]):
            return 0
    for word, bits in enumerate(delta.row_bits):
        while bits:
            delta.rows[n_rows] = lowest(bits, word)
            bits &= bits - ONE
            n_rows += 1
    return n_rows


@step
def _narrow(bits: Words, allowed: Words) -> bool:
    anything = NONE
    for word in range(len(bits)):
        bits[word] &= allowed[word]
        anything |= bits[word]
    return anything != NONE


@step
def fetch_early(index: CoverIndex, rows: Ints, visit: int) -> None:
    row = rows[min(visit + 2, len(rows) - 1)]
    prefetch(index.rows.items, index.rows.starts[row])
    prefetch(index.covers, index.rows.starts[row])
    for line in range(6):
        prefetch(index.entries, index.spans[row, START] + 8 * line)


@step
def cover_until(index: CoverIndex, row: int, words: int, key: np.uint64, left: Words) -> int:
    """Cover a row with the patterns that come before `key`, and return how many it uses."""
    for word in range(words):
        left[word] = ALL
    turn = 0
    while turn < index.spans[row, N_USED] and key_at(index, used_entry(index, row, turn)) < key:
        use(index.entries, used_entry(index, row, turn) + 1, left, words)
        turn += 1
    return turn


@step
def used_entry(index: CoverIndex, row: int, turn: int) -> int:
    return index.spans[row, START] + index.covers[np.uint64(index.rows.starts[row] + turn)]


@step
def key_at(index: CoverIndex, entry: int) -> np.uint64:
    return index.entries[np.uint64(entry)]


@step
def use(masks: Words, first: int, left: Words, words: int) -> None:
    """Cover with the mask that starts at `first`, whose positions are known to be left."""
    for word in range(words):
        left[word] ^= masks[np.uint64(first + word)]


@step
def take(masks: Words, first: int, left: Words, words: int) -> bool:
    """Cover with the mask that starts at `first`, if all its positions are left."""
    clash = NONE
    for word in range(words):
        clash |= masks[np.uint64(first + word)] & ~left[word]
    if not clash:
        use(masks, first, left, words)
    return clash == NONE


@step
def locate(index: CoverIndex, delta: UsageDelta, row: int, words: int, pattern: Words) -> int:
    """Make the mask of the flagged items within a row, and return how many of them it holds."""
    first, end = index.rows.starts[row], index.rows.starts[row + 1]
    held = 0
    for word in range(words):
        mask = NONE
        for entry in range(min(end, first + 64 * word + 64) - 1, first + 64 * word - 1, -1):
            flagged = delta.in_pattern[np.uint32(index.rows.items[np.uint64(entry)])]
            mask = mask + mask + np.uint64(flagged)
            held += flagged
        pattern[word] = mask
    return held


@step
def n_mask_words(index: CoverIndex, row: int) -> int:
    return (index.rows.starts[row + 1] - index.rows.starts[row] + 63) >> 6


@step
def flag_items(delta: UsageDelta, items: Ints, flag: int) -> None:
    for item in items:
        delta.in_pattern[item] = flag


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
