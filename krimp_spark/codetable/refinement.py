"""Going on from a code table with unions of its own elements as candidates, as Slim does (Smets and Vreeken, 2012).

Slim ranks all unions anew after each acceptance. Here one ranking serves a round, in which an element enters
only its best few unions: the estimates for the others are then out of date.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.index import CoverIndex, cover_until, key_at, key_element, n_mask_words, used_entry
from krimp_spark.codetable.selection import Selection
from krimp_spark.codetable.usages import NEXT_ELEMENT, UsageCounts, added_bits_of_totals, usage_cost
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.bits import ALL, bit
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.kernels.randomness import mix
from krimp_spark.partitions.threads import N_THREADS

MOST_ACCEPTED = 1_000_000
_ROUND, _UNIONS_PER_ELEMENT, _SHARE_OF_BEST_GAIN = 1000, 2, 0.85
_STANDARD_BITS_WEIGHT = 0.5  # a union often pays by what it lets be pruned, which its estimate cannot see
_LEAST_GAIN, _WORTH_REFINING = 1e-3, 1.02
_ROUNDS_TO_DOUBLE, _WIDEST = 25, 1024  # each ranking reads all rows, and a long tail of items would need thousands
_N_HASHES = 1 << 23


class _Pairs(NamedTuple):
    elements: Ints  # [pair, first or second]
    gains: Floats  # estimated, in bits
    hashes: Ints  # each stands for a pair and how often it is used together


def refined(krimp: Selection, threads: int = N_THREADS) -> Selection:
    """Never larger than Krimp's table, which must have room for MOST_ACCEPTED more patterns.

    Its many patterns stand in the way of better ones: going on from it ends 6 to 25% above Slim on dense tables.
    So a second table grows from the single items, and is then offered Krimp's patterns.
    """
    grown = Selection(krimp.index.rows, krimp.n_items, MOST_ACCEPTED, threads)
    _join_elements(grown)
    grown.offer(krimp.patterns.take(np.arange(min(krimp.patterns.size, grown.room))))
    _join_elements(grown)
    if krimp.table.total_bits() < _WORTH_REFINING * grown.table.total_bits():
        _join_elements(krimp)
    return min(krimp, grown, key=lambda selection: selection.table.total_bits())


def _join_elements(selection: Selection) -> None:
    """A union is offered once for each number of rows in which its parts meet, until a pass over all gains little."""
    size = np.inf
    while size - (smaller := selection.table.total_bits()) > _LEAST_GAIN * smaller:
        size, offered, n_rounds = smaller, np.zeros(_N_HASHES, bool), 0
        while (unions := _next_unions(selection, offered, n_rounds)).size:
            selection.offer(unions)
            n_rounds += 1


def _next_unions(selection: Selection, offered: Flags, n_rounds: int) -> Itemsets:
    breadth = min(2 ** (n_rounds // _ROUNDS_TO_DOUBLE), _WIDEST)  # how many of the first rounds this one stands for
    usages, n_items, share = selection.usages, selection.n_items, _SHARE_OF_BEST_GAIN**breadth
    n_elements = int(usages.totals[NEXT_ELEMENT])
    covers = Itemsets(*_covers(selection.index), selection.index.rows.counts)
    pairs = _promising_pairs(covers, covers.holders(n_elements), usages, offered, share)
    chosen = _limit_per_element(pairs, np.argsort(-pairs.gains, kind="stable"), n_elements, breadth)
    chosen = chosen[: min(breadth * _ROUND, selection.room)]
    offered[pairs.hashes[chosen]] = True
    singles = Itemsets(np.arange(n_items + 1), np.arange(n_items, dtype=np.int32), np.ones(n_items, np.int64))
    in_use, places = Itemsets.concat([singles, selection.patterns]), np.append(np.arange(n_items), selection.elements)
    first, second = (in_use.take(np.searchsorted(places, own)) for own in pairs.elements[chosen].T)
    return first.union(second)


@kernel
def _covers(index: CoverIndex) -> tuple[Ints, Ints]:
    """The elements in each row's cover."""
    rows, n_used = index.rows, 0
    starts, elements = np.zeros(len(rows.starts), np.int64), np.empty(len(rows.items), np.int32)
    left = np.empty(1 + len(rows.items) // 64, np.uint64)
    for row in range(len(rows.counts)):
        for turn in range(cover_until(index, row, n_mask_words(index, row), ALL, left)):  # ALL exceeds every key
            elements[n_used] = key_element(key_at(index, used_entry(index, row, turn)))
            n_used += 1
        for position in range(rows.starts[row + 1] - rows.starts[row]):
            if left[position >> 6] & bit(position):
                elements[n_used] = rows.items[rows.starts[row] + position]
                n_used += 1
        starts[row + 1] = n_used
    return starts, elements[:n_used]


@kernel
def _promising_pairs(covers: Itemsets, holders: Itemsets, usages: UsageCounts, offered: Flags, share: float) -> _Pairs:
    """At least those that promise a `share` of the best gain."""
    together, partners = np.zeros(len(holders.counts), np.int64), np.empty(len(holders.counts) + 1, np.int64)
    elements, gains, hashes = [0][:0], [0.0][:0], [0][:0]  # empty, but of known types
    least = 0.0
    for first in range(len(together)):
        for second in partners[: _count_partners(covers, holders, first, together, partners)]:
            count, together[second] = together[second], 0
            gain = _gain(usages, first, second, count)
            hashed = int(np.int64(mix(mix(np.uint64(first), second), count) % np.uint64(_N_HASHES)))
            if gain > least and not offered[hashed]:
                least = max(least, share * gain)
                elements.extend((first, second))
                gains.append(gain)
                hashes.append(hashed)
    kept = np.array(gains) >= least
    return _Pairs(np.array(elements).reshape(-1, 2)[kept], np.array(gains)[kept], np.array(hashes)[kept])


@step
def _count_partners(covers: Itemsets, holders: Itemsets, element: int, together: Ints, partners: Ints) -> int:
    """List the elements that precede it in some cover, and count in how many rows each does."""
    n_partners = 0
    for row in holders.items[holders.starts[element] : holders.starts[element + 1]]:
        entry = covers.starts[row]
        while covers.items[entry] != element:
            partners[n_partners] = covers.items[entry]
            n_partners += together[covers.items[entry]] == 0
            together[covers.items[entry]] += covers.counts[row]
            entry += 1
    return n_partners


@step
def _gain(usages: UsageCounts, first: int, second: int, count: int) -> float:
    """As if the union took over the rows in which both are used, and nothing else changed."""
    bits, more_in_use = -usage_cost(count), 1
    for element in (first, second):
        usage = usages.usage[element]
        bits += (
            usage_cost(usage)
            - usage_cost(usage - count)
            + usages.standard_length[element] * (usage > count) * _STANDARD_BITS_WEIGHT
        )
        more_in_use -= usage == count
    return -bits - added_bits_of_totals(usages, -count, more_in_use)


@kernel
def _limit_per_element(pairs: _Pairs, order: Ints, n_elements: int, breadth: int) -> Ints:
    n_unions, is_chosen = np.zeros(n_elements, np.int64), np.zeros(len(order), np.bool_)
    for place, pair in enumerate(order):
        first, second = pairs.elements[pair, 0], pairs.elements[pair, 1]
        is_chosen[place] = max(n_unions[first], n_unions[second]) < breadth * _UNIONS_PER_ELEMENT
        n_unions[first] += is_chosen[place]
        n_unions[second] += is_chosen[place]
    return order[is_chosen]
