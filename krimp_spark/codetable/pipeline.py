"""Krimp on partitioned rows: exact while the distinct rows fit the driver, and sampled beyond that."""

from typing import NamedTuple

from krimp_spark.codetable.adjustment import PROPOSALS, adjusted, recounted
from krimp_spark.codetable.refinement import MOST_ACCEPTED, refined
from krimp_spark.codetable.selection import in_candidate_order, select
from krimp_spark.codetable.table import CodeTable
from krimp_spark.itemsets.candidates import mine_on_driver
from krimp_spark.itemsets.rows import Rows, RowSummary
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import KrimpSettings


class Compression(NamedTuple):
    table: CodeTable  # with its usages on all rows
    min_support: int
    n_candidates: int
    exact: bool
    n_rows: int = 0  # that were compressed; it is not stored with a model


def compress(blocks: Partitions[Rows], n_items: int, settings: KrimpSettings, quickly: bool = False) -> Compression:
    """Compress the observed items.

    `quickly` is for imputers. It selects on no more rows than the sample's, and only recounts the usages.
    """
    budget = min(settings.driver_rows, settings.sample_rows) if quickly else settings.driver_rows
    with stage("gather", "Gathering rows"):
        summary = RowSummary.gather(blocks, budget, settings.sample_rows)
    transactions, closed, min_support = mine_on_driver(summary, settings)
    with stage("select", f"Selecting a code table from {closed.size:,} candidates"):
        selection = select(transactions, closed, n_items, spare=MOST_ACCEPTED * settings.refine)
    if settings.refine:
        with stage("refine", "Refining the code table"):
            selection = refined(selection)
    table = selection.table
    if not summary.exact:
        observed = blocks.map(lambda rows: rows.observed)
        with stage("cover", "Covering all rows"):
            table = recounted(observed, table)
        if not quickly:
            with stage("adjust", "Adjusting the code table to all rows"):
                proposals = selection.near_misses(
                    in_candidate_order(closed), summary.n_rows / summary.sample.rows.size, PROPOSALS
                )
                table = adjusted(observed, table, proposals)
    return Compression(table, min_support, closed.size, summary.exact, summary.n_rows)
