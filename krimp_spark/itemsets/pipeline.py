"""`mine`: the closed frequent itemsets of some rows, as a table of `items` and `freq`."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.itemsets.candidates import mine_on_driver, mine_partitions
from krimp_spark.itemsets.rows import Rows, RowSummary
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import KrimpSettings

SCHEMA = pa.schema({"items": pa.list_(pa.string()), "freq": pa.int64()})
_GROUPS_PER_CORE = 4
_SETS_PER_BATCH = 100_000


class Mined(NamedTuple):
    itemsets: Partitions[pa.RecordBatch]
    min_support: int  # in rows
    n_rows: int


def mine(rows: Partitions[Rows], vocabulary: Vocabulary, least_support: int, settings: KrimpSettings) -> Mined:
    """Mine on the driver first, to choose the support or to refuse one that gives too many itemsets.

    That is the result if the driver had all distinct rows. Otherwise the partitions mine again, at that support.
    Below `least_support`, values that the vocabulary leaves out could be frequent.
    """
    with stage("gather", "Gathering rows"):
        summary = RowSummary.gather(rows, settings.driver_rows, settings.sample_rows)
    candidates = mine_on_driver(summary, settings, least_support)
    if candidates.min_support < least_support:
        raise InputError(
            f"A column has more than {settings.max_values:,} values with a support of {candidates.min_support}. "
            f"--min-support {least_support} would do, or raise the setting krimp.max_values."
        )
    if summary.exact:
        parts = in_memory(list(_in_parts(candidates.closed)))
    else:
        closed = mine_partitions(rows, vocabulary.size, candidates, settings, _GROUPS_PER_CORE * rows.n_cores)
        parts = closed.flat_map(_in_parts)
    return Mined(parts.map(partial(_as_batch, vocabulary.labels)), candidates.min_support, summary.n_rows)


def _in_parts(sets: Itemsets) -> Iterator[Itemsets]:
    firsts = range(0, sets.size, _SETS_PER_BATCH)
    return (sets.take(np.arange(first, min(first + _SETS_PER_BATCH, sets.size))) for first in firsts)


def _as_batch(labels: pa.Array, sets: Itemsets) -> pa.RecordBatch:
    """Each list of items is sorted by their labels."""
    order = pc.sort_indices(labels).to_numpy()
    ranked = Itemsets.from_pairs(sets.owners, np.argsort(order)[sets.items], sets.size)
    return pa.record_batch(
        [pa.ListArray.from_arrays(sets.starts, labels.take(order[ranked.items])), sets.counts], SCHEMA.names
    )
