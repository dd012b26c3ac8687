"""Partitions as threads of the driver, for local mode: there Spark adds seconds to a pass, and no machines."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NoReturn

from threadpoolctl import threadpool_limits

from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.spills import Shelf, Spill
from krimp_spark.partitions.interface import Block, Partitions, Result


def no_spark() -> NoReturn:
    raise AssertionError("these blocks never leave the driver")


@dataclass(frozen=True)
class ThreadPartitions(Partitions[Block]):
    """A pass streams through the threads. Blocks that must be kept go to disk, unless they fit in memory."""

    scan: Callable[[], Iterator[Any]]
    on_spark: Callable[[], SparkPartitions[Any]]  # the same blocks
    n_threads: int
    fits_memory: bool
    read: Callable[[Iterable[Any]], Iterable[Any]] = iter
    fetch: Callable[[Iterable[Any]], Iterable[Any]] = iter  # from what `scan` gives to those blocks, outside the lock

    def map(self, function: Callable[[Block], Result]) -> "ThreadPartitions[Result]":
        return self.stream(lambda blocks: map(function, blocks))

    def stream(self, function: Callable[[Iterable[Block]], Iterable[Result]]) -> "ThreadPartitions[Result]":
        read = self.read
        return ThreadPartitions(
            self.scan, self.on_spark, self.n_threads, self.fits_memory, lambda own: function(read(own)), self.fetch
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
            blocks = iter(self.read(self.fetch(share())))
            return [reduce(merge, blocks, first) for first in blocks]

        with threadpool_limits(1), ThreadPoolExecutor(self.n_threads) as pool:
            try:
                return [block for blocks in pool.map(work, range(self.n_threads)) for block in blocks]
            finally:
                stopped.set()

    def shuffle(
        self,
        split: Callable[[Block], Iterable[tuple[int, Result]]],
        merge: Callable[[Iterable[Result]], Iterable[Result]],
        groups: int,
    ) -> "ThreadPartitions[tuple[int, Result]]":
        store = self._store()
        tickets: list[list[Any]] = [[] for _ in range(groups)]
        dealt = self.stream(lambda blocks: ((key, store.put(piece)) for block in blocks for key, piece in split(block)))
        for key, ticket in dealt.collect():
            tickets[key].append(ticket)

        def merged(keys: Iterable[int]) -> Iterator[tuple[int, Result]]:
            return ((key, block) for key in keys if tickets[key] for block in merge(map(store.get, tickets[key])))

        return self._again(range(groups), merged, lambda: self.to_spark().shuffle(split, merge, groups))

    def cached(self) -> AbstractContextManager[Partitions[Block]]:
        return nullcontext(self.persisted())

    def persisted(self) -> "ThreadPartitions[Block]":
        store = self._store()
        return self._again(self.map(store.put).collect(), partial(map, store.get), self.to_spark)

    def release(self) -> None:
        """A spill goes with the last reference to it."""

    def to_spark(self) -> SparkPartitions[Block]:
        return self.on_spark().stream(self.read)

    def _store(self) -> Spill | Shelf:
        return Shelf() if self.fits_memory else Spill()

    def _again(
        self, tickets: Sequence[Any], fetch: Callable[[Iterable[Any]], Iterable[Result]], on_spark: Callable[[], Any]
    ) -> "ThreadPartitions[Result]":
        return ThreadPartitions(lambda: iter(tickets), on_spark, self.n_threads, self.fits_memory, fetch=fetch)
