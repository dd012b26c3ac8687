"""Many small sets of items in three flat arrays."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Ints, starts_of
from krimp_spark.kernels.decorators import kernel


class Itemsets(NamedTuple):
    """Set `i` is `items[starts[i]:starts[i + 1]]`, ascending.

    Its count is how often a transaction occurs, the support of a mined set, or the usage of a pattern.
    """

    starts: Ints  # int64
    items: Ints  # int32
    counts: Ints  # int64

    @classmethod
    def of(cls, sets: Iterable[Iterable[int]], counts: Iterable[int] | None = None) -> Itemsets:
        lists = [sorted(set(items)) for items in sets]
        return cls(
            starts_of(np.array([len(items) for items in lists], np.int64)),
            np.array([item for items in lists for item in items], np.int32),
            np.ones(len(lists), np.int64) if counts is None else np.array(list(counts), np.int64),
        )

    @classmethod
    def from_pairs(cls, owners: Ints, items: Ints, size: int) -> Itemsets:
        """`size` sets, given as (set, item) pairs in any order and perhaps repeated."""
        return cls(*_group(owners.astype(np.int64), items.astype(np.int32), size), np.ones(size, np.int64))

    @classmethod
    def concat(cls, parts: Sequence[Itemsets]) -> Itemsets:
        parts = parts or [cls.of([])]
        return cls(
            starts_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """The set that each entry of `items` belongs to."""
        return np.repeat(np.arange(self.size), self.lengths)

    def at(self, index: int) -> Ints:
        return self.items[self.starts[index] : self.starts[index + 1]]

    def take(self, chosen: Ints | Flags) -> Itemsets:
        indexes = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64, copy=False)
        starts = starts_of(self.starts[indexes + 1] - self.starts[indexes])
        return Itemsets(starts, _gather(self, indexes, starts), self.counts[indexes])

    def keep_entries(self, kept: Flags) -> Itemsets:
        """The same sets, with only the flagged entries of `items`."""
        return Itemsets(starts_of(kept)[self.starts], self.items[kept], self.counts)

    def union(self, other: Itemsets) -> Itemsets:
        """Each set joined with its counterpart in `other`."""
        owners = np.concatenate([self.owners, other.owners])
        joined = Itemsets.from_pairs(owners, np.concatenate([self.items, other.items]), self.size)
        return joined._replace(counts=self.counts)

    def item_counts(self, n_items: int) -> Ints:
        """For each item, the summed counts of the sets that hold it."""
        return np.bincount(self.items, np.repeat(self.counts, self.lengths), n_items).astype(np.int64)

    def sum_over_items(self, values: np.ndarray) -> np.ndarray:
        """For each set, the sum of its items' values."""
        return np.bincount(self.owners, values[self.items], self.size).astype(np.float64, copy=False)

    def holders(self, n_items: int) -> Itemsets:
        """The transpose: for each item, the sets that hold it."""
        starts = starts_of(np.bincount(self.items, minlength=n_items))
        return Itemsets(starts, _transpose(self, starts), np.ones(n_items, np.int64))

    def as_bytes(self) -> pa.Array:
        """One byte string a set. They compare as the sets do, lexicographically."""
        buffers = [None, pa.py_buffer(4 * self.starts), pa.py_buffer(self.items.astype(">i4"))]
        return pa.Array.from_buffers(pa.large_binary(), self.size, buffers)

    def is_in(self, others: Itemsets) -> Flags:
        return pc.is_in(self.as_bytes(), others.as_bytes()).to_numpy(zero_copy_only=False)

    def classes(self) -> Ints:
        """A number for each set, shared by equal sets, in their lexicographic order."""
        encoded = self.as_bytes().dictionary_encode()
        return (pc.rank(encoded.dictionary).to_numpy().astype(np.int64) - 1)[encoded.indices.to_numpy()]

    def distinct(self) -> Itemsets:
        """Equal sets merged and their counts summed, in an order that depends on content alone."""
        classes = self.classes()
        counts = np.bincount(classes, self.counts).astype(np.int64)
        examples = np.empty(len(counts), np.int64)
        examples[classes] = np.arange(self.size)
        return self.take(examples)._replace(counts=counts)


@kernel
def _gather(sets: Itemsets, indexes: Ints, starts: Ints) -> Ints:
    items = np.empty(starts[-1], np.int32)
    for target, source in enumerate(indexes):
        for offset in range(starts[target + 1] - starts[target]):
            items[starts[target] + offset] = sets.items[sets.starts[source] + offset]
    return items


@kernel
def _transpose(sets: Itemsets, starts: Ints) -> Ints:
    holders, cursors = np.empty(len(sets.items), np.int32), starts.copy()
    for owner in range(len(sets.counts)):
        for entry in range(sets.starts[owner], sets.starts[owner + 1]):
            holders[cursors[sets.items[entry]]] = owner
            cursors[sets.items[entry]] += 1
    return holders


@kernel
def _group(owners: Ints, items: Ints, size: int) -> tuple[Ints, Ints]:
    """Two counting sorts, by item and then by owner, which drop repeats."""
    n_items = 0
    for item in items:
        n_items = max(n_items, item + 1)
    cursors = np.zeros(n_items + 1, np.int64)
    starts = np.zeros(size + 1, np.int64)
    for pair in range(len(items)):
        cursors[items[pair] + 1] += 1
        starts[owners[pair] + 1] += 1
    for item in range(n_items):
        cursors[item + 1] += cursors[item]
    for owner in range(size):
        starts[owner + 1] += starts[owner]

    by_item = np.empty(len(items), np.int64)
    for pair in range(len(items)):
        by_item[cursors[items[pair]]] = pair
        cursors[items[pair]] += 1
    grouped, ends = np.empty(len(items), np.int32), starts.copy()
    for pair in range(len(items)):
        owner, item = int(owners[by_item[pair]]), items[by_item[pair]]
        if ends[owner] == starts[owner] or grouped[ends[owner] - 1] != item:
            grouped[ends[owner]] = item
            ends[owner] += 1

    written = 0
    for owner in range(size):
        first, starts[owner] = starts[owner], written
        for entry in range(first, ends[owner]):
            grouped[written] = grouped[entry]
            written += 1
    starts[size] = written
    return starts, grouped[:written]
