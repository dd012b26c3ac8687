"""A code table, and the number of bits that it takes to describe itself and the data."""

from typing import NamedTuple

import numpy as np

from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints


class CodeTable(NamedTuple):
    """Its elements are numbered with the single items first, then the patterns."""

    patterns: Itemsets  # in cover order, counted by usage
    item_usage: Ints  # how often each item is left to be coded alone

    @classmethod
    def standard(cls, item_supports: Ints) -> CodeTable:
        return cls(Itemsets.of([]), item_supports)

    @property
    def n_items(self) -> int:
        return len(self.item_usage)

    @property
    def usage(self) -> Ints:
        return np.concatenate([self.item_usage, self.patterns.counts])

    @property
    def item_supports(self) -> Ints:
        """Covers do not overlap, so the usages add up to each item's support."""
        return self.item_usage + self.patterns.item_counts(self.n_items)

    def with_usage(self, usage: Ints) -> CodeTable:
        return CodeTable(self.patterns._replace(counts=usage[self.n_items :]), usage[: self.n_items])

    def standard_lengths(self) -> Floats:
        """The bits that it takes to spell out each element in the standard code."""
        supports = self.item_supports
        items = np.log2(max(supports.sum(), 1) / np.maximum(supports, 1))
        return np.concatenate([items, self.patterns.sum_over_items(items)])

    def code_lengths(self) -> Floats:
        """Each element's code for scoring rows. One is added to every usage, so any row has a length."""
        smoothed = self.usage + 1
        return np.log2(smoothed.sum() / smoothed)

    def total_bits(self) -> float:
        return encoded_size(self.usage, self.standard_lengths())

    def standard_bits(self) -> float:
        return CodeTable.standard(self.item_supports).total_bits()


def encoded_size(usage: Ints, standard_lengths: Floats) -> float:
    """L(CT) + L(D | CT). Each element in use is spelt out once, and its code is written usage + 1 times."""
    used = usage > 0
    return float(np.sum(standard_lengths[used] + (usage[used] + 1) * np.log2(usage.sum() / usage[used])))


def in_cover_order(patterns: Itemsets) -> Itemsets:
    """Longest first, and otherwise in the given order, which is that of acceptance."""
    return patterns.take(np.argsort(-patterns.lengths, kind="stable"))
