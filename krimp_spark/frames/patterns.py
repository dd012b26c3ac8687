"""A table's closed itemsets, and its code table. Holes are left out of both."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from krimp_spark.codetable.krimp import compress
from krimp_spark.completion.model import Model, model_of
from krimp_spark.completion.survey import Survey
from krimp_spark.engine.cluster import n_cores
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.table import Table
from krimp_spark.errors import InputError
from krimp_spark.frames.encoding import Encoding, encoded, learn_encoding
from krimp_spark.itemsets.candidates import mine_digest, mine_partitions
from krimp_spark.itemsets.rows import Digest
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.progress import stage
from krimp_spark.settings import Settings

_GROUPS_PER_CORE = 4
_SETS_PER_BATCH = 100_000


class Mined(NamedTuple):
    itemsets: DataFrame  # items, freq
    min_support: int
    encoding: Encoding


def closed_itemsets(table: Table, settings: Settings) -> Mined:
    encoding = learn_encoding(table, settings.table, settings.krimp.max_values)
    vocabulary = encoding.encoder.vocabulary
    blocks = encoded(table, encoding, settings).to_spark().persisted()
    with stage("gather", "Gathering rows"):
        digest = Digest.gather(blocks, settings.krimp.driver_rows, settings.krimp.sample_rows)
    least_support = _least_support(encoding)
    min_support = mine_digest(digest, settings.krimp, least_support).min_support
    if min_support < least_support:
        raise InputError(
            f"A column has more than {settings.krimp.max_values:,} values with a support of {min_support}. "
            f"--min-support {least_support} would do, or raise the setting krimp.max_values."
        )
    groups = _GROUPS_PER_CORE * n_cores(blocks.source.sparkSession)
    closed = mine_partitions(blocks, vocabulary.size, min_support, settings.krimp, groups)
    assert isinstance(closed, SparkPartitions)

    def batches(sets: Itemsets) -> Iterator[pa.RecordBatch]:
        parts = (
            sets.take(np.arange(first, min(first + _SETS_PER_BATCH, sets.size)))
            for first in range(0, sets.size, _SETS_PER_BATCH)
        )
        return (pa.record_batch({"items": vocabulary.labelled(part), "freq": part.counts}) for part in parts)

    rows = closed.stream(lambda groups: (batch for sets in groups for batch in batches(sets)))
    itemsets = rows.to_frame("items array<string>, freq long").withColumn("items", F.array_sort("items"))
    return Mined(itemsets, min_support, encoding)


def _least_support(encoding: Encoding) -> int:
    """The lowest support at which no value beyond the vocabulary can be frequent."""
    profiles = (encoding.profiles[name] for name, _ in encoding.encoder.vocabulary.columns)
    return 1 + max((min(p.counts.values()) for p in profiles if p.n_distinct > len(p.counts)), default=0)


def code_table(table: Table, settings: Settings) -> tuple[Model, Encoding]:
    encoding = learn_encoding(table, settings.table, settings.krimp.max_values)
    vocabulary = encoding.encoder.vocabulary
    with encoded(table, encoding, settings).cached() as blocks:
        compression = compress(blocks, vocabulary.size, settings.krimp)
        if not vocabulary.is_member.any():  # no rows to keep for rehearsals, so no pass to find them
            return Model(vocabulary, compression, Itemsets.of([]), []), encoding
        survey = Survey.gather(blocks, encoding.encoder.kinds, vocabulary.size)
    return model_of(vocabulary, encoding.encoder.kinds, compression, survey), encoding
