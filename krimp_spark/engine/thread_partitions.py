"""Partitions as threads of the driver, for local mode: there Spark adds seconds to a pass, and no machines."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from krimp_spark.engine.spark_partitions import Batches, SparkPartitions
from krimp_spark.partitions import Block, Partitions, Result


@dataclass(frozen=True)
class ThreadPartitions(Partitions[Block]):
    """A pass streams through the threads. Whatever must hold all rows at once goes to Spark, which can spill."""

    scan: Callable[[], Iterator[pa.RecordBatch]]
    on_spark: Callable[[], SparkPartitions[pa.RecordBatch]]  # the same batches
    n_threads: int
    read: Callable[[Batches], Iterable[Any]] = iter

    def map(self, function: Callable[[Block], Result]) -> "ThreadPartitions[Result]":
        return self.stream(lambda blocks: map(function, blocks))

    def stream(self, function: Callable[[Iterable[Block]], Iterable[Result]]) -> "ThreadPartitions[Result]":
        read = self.read
        return ThreadPartitions(self.scan, self.on_spark, self.n_threads, lambda batches: function(read(batches)))

    def reduce(self, merge: Callable[[Block, Block], Block]) -> Block:
        batches, turn, stopped = self.scan(), threading.Lock(), threading.Event()

        def share() -> Iterator[pa.RecordBatch]:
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
                return reduce(merge, (block for blocks in pool.map(work, range(self.n_threads)) for block in blocks))
            finally:
                stopped.set()

    def regroup(
        self,
        split: Callable[[Block], Iterable[tuple[int, Result]]],
        merge: Callable[[list[Result]], Result],
        groups: int,
    ) -> SparkPartitions[tuple[int, Result]]:
        return self.to_spark().regroup(split, merge, groups)

    def cached(self) -> AbstractContextManager[SparkPartitions[Block]]:
        return self.to_spark().cached()

    def to_spark(self) -> SparkPartitions[Block]:
        return self.on_spark().stream(self.read)
