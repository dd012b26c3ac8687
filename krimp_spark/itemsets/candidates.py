"""Closed itemsets of partitioned rows: choosing the support, and mining by groups of suffix items."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.itemsets.closed import Branches, TooManyItemsets, closed_sets, closed_sets_within
from krimp_spark.itemsets.rows import Rows, RowSummary
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import KrimpSettings
from krimp_spark.settings.values import support_count


class Candidates(NamedTuple):
    transactions: Itemsets  # all distinct rows, or those of the sample
    closed: Itemsets  # counted on `transactions`
    min_support: int  # in rows of the whole input


def mine_on_driver(summary: RowSummary, settings: KrimpSettings, least_support: int = 1) -> Candidates:
    """Mine on the driver, at the explicit support or else the lowest that the candidate budget allows."""
    transactions = summary.transactions()
    n_seen, n_rows = max(int(transactions.counts.sum()), 1), max(summary.n_rows, 1)

    def scaled_down(support: int) -> int:
        return -(-support * n_seen // n_rows)

    def within_budget() -> Candidates:
        budget = min(settings.candidate_budget, settings.candidate_limit)
        closed, support = closed_sets_within(transactions, budget, scaled_down(least_support))
        return Candidates(transactions, closed, support * n_rows // n_seen)

    with stage("mine", "Mining closed itemsets"):
        if settings.min_support is None:
            return within_budget()
        explicit = support_count(settings.min_support, n_rows)
        try:
            closed = closed_sets(transactions, scaled_down(explicit), settings.candidate_limit)
        except TooManyItemsets:
            raise too_many(explicit, settings, within_budget().min_support) from None
        return Candidates(transactions, closed, explicit)


def too_many(support: int, settings: KrimpSettings, would_do: int) -> InputError:
    return InputError(
        f"A support of {support:,} gives more than {settings.candidate_limit:,} closed itemsets. "
        f"--min-support {would_do} would do, or leave it out to have one chosen."
    )


def mine_partitions(
    blocks: Partitions[Rows], n_items: int, sampled: Candidates, settings: KrimpSettings, groups: int
) -> Partitions[Itemsets]:
    """Parallel FP-growth. Item `i` belongs to group `i % groups`, which mines the sets that end in it.

    A suffix that holds more than a group's share of the sampled sets is split over the groups that follow its own.
    A group receives whole rows, not prefixes, so it can decide closure with no word from the others.
    """
    supports = blocks.map(lambda rows: rows.observed.item_counts(n_items)).reduce(np.add)
    closed, min_support = sampled.closed, sampled.min_support
    sizes = np.bincount(closed.items[closed.starts[1:] - 1], minlength=n_items)
    n_parts = np.clip(-(-2 * groups * sizes // max(closed.size, 1)), 1, groups)
    groups_of = Itemsets.of((item + np.arange(count)) % groups for item, count in enumerate(n_parts))

    def by_group(rows: Rows) -> Iterator[tuple[int, Itemsets]]:
        frequent = rows.observed.keep_entries(supports[rows.observed.items] >= min_support).distinct()
        each = groups_of.take(frequent.items)
        wanted = Itemsets.from_pairs(each.items, frequent.owners[each.owners], groups)
        return ((group, frequent.take(wanted.at(group))) for group in range(groups))

    def mine_group(keyed: tuple[int, Iterable[Itemsets]]) -> Itemsets:
        group, transactions = keyed[0], Itemsets.concat(list(keyed[1])).distinct()
        parts = (group - np.arange(n_items)) % groups
        own = np.flatnonzero((parts < n_parts) & (supports >= min_support)).tolist()
        try:
            only = [Branches(item, int(parts[item]), int(n_parts[item])) for item in own]
            return closed_sets(transactions, min_support, settings.candidate_limit, only, threads=1)
        except TooManyItemsets:  # the driver's sample understated them
            would_do = closed_sets_within(transactions, settings.candidate_budget, min_support)[1]
            raise too_many(min_support, settings, would_do) from None

    return blocks.flat_map(by_group).shuffle(groups).map(mine_group)
