"""Partitions on the threads of this process. The kernels and Arrow release the GIL, so all cores work."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from krimp_spark.partitions.interface import Engine, Partitions, merged
from krimp_spark.partitions.progress import counting
from krimp_spark.partitions.spill import BlockStore

N_THREADS: int = cpu_count()  # unlike os's count, this one heeds a container's quota


@dataclass(frozen=True)
class ThreadPartitions[Block](Partitions[Block]):
    splits: Sequence[Any]
    read: Callable[[Any], Iterable[Any]]  # from a split to its blocks; one thread at a time advances it
    transform: Callable[[Iterable[Any]], Iterable[Any]] = iter  # all later steps, which run in parallel
    n_blocks: int | None = None  # if that is known; progress is otherwise counted in splits

    @property
    def n_cores(self) -> int:
        return N_THREADS

    def stream[Result](self, function: Callable[[Iterable[Block]], Iterable[Result]]) -> ThreadPartitions[Any]:
        return replace(self, transform=lambda blocks: function(self.transform(blocks)))

    def partial_results(self, merge: Callable[[Block, Block], Block]) -> list[Block]:
        """Each thread claims splits of its own. Once all are claimed, it helps with those that are still open.

        So the threads also share a split that cannot be cut, such as one large gzip file.
        """

        def blocks_of(split: Any) -> Iterator[Any]:
            for block in self.read(split):
                yield block
                progress.n_done += self.n_blocks is not None
            progress.n_done += self.n_blocks is None

        readers = [(blocks_of(split), threading.Lock()) for split in self.splits]
        unclaimed, has_failed = iter(readers), threading.Event()

        def own_blocks() -> Iterator[Any]:
            for reader, lock in chain(unclaimed, readers):
                while not has_failed.is_set():
                    with lock:
                        block = next(reader, None)
                    if block is None:
                        break
                    yield block

        def work(_thread: int) -> list[Block]:
            try:
                return merged(self.transform(own_blocks()), merge)
            except BaseException:
                has_failed.set()
                raise

        with (
            counting(self.n_blocks or len(self.splits)) as progress,
            threadpool_limits(1),
            ThreadPoolExecutor(N_THREADS) as pool,
        ):
            try:
                return list(chain.from_iterable(pool.map(work, range(N_THREADS))))
            finally:
                has_failed.set()  # the user may have interrupted the run

    def shuffle[Result](
        self: Partitions[tuple[int, Result]], n_groups: int
    ) -> Partitions[tuple[int, Iterable[Result]]]:
        store, handles = BlockStore(), defaultdict(list)
        for key, handle in self.map(lambda pair: (pair[0], store.put(pair[1]))).collect():
            handles[key].append(handle)
        return in_memory(sorted(handles)).map(lambda key: (key, map(store.get, handles[key])))

    def cache(self, *others: Any) -> Partitions[Block]:
        store = BlockStore()
        handles = [handle for blocks in (self, *others) for handle in blocks.map(store.put).collect()]
        return in_memory(handles).map(store.get)

    def release(self) -> None:
        """A store is freed with the last reference to it."""


class Threads(Engine):
    def read[Block, Split](
        self, splits: Sequence[Split], read: Callable[[Split], Iterable[Block]], sizes: Sequence[int]
    ) -> Partitions[Block]:
        return ThreadPartitions(splits, read)


def in_memory[Block](blocks: Sequence[Block]) -> Partitions[Block]:
    """Make partitions of blocks that are already in this process."""
    return ThreadPartitions([blocks], iter, n_blocks=len(blocks))
