"""All that the algorithms know of distributed data: map over its blocks, and merge the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Generic, TypeVar

Block = TypeVar("Block")
Result = TypeVar("Result")


class Partitions(ABC, Generic[Block]):
    """Blocks of data, wherever they live. Whatever a function refers to is sent along with it.

    Blocks come in any size and order, so a merge must be associative and commutative.
    """

    @abstractmethod
    def map(self, function: Callable[[Block], Result]) -> "Partitions[Result]":
        """Apply a function to each block, lazily."""

    @abstractmethod
    def partial_results(self, merge: Callable[[Block, Block], Block]) -> list[Block]:
        """All blocks, merged into a few and brought here."""

    def reduce(self, merge: Callable[[Block, Block], Block], if_none: Block | None = None) -> Block:
        """Merge all blocks into one, and bring it here."""
        results = self.partial_results(merge)
        return reduce(merge, results) if results or if_none is None else if_none

    @abstractmethod
    def shuffle(
        self,
        split: Callable[[Block], Iterable[tuple[int, Result]]],
        merge: Callable[[Iterable[Result]], Iterable[Result]],
        groups: int,
    ) -> "Partitions[tuple[int, Result]]":
        """Split blocks into pieces keyed 0 to `groups` - 1, and merge the pieces of each key into one or a few."""

    @abstractmethod
    def cached(self) -> AbstractContextManager["Partitions[Block]"]:
        """Keep the blocks at hand, for several passes."""

    def collect(self) -> list[Block]:
        """All blocks, in any order. Only for those that are known to fit here."""
        return self.map(lambda block: [block]).reduce(list.__iadd__, [])


@dataclass(frozen=True)
class LocalPartitions(Partitions[Block]):
    """Partitions as a plain list, for work without a JVM."""

    blocks: list[Block]

    def map(self, function: Callable[[Block], Result]) -> "LocalPartitions[Result]":
        return LocalPartitions([function(block) for block in self.blocks])

    def partial_results(self, merge: Callable[[Block, Block], Block]) -> list[Block]:
        return self.blocks

    def shuffle(
        self,
        split: Callable[[Block], Iterable[tuple[int, Result]]],
        merge: Callable[[Iterable[Result]], Iterable[Result]],
        groups: int,
    ) -> "LocalPartitions[tuple[int, Result]]":
        pieces: list[list[Result]] = [[] for _ in range(groups)]
        for block in self.blocks:
            for key, piece in split(block):
                pieces[key].append(piece)
        return LocalPartitions([(key, merged) for key, own in enumerate(pieces) if own for merged in merge(own)])

    @contextmanager
    def cached(self) -> Iterator["LocalPartitions[Block]"]:
        yield self
