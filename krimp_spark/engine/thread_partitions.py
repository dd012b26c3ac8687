"""Partitions as threads of the driver, for local mode: there Spark adds seconds to a pass, and no machines."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyspark.sql.types import StructType
from threadpoolctl import threadpool_limits

from krimp_spark.arrays import rows_by_shard
from krimp_spark.engine.ordering import compacted_columns, in_order
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.spills import Spill, Ticket
from krimp_spark.partitions import Block, LocalPartitions, Partitions, Result

_GROUP_ROWS = 250_000


def no_spark() -> NoReturn:
    raise AssertionError("these blocks never leave the driver")


@dataclass(frozen=True)
class ThreadPartitions(Partitions[Block]):
    """A pass streams through the threads. What must hold all rows at once goes to Spark, unless they fit in memory."""

    scan: Callable[[], Iterator[Any]]
    on_spark: Callable[[], SparkPartitions[Any]]  # the same blocks
    n_threads: int
    fits_memory: bool
    read: Callable[[Iterable[Any]], Iterable[Any]] = iter

    def map(self, function: Callable[[Block], Result]) -> "ThreadPartitions[Result]":
        return self.stream(lambda blocks: map(function, blocks))

    def stream(self, function: Callable[[Iterable[Block]], Iterable[Result]]) -> "ThreadPartitions[Result]":
        read = self.read
        return ThreadPartitions(
            self.scan, self.on_spark, self.n_threads, self.fits_memory, lambda batches: function(read(batches))
        )

    def partial_results(self, merge: Callable[[Block, Block], Block]) -> list[Block]:
        batches, turn, stopped = self.scan(), threading.Lock(), threading.Event()

        def share() -> Iterator[Any]:
            while not stopped.is_set():
                with turn:
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch

        def work(_: int) -> list[Block]:
            blocks = iter(self.read(share()))
            return [reduce(merge, blocks, first) for first in blocks]

        with threadpool_limits(1), ThreadPoolExecutor(self.n_threads) as pool:
            try:
                return [block for blocks in pool.map(work, range(self.n_threads)) for block in blocks]
            finally:
                stopped.set()

    def regroup(
        self,
        split: Callable[[Block], Iterable[tuple[int, Result]]],
        merge: Callable[[list[Result]], Result],
        groups: int,
    ) -> "SparkPartitions[tuple[int, Result]] | ThreadPartitions[tuple[int, Result]]":
        def on_spark() -> SparkPartitions[tuple[int, Result]]:
            return self.to_spark().regroup(split, merge, groups)

        if not self.fits_memory:
            return on_spark()
        shards = LocalPartitions(self.map(lambda block: list(split(block))).gathered()).regroup(iter, merge, groups)
        return ThreadPartitions(lambda: iter(shards.blocks), on_spark, self.n_threads, True)

    def cached(self) -> AbstractContextManager[Partitions[Block]]:
        if not self.fits_memory:
            return self.to_spark().cached()
        blocks = self.gathered()
        return nullcontext(ThreadPartitions(lambda: iter(blocks), self.to_spark, self.n_threads, True))

    def persisted(self) -> "ThreadPartitions[Block]":
        spill = Spill()
        tickets = self.map(spill.put).gathered()
        return ThreadPartitions[Ticket](lambda: iter(tickets), no_spark, self.n_threads, False).map(spill.get)

    def release(self) -> None:
        """A spill goes with the last reference to it."""

    def sorted_by(
        self: "ThreadPartitions[pa.RecordBatch]", names: Sequence[str], schema: StructType, n_rows: int
    ) -> "ThreadPartitions[pa.RecordBatch]":
        """Rows with the same first key, which is a hash, meet in one batch. Nulls come first."""
        spill, n_groups = Spill(), self.n_threads * -(-n_rows // (self.n_threads * _GROUP_ROWS)) or 1

        def dealt(batch: pa.RecordBatch) -> list[tuple[int, Ticket]]:
            shards = rows_by_shard(batch[names[0]].to_numpy().view(np.uint64) >> np.uint64(8), n_groups)
            return (
                [(group, spill.put(compacted_columns(batch.take(rows)))) for group, rows in shards]
                if len(batch)
                else []
            )

        groups: list[list[Ticket]] = [[] for _ in range(n_groups)]
        for group, ticket in chain.from_iterable(self.map(dealt).gathered()):
            groups[group].append(ticket)

        tickets = ThreadPartitions[list[Ticket]](lambda: filter(None, groups), no_spark, self.n_threads, False)
        return tickets.map(lambda own: in_order(list(map(spill.get, own)), names))

    def to_spark(self) -> SparkPartitions[Block]:
        return self.on_spark().stream(self.read)
