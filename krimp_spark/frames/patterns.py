"""A table's closed itemsets, and its code table. Holes are left out of both."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from krimp_spark.codetable.pipeline import compress
from krimp_spark.engine.cluster import n_cores
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.table import Table
from krimp_spark.engine.thread_partitions import ThreadPartitions, no_spark
from krimp_spark.engine.writing import Derived
from krimp_spark.errors import InputError
from krimp_spark.frames.encoding import Encoding, encoded, learn_encoding
from krimp_spark.impute.holes import HoleProfile
from krimp_spark.impute.model import ItemModel, model_of
from krimp_spark.itemsets.candidates import mine_on_driver, mine_partitions
from krimp_spark.itemsets.closed import DRIVER_THREADS
from krimp_spark.itemsets.rows import RowSummary
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings

_SCHEMA = T.StructType([T.StructField("items", T.ArrayType(T.StringType())), T.StructField("freq", T.LongType())])
_GROUPS_PER_CORE = 4
_SETS_PER_BATCH = 100_000


class Mined(NamedTuple):
    source: SparkPartitions[Itemsets] | ThreadPartitions[Itemsets]
    itemsets: Derived  # items, freq
    min_support: int
    encoding: Encoding


def closed_itemsets(table: Table, settings: Settings, stay_here: bool = False) -> Mined:
    """The driver mines first, to choose the support or to refuse one that explodes.

    With `stay_here` that is the result, if the driver had all rows.
    """
    encoding = learn_encoding(table, settings.table, settings.krimp.max_values)
    vocabulary, blocks = encoding.encoder.vocabulary, encoded(table, encoding, settings)
    with stage("gather", "Gathering rows"):
        digest = RowSummary.gather(blocks, settings.krimp.driver_rows, settings.krimp.sample_rows)
    least_support = _least_support(encoding)
    sampled = mine_on_driver(digest, settings.krimp, least_support)
    if sampled.min_support < least_support:
        raise InputError(
            f"A column has more than {settings.krimp.max_values:,} values with a support of {sampled.min_support}. "
            f"--min-support {least_support} would do, or raise the setting krimp.max_values."
        )
    # Lists are sorted by their labels.
    order = pc.sort_indices(vocabulary.labels).to_numpy()
    ranks, labels = np.argsort(order), vocabulary.labels.take(order)

    def rows(sets: Itemsets) -> Iterator[pa.RecordBatch]:
        for part in _in_batches(sets):
            ranked = Itemsets.from_pairs(part.owners, ranks[part.items], part.size)
            yield pa.record_batch(
                {"items": pa.ListArray.from_arrays(part.starts, labels.take(ranked.items)), "freq": part.counts}
            )

    if stay_here and digest.exact:
        here = ThreadPartitions[Itemsets](partial(_in_batches, sampled.closed), no_spark, DRIVER_THREADS, True)
        return Mined(here, Derived(_SCHEMA, rows), sampled.min_support, encoding)
    spread = blocks.to_spark()
    groups = _GROUPS_PER_CORE * n_cores(spread.source.sparkSession)
    closed = mine_partitions(spread, vocabulary.size, sampled, settings.krimp, groups)
    assert isinstance(closed, SparkPartitions)
    return Mined(closed, Derived(_SCHEMA, rows), sampled.min_support, encoding)


def _in_batches(sets: Itemsets) -> Iterator[Itemsets]:
    firsts = range(0, sets.size, _SETS_PER_BATCH)
    return (sets.take(np.arange(first, min(first + _SETS_PER_BATCH, sets.size))) for first in firsts)


def _least_support(encoding: Encoding) -> int:
    """The lowest support at which no value beyond the vocabulary can be frequent."""
    profiles = (encoding.profiles[name] for name, _ in encoding.encoder.vocabulary.columns)
    return 1 + max((min(p.counts.values()) for p in profiles if p.n_distinct > len(p.counts)), default=0)


def code_table(table: Table, settings: Settings) -> tuple[ItemModel, Encoding]:
    encoding = learn_encoding(table, settings.table, settings.krimp.max_values)
    vocabulary = encoding.encoder.vocabulary
    with encoded(table, encoding, settings).cached() as blocks:
        compression = compress(blocks, vocabulary.size, settings.krimp)
        if not vocabulary.is_member.any():  # no rows to keep for rehearsals, so no pass to find them
            return ItemModel(vocabulary, compression, Itemsets.of([]), []), encoding
        profile = HoleProfile.gather(blocks, encoding.encoder.kinds, vocabulary.size)
    return model_of(vocabulary, encoding.encoder.kinds, compression, profile), encoding
