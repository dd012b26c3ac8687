"""Partitions as threads of the driver, for local mode: there Spark adds seconds to a pass, and no machines."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any

from threadpoolctl import threadpool_limits

from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.partitions import Block, LocalPartitions, Partitions, Result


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

    def reduce(self, merge: Callable[[Block, Block], Block]) -> Block:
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
                return reduce(merge, (block for blocks in pool.map(work, range(self.n_threads)) for block in blocks))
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

    def to_spark(self) -> SparkPartitions[Block]:
        return self.on_spark().stream(self.read)
