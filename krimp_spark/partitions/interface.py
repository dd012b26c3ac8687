"""What the pipelines know of distributed data: blocks to map over, shuffle and merge.

A block is any picklable value, such as an Arrow batch. `threads.py` and `spark.py` implement this interface.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any


class Partitions[Block](ABC):
    """A lazy collection of blocks. Whatever a function refers to is sent to the workers along with it.

    Blocks come in any size and order, so a merge must be associative and commutative.
    """

    @property
    @abstractmethod
    def n_cores(self) -> int:
        """How many blocks can be worked on at once. No result may depend on it."""

    @abstractmethod
    def stream[Result](self, function: Callable[[Iterable[Block]], Iterable[Result]]) -> Partitions[Result]:
        """Lazily pass each worker's blocks through a function, which may join, split or drop them."""

    def map[Result](self, function: Callable[[Block], Result]) -> Partitions[Result]:
        """Lazily apply a function to each block."""
        return self.stream(partial(map, function))

    def flat_map[Result](self, function: Callable[[Block], Iterable[Result]]) -> Partitions[Result]:
        """Lazily replace each block by those that a function gives for it."""
        return self.stream(lambda blocks: (result for block in blocks for result in function(block)))

    @abstractmethod
    def shuffle[Result](
        self: Partitions[tuple[int, Result]], n_groups: int
    ) -> Partitions[tuple[int, Iterable[Result]]]:
        """Group (key, piece) pairs whose keys run from 0 to `n_groups` - 1.

        Each new block is a key and an iterator over its pieces, which the next step must consume before it goes on.
        """

    @abstractmethod
    def partial_results(self, merge: Callable[[Block, Block], Block]) -> list[Block]:
        """Compute all blocks, merge them into a few, and bring those to the driver."""

    def reduce(self, merge: Callable[[Block, Block], Block], if_none: Block | None = None) -> Block:
        """Merge all blocks into one on the driver. Without blocks, the result is `if_none`."""
        results = self.partial_results(merge)
        return reduce(merge, results) if results or if_none is None else if_none

    def collect(self) -> list[Block]:
        """Bring all blocks to the driver, in any order. They must be known to fit there."""
        return self.map(lambda block: [block]).reduce(list.__iadd__, [])

    @abstractmethod
    def cache(self, *others: Any) -> Partitions[Block]:
        """Keep these blocks, and those of other partitions of the same engine, for several passes."""

    @abstractmethod
    def release(self) -> None:
        """Free what `cache` has kept."""

    @contextmanager
    def cached(self) -> Iterator[Partitions[Block]]:
        """Keep the blocks for the length of a `with` statement."""
        kept = self.cache()
        try:
            yield kept
        finally:
            kept.release()


class Engine(ABC):
    """What turns splits, such as byte ranges of files, into partitions: this process's threads, or Spark."""

    spark: Any = None  # the SparkSession, if there is one

    @abstractmethod
    def read[Block, Split](
        self, splits: Sequence[Split], read: Callable[[Split], Iterable[Block]], sizes: Sequence[int]
    ) -> Partitions[Block]:
        """Lazily read each split on some worker. `sizes` gives their bytes, by which the work is spread."""


def merged[Block](blocks: Iterable[Block], merge: Callable[[Block, Block], Block]) -> list[Block]:
    """Merge blocks as they come. The list has their one result, or is empty if there were none."""
    remaining = iter(blocks)
    return [reduce(merge, remaining, first) for first in remaining]
