"""FP-growth for the closed itemsets that end in one suffix item.

A node of an FP-tree is stored as a bit mask. The bits below its own item are its path to the root, so
its parent is found by dropping that item, and nodes need no pointers. The bits above are the later items
that all rows through the node share. That makes closure a local matter: if every node of an item shares
a later item, the set belongs to that later item's branch, and so do all its supersets here.

Any order of the items gives the same sets. Trees are smallest when frequent items have low numbers.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Ints, Words
from krimp_spark.kernels.bits import ALL, NONE, ONE, below, bit, highest, lowest
from krimp_spark.kernels.decorators import kernel, step

_END = -1


class Forest(NamedTuple):
    """A stack of conditional trees. An item's nodes lie together, and are its conditional pattern base."""

    masks: Words  # [node, word]
    counts: Ints
    links: Ints  # the next node that waits for the same parent item
    slots: Ints  # a hash table from paths to nodes
    bases: Ints  # [depth]: first node, end node, item, and the closed set that the item extends


class _Buffers(NamedTuple):
    shared: Words  # the items in all rows of the current base
    growable: Words  # its frequent earlier items that are not shared
    kept: Words  # those, and its later items
    supports: Ints  # [item]
    waiting: Ints  # [item]: the first node that waits for a parent with this item
    n_waiting: Ints  # [item]


@kernel
def closed_with_suffix(
    rows: Itemsets, holders: Ints, suffix: int, min_support: int, limit: int, part: int, n_parts: int
) -> Itemsets:
    """The closed sets whose last item is `suffix`, from the rows numbered in `holders`, which hold it.

    The branches below the suffix itself are dealt out in turn, and only one part's are grown. Every part gives the
    suffix's own set first, if it is closed. Stops early on finding more than `limit` of them.
    """
    labels, local_suffix, forest = _project(rows, holders, suffix, min_support)
    words = forest.masks.shape[1]
    buffers = _Buffers(
        np.empty(words, np.uint64),
        np.empty(words, np.uint64),
        np.empty(words, np.uint64),
        np.zeros(len(labels), np.int64),
        np.full(len(labels), _END, np.int64),
        np.zeros(len(labels), np.int64),
    )
    found = Itemsets(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.int64))
    size, depth = 0, 1 if len(labels) else 0
    _push(forest, 0, 0, len(holders), local_suffix, _END)

    while depth and size <= limit:
        depth -= 1
        first, top = forest.bases[depth, 0], forest.bases[depth, 1]
        item, parent = forest.bases[depth, 2], forest.bases[depth, 3]
        support = _intersect(forest, buffers, first, top)
        if _shares_later_item(buffers, item):
            continue
        if size == len(found.counts) or found.starts[size] + len(labels) > len(found.items):
            found = _resized(found, size, 2 * size + 64, 2 * (found.starts[size] + len(labels)))
        _emit(found, size, parent, buffers.shared, labels, support)
        most_nodes = _find_growable(forest, buffers, first, top, item, min_support)
        if top + most_nodes > len(forest.counts):
            forest = _enlarged(forest, top, depth, 2 * (top + most_nodes))
        depth = _grow_tree(forest, buffers, first, top, item, size, depth)
        if size == 0:
            n_branches, depth = depth, 0
            for branch in range(part, n_branches, n_parts):
                forest.bases[depth] = forest.bases[branch]
                depth += 1
        size += 1
    return _resized(found, size, size, found.starts[size])


@kernel
def _project(rows: Itemsets, holders: Ints, suffix: int, min_support: int) -> tuple[Ints, int, Forest]:
    """The suffix's rows as masks over the items that are frequent among them, and those items."""
    n_items = suffix + 1
    for row in holders:
        n_items = max(n_items, rows.items[rows.starts[row + 1] - 1] + 1)
    local = np.zeros(n_items, np.int64)
    for row in holders:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            local[rows.items[entry]] += rows.counts[row]
    labels, n_local = np.empty(n_items, np.int32), 0
    for item in range(n_items):
        frequent = local[item] >= min_support
        labels[n_local], local[item] = item, n_local if frequent else _END
        n_local += frequent

    forest = _new_forest(2 * len(holders) + 1, (n_local + 63) >> 6)
    for node, row in enumerate(holders):
        forest.counts[node] = rows.counts[row]
        forest.masks[node] = NONE
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            position = local[rows.items[entry]]
            if position != _END:
                forest.masks[node, position >> 6] |= bit(position)
    return labels[:n_local], local[suffix], forest


@step
def _intersect(forest: Forest, buffers: _Buffers, first: int, end: int) -> int:
    """Find the items that a whole base shares, and return its support."""
    for word in range(len(buffers.shared)):
        shared = ALL
        for node in range(first, end):
            shared &= forest.masks[node, word]
        buffers.shared[word] = shared
    support = 0
    for node in range(first, end):
        support += forest.counts[node]
    return support


@step
def _shares_later_item(buffers: _Buffers, item: int) -> bool:
    later = NONE
    for word in range(item >> 6, len(buffers.shared)):
        later |= buffers.shared[word] & ~below(item + 1, word)
    return later != NONE


@step
def _emit(found: Itemsets, index: int, parent: int, shared: Words, labels: Ints, support: int) -> None:
    """Store the parent set merged with the newly shared items."""
    source, source_end = (found.starts[parent], found.starts[parent + 1]) if parent != _END else (0, 0)
    target = found.starts[index]
    for word in range(len(shared)):
        bits = shared[word]
        while bits:
            label = labels[lowest(bits, word)]
            bits &= bits - ONE
            while source < source_end and found.items[source] < label:
                found.items[target] = found.items[source]
                source, target = source + 1, target + 1
            found.items[target] = label
            target += 1
    for entry in range(source, source_end):
        found.items[target] = found.items[entry]
        target += 1
    found.starts[index + 1], found.counts[index] = target, support


@step
def _find_growable(forest: Forest, buffers: _Buffers, first: int, end: int, item: int, min_support: int) -> int:
    """Find the items that can extend a base, and return a bound on the nodes of its tree."""
    most_nodes = 0
    for word in range(len(buffers.shared)):
        earlier, seen, growable = below(item, word) & ~buffers.shared[word], NONE, NONE
        for node in range(first, end if earlier else first):
            bits, count = forest.masks[node, word] & earlier, forest.counts[node]
            seen |= bits
            while bits:
                buffers.supports[lowest(bits, word)] += count
                bits &= bits - ONE
                most_nodes += 1
        while seen:
            candidate = lowest(seen, word)
            seen &= seen - ONE
            growable |= bit(candidate) if buffers.supports[candidate] >= min_support else NONE
            buffers.supports[candidate] = 0
        buffers.growable[word] = growable
        buffers.kept[word] = growable | ~below(item + 1, word)
    return most_nodes


@step
def _grow_tree(forest: Forest, buffers: _Buffers, first: int, end: int, item: int, closed_set: int, depth: int) -> int:
    """Build a base's conditional tree from the leaves up, and stack each item's nodes as a new base."""
    for node in range(first, end):
        _wait_for_parent(forest, buffers, node, item)
    top = end
    for word in range(item >> 6, -1, -1):
        bits = buffers.growable[word]
        while bits:
            child = highest(bits, word)
            bits ^= bit(child)
            first_new, top = top, _merge_paths(forest, buffers, child, top)
            _push(forest, depth, first_new, top, child, closed_set)
            depth += 1
            for node in range(first_new, top):
                _wait_for_parent(forest, buffers, node, child)
    return depth


@step
def _wait_for_parent(forest: Forest, buffers: _Buffers, node: int, item: int) -> None:
    for word in range(item >> 6, -1, -1):
        path = forest.masks[node, word] & buffers.growable[word] & below(item, word)
        if path:
            parent_item = highest(path, word)
            forest.links[node], buffers.waiting[parent_item] = buffers.waiting[parent_item], node
            buffers.n_waiting[parent_item] += 1
            return


@step
def _merge_paths(forest: Forest, buffers: _Buffers, item: int, top: int) -> int:
    """Make one node for each distinct path among the nodes that wait for `item`. Returns the new top."""
    slot_bits = highest(np.uint64(buffers.n_waiting[item]), 0) + 2
    forest.slots[: 1 << slot_bits] = _END
    source = buffers.waiting[item]
    buffers.waiting[item], buffers.n_waiting[item] = _END, 0
    while source != _END:
        hashed = NONE
        for word in range((item >> 6) + 1):
            path = forest.masks[source, word] & buffers.growable[word] & below(item, word)
            hashed = (hashed ^ (hashed >> np.uint64(32)) ^ path) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(hashed >> np.uint64(64 - slot_bits))
        while forest.slots[slot] != _END and not _same_path(forest, buffers, source, forest.slots[slot], item):
            slot = (slot + 1) & ((1 << slot_bits) - 1)
        node = forest.slots[slot]
        if node == _END:
            forest.slots[slot], forest.counts[top] = top, forest.counts[source]
            for word in range(len(buffers.kept)):
                forest.masks[top, word] = forest.masks[source, word] & buffers.kept[word]
            top += 1
        else:
            forest.counts[node] += forest.counts[source]
            for word in range(item >> 6, len(buffers.kept)):
                forest.masks[node, word] &= forest.masks[source, word]
        source = forest.links[source]
    return top


@step
def _same_path(forest: Forest, buffers: _Buffers, one: int, other: int, item: int) -> bool:
    different = NONE
    for word in range((item >> 6) + 1):
        different |= (forest.masks[one, word] ^ forest.masks[other, word]) & buffers.growable[word] & below(item, word)
    return different == NONE


@step
def _push(forest: Forest, depth: int, first: int, end: int, item: int, closed_set: int) -> None:
    forest.bases[depth, 0], forest.bases[depth, 1] = first, end
    forest.bases[depth, 2], forest.bases[depth, 3] = item, closed_set


@kernel
def _new_forest(nodes: int, words: int) -> Forest:
    return Forest(
        np.empty((nodes, words), np.uint64),
        np.empty(nodes, np.int64),
        np.empty(nodes, np.int32),
        np.empty(4 * nodes, np.int32),
        np.empty((nodes, 4), np.int64),
    )


@kernel
def _enlarged(forest: Forest, top: int, depth: int, nodes: int) -> Forest:
    larger = _new_forest(nodes, forest.masks.shape[1])
    for node in range(top):
        larger.counts[node] = forest.counts[node]
        for word in range(forest.masks.shape[1]):
            larger.masks[node, word] = forest.masks[node, word]
    for base in range(depth):
        for field in range(4):
            larger.bases[base, field] = forest.bases[base, field]
    return larger


@kernel
def _resized(sets: Itemsets, used: int, n_sets: int, n_entries: int) -> Itemsets:
    """The first `used` sets, in arrays of the given sizes."""
    copy = Itemsets(np.zeros(n_sets + 1, np.int64), np.empty(n_entries, np.int32), np.empty(n_sets, np.int64))
    for index in range(used):
        copy.starts[index + 1], copy.counts[index] = sets.starts[index + 1], sets.counts[index]
    for entry in range(sets.starts[used]):
        copy.items[entry] = sets.items[entry]
    return copy
