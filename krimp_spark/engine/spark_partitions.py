"""Partitions on Spark. Data enters Python as Arrow batches, and blocks travel between stages as bytes."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from krimp_spark.engine.cluster import dealt_in_turn, n_cores, n_partitions
from krimp_spark.partitions.interface import Block, Partitions, Result

Batches = Iterable[pa.RecordBatch]

_TASKS_PER_CORE, _GROUPS_PER_TASK = 4, 16
_FAN_IN = 8  # the most results that a task, or the driver, is given to merge


@dataclass(frozen=True)
class SparkPartitions(Partitions[Block]):
    """Spark broadcasts each task's function, and with it the code table or whatever else it refers to."""

    source: DataFrame
    read: Callable[[Batches], Iterable[Block]]  # from one partition of the source

    @staticmethod
    def of(frame: DataFrame) -> "SparkPartitions[pa.RecordBatch]":
        names = frame.columns  # mapInArrow fails on a name with a dot, so they are put back afterwards
        numbered = frame.toDF(*(f"_{position}" for position in range(len(names))))
        return SparkPartitions(numbered, lambda batches: (batch.rename_columns(names) for batch in batches))

    def map(self, function: Callable[[Block], Result]) -> "SparkPartitions[Result]":
        return self.stream(lambda blocks: map(function, blocks))

    def stream(self, function: Callable[[Iterable[Block]], Iterable[Result]]) -> "SparkPartitions[Result]":
        """Apply a function to each partition's blocks, in their order."""
        read = self.read
        return SparkPartitions(self.source, lambda batches: function(read(batches)))

    def partial_results(self, merge: Callable[[Block, Block], Block]) -> list[Block]:
        def merged(blocks: Iterable[Block]) -> Iterator[tuple[int, Block]]:
            blocks = iter(blocks)
            for first in blocks:
                yield 0, reduce(merge, blocks, first)

        results, count = self.stream(merged)._stored(), n_partitions(self.source)
        while count > _FAN_IN:
            count = math.ceil(count / _FAN_IN)
            results = _opened(results.repartition(count)).map(itemgetter(1)).stream(merged)._stored()
        return [pickle.loads(row.block) for row in results.collect()]

    def shuffle(
        self,
        split: Callable[[Block], Iterable[tuple[int, Result]]],
        merge: Callable[[Iterable[Result]], Iterable[Result]],
        groups: int,
    ) -> "SparkPartitions[tuple[int, Result]]":
        def merged(pieces: Iterable[tuple[int, Result]]) -> Iterator[tuple[int, Result]]:
            for key, group in groupby(pieces, itemgetter(0)):
                yield from ((key, block) for block in merge(piece for _, piece in group))

        pieces = self.stream(lambda blocks: (piece for block in blocks for piece in split(block)))._stored()
        count = min(groups, max(_TASKS_PER_CORE * n_cores(pieces.sparkSession), groups // _GROUPS_PER_TASK))
        return _opened(dealt_in_turn(pieces, count, "key").sortWithinPartitions("key")).stream(merged)

    def to_spark(self) -> "SparkPartitions[Block]":
        return self

    def persisted(self) -> "SparkPartitions[Block]":
        """The same blocks, kept until they are released."""
        return _opened(self.map(lambda block: (0, block))._stored().persist()).map(itemgetter(1))

    @contextmanager
    def cached(self) -> Iterator["SparkPartitions[Block]"]:
        persisted = self.persisted()
        try:
            yield persisted
        finally:
            persisted.release()

    def release(self) -> None:
        self.source.unpersist()

    def to_frame(self: "SparkPartitions[pa.RecordBatch]", schema: StructType | str) -> DataFrame:
        """Columns are bound by position."""
        read = self.read
        return self.source.mapInArrow(lambda batches: iter(read(batches)), schema)

    def _stored(self: "SparkPartitions[tuple[int, Any]]") -> DataFrame:
        def as_row(keyed: tuple[int, Any]) -> pa.RecordBatch:
            return pa.record_batch({"key": [keyed[0]], "block": [pickle.dumps(keyed[1], protocol=5)]})

        return self.map(as_row).to_frame("key long, block binary")


def _opened(stored: DataFrame) -> SparkPartitions[tuple[int, Any]]:
    def read(batches: Batches) -> Iterator[tuple[int, Any]]:
        for batch in batches:
            for key, block in zip(*batch.columns, strict=True):
                yield key.as_py(), pickle.loads(block.as_buffer())

    return SparkPartitions(stored, read)
