"""Krimp on partitioned rows: exact while the distinct rows fit the driver, and sampled beyond that."""

from typing import NamedTuple

from krimp_spark.codetable.adjustment import adjusted, recounted
from krimp_spark.codetable.selection import select
from krimp_spark.codetable.table import CodeTable
from krimp_spark.itemsets.candidates import mine_digest
from krimp_spark.itemsets.rows import Digest, Rows
from krimp_spark.partitions import Partitions
from krimp_spark.progress import stage
from krimp_spark.settings import KrimpSettings


class Compression(NamedTuple):
    table: CodeTable  # with its usages on all rows
    min_support: int
    n_candidates: int
    exact: bool


def compress(blocks: Partitions[Rows], n_items: int, settings: KrimpSettings, adjust: bool = True) -> Compression:
    """Compress the observed items. Without `adjust`, a sampled table is only recounted on all rows."""
    with stage("gather", "Gathering rows"):
        digest = Digest.gather(blocks, settings.driver_rows)
    transactions, closed, min_support = mine_digest(digest, settings)
    with stage("select", f"Selecting a code table from {closed.size:,} candidates"):
        table = select(transactions, closed, n_items)
    if not digest.exact:
        observed = blocks.map(lambda rows: rows.observed)
        with stage("cover", "Covering all rows"):
            table = recounted(observed, table)
        if adjust:
            with stage("adjust", "Adjusting the code table to all rows"):
                # More rows pay for more patterns. Propose those that the sample would buy at full weight.
                weight = -(-digest.n_rows // digest.sample.rows.size)
                proposed = select(transactions._replace(counts=transactions.counts * weight), closed, n_items)
                table = adjusted(observed, table, proposed.patterns)
    return Compression(table, min_support, closed.size, digest.exact)
