"""Counts, means and covariances by group. Two parts merge without loss of precision (Chan and others, 1983)."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Floats, Ints


class Moments(NamedTuple):
    """The moments of some variables, over the rows that have them all."""

    counts: Floats  # [group]
    means: Floats  # [variable, group]
    products: Floats  # [pair of variables, group]: the sum of the products of their deviations from the means

    @classmethod
    def of_rows(cls, values: Floats) -> Moments:
        """Take each row of `values[variable, row]` for a group of its own. One with a NaN counts for nothing."""
        is_complete = ~np.isnan(values).any(axis=0)
        products = np.broadcast_to(0.0, (len(values) * (len(values) + 1) // 2, values.shape[1]))
        return cls(is_complete.astype(float), np.where(is_complete, values, 0), products)

    def joined(self, groups: Ints, n_groups: int) -> Moments:
        """Join its groups into new ones. `groups` gives the new group of each."""

        def totals(values: Floats) -> Floats:
            return np.asarray(np.bincount(groups, values, n_groups), float)

        counts = totals(self.counts)
        means = np.array([totals(self.counts * own) for own in self.means]) / np.maximum(counts, 1)
        pairs = combinations_with_replacement(self.means - means[:, groups], 2)
        products = [
            totals(own + self.counts * one * other) for own, (one, other) in zip(self.products, pairs, strict=True)
        ]
        return Moments(counts, means, np.array(products))

    def covariance(self, group: int) -> Floats:
        """Return the upper triangle of a group's covariance matrix, with the count as the divisor."""
        matrix = np.zeros((len(self.means), len(self.means)))
        matrix[np.triu_indices(len(matrix))] = self.products[:, group] / max(self.counts[group], 1)
        return matrix


class GroupedMoments(NamedTuple):
    keys: pa.Table  # a row for each group
    moments: list[Moments]  # one for each set of variables

    def by_distinct_keys(self) -> GroupedMoments:
        """Join the groups that have equal keys, and sort them by those."""
        names = self.keys.column_names
        numbered = self.keys.append_column("", pa.array(np.arange(len(self.keys))))
        distinct = numbered.group_by(names, use_threads=False).aggregate([("", "list")])
        distinct = distinct.sort_by([(name, "ascending") for name in names])
        members, groups = distinct["_list"].combine_chunks(), np.empty(len(self.keys), np.int64)
        groups[members.flatten()] = members.value_parent_indices()
        return GroupedMoments(distinct.select(names), [own.joined(groups, len(distinct)) for own in self.moments])

    def merge(self, other: GroupedMoments) -> GroupedMoments:
        both = [
            Moments(*map(np.hstack, zip(*pair, strict=True))) for pair in zip(self.moments, other.moments, strict=True)
        ]
        return GroupedMoments(pa.concat_tables([self.keys, other.keys]), both).by_distinct_keys()
