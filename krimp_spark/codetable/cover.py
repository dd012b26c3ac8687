"""Covering one row at a time with a fixed code table, while items come and go.

Each pattern counts its items that the row lacks, so a change of one item costs only the patterns that hold
it. Lengths are whole numbers of `BIT`s: sums are then exact, and cannot depend on what was covered before.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.table import CodeTable
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.bits import ONE, bit, lowest
from krimp_spark.kernels.decorators import kernel, step

BIT = 1 << 24
_PLAIN_LENGTH, _COVERS = 0, 1


class Coder(NamedTuple):
    patterns: Itemsets
    holders: Itemsets  # item -> patterns
    item_length: Ints
    saving: Ints  # [pattern]: its items' lengths less its own
    lacking: Ints  # [pattern]
    contained: Words  # the patterns that lack nothing
    item_covered_in: Ints  # [item]: the number of the last cover in which a pattern took it
    pattern_used_in: Ints
    state: Ints  # the row's length without patterns, and the covers made so far


def new_coder(table: CodeTable, offsets: Floats | float = 0.0) -> Coder:
    """A coder that holds the empty row. An item's offset is taken off any row that holds the item."""
    lengths = np.rint(table.code_lengths() * BIT).astype(np.int64)
    item_length, patterns = lengths[: table.n_items], table.patterns
    return Coder(
        patterns,
        patterns.holders(table.n_items),
        item_length - np.rint(np.multiply(offsets, BIT)).astype(np.int64),
        patterns.sum_over_items(item_length).astype(np.int64) - lengths[table.n_items :],
        patterns.lengths.astype(np.int32),
        np.zeros((patterns.size + 63) // 64, np.uint64),
        np.zeros(table.n_items, np.int64),
        np.zeros(patterns.size, np.int64),
        np.zeros(2, np.int64),
    )


def usage_on(rows: Itemsets, table: CodeTable) -> Ints:
    """How often each element of the table is used in covering the rows."""
    rows = rows.distinct()  # sorted, so neighbours share their first items
    pattern_usage = _pattern_usage(new_coder(table), rows)
    in_patterns = table.patterns._replace(counts=pattern_usage).item_counts(table.n_items)
    return np.concatenate([rows.item_counts(table.n_items) - in_patterns, pattern_usage])


@kernel
def _pattern_usage(coder: Coder, rows: Itemsets) -> Ints:
    usage = np.zeros(len(coder.saving), np.int64)
    for row in range(len(rows.counts)):
        move_to(coder, rows, row - 1, row)
        row_length(coder)
        for word, bits in enumerate(coder.contained):
            while bits:
                pattern = lowest(bits, word)
                bits &= bits - ONE
                if coder.pattern_used_in[pattern] == coder.state[_COVERS]:
                    usage[pattern] += rows.counts[row]
    return usage


@step
def move_to(coder: Coder, rows: Itemsets, held: int, wanted: int) -> None:
    """Turn row `held` (the empty row, if negative) into row `wanted`, leaving common items in place."""
    old, old_end = (rows.starts[held], rows.starts[held + 1]) if held >= 0 else (0, 0)
    for item in rows.items[rows.starts[wanted] : rows.starts[wanted + 1]]:
        while old < old_end and rows.items[old] < item:
            remove(coder, rows.items[old])
            old += 1
        if old < old_end and rows.items[old] == item:
            old += 1
        else:
            put(coder, item)
    for item in rows.items[old:old_end]:
        remove(coder, item)


@step
def put(coder: Coder, item: int) -> None:
    coder.state[_PLAIN_LENGTH] += coder.item_length[item]
    for pattern in coder.holders.items[coder.holders.starts[item] : coder.holders.starts[item + 1]]:
        coder.lacking[np.uint32(pattern)] -= 1
        if coder.lacking[np.uint32(pattern)] == 0:
            coder.contained[pattern >> 6] ^= bit(pattern)


@step
def remove(coder: Coder, item: int) -> None:
    coder.state[_PLAIN_LENGTH] -= coder.item_length[item]
    for pattern in coder.holders.items[coder.holders.starts[item] : coder.holders.starts[item + 1]]:
        if coder.lacking[np.uint32(pattern)] == 0:
            coder.contained[pattern >> 6] ^= bit(pattern)
        coder.lacking[np.uint32(pattern)] += 1


@step
def completes_pattern(coder: Coder, item: int) -> bool:
    """Whether adding an item can change the cover. If not, it adds just its own length."""
    for entry in range(coder.holders.starts[item], coder.holders.starts[item + 1]):
        if coder.lacking[np.uint32(coder.holders.items[entry])] == 1:
            return True
    return False


@step
def row_length(coder: Coder) -> int:
    """Cover the row: take each contained pattern in order, unless it overlaps one already taken."""
    coder.state[_COVERS] += 1
    cover, length = coder.state[_COVERS], coder.state[_PLAIN_LENGTH]
    for word, bits in enumerate(coder.contained):
        while bits:
            pattern = lowest(bits, word)
            bits &= bits - ONE
            first, end = coder.patterns.starts[pattern], coder.patterns.starts[pattern + 1]
            entry = first
            while entry < end and coder.item_covered_in[np.uint32(coder.patterns.items[entry])] != cover:
                entry += 1
            if entry == end:
                for item in coder.patterns.items[first:end]:
                    coder.item_covered_in[np.uint32(item)] = cover
                coder.pattern_used_in[pattern] = cover
                length -= coder.saving[pattern]
    return length


@step
def length_with(coder: Coder, item: int) -> int:
    put(coder, item)
    length = row_length(coder)
    remove(coder, item)
    return length
