"""Blocks that the driver's threads keep on disk, so that its memory does not grow with the input."""

import os
import pickle
import tempfile
import threading
from typing import Any

Ticket = tuple[int, int]  # an offset and a size


class Spill:
    """Its file has no name, so it goes when the process does, however that ends."""

    def __init__(self) -> None:
        self._file, self._size, self._turn = tempfile.TemporaryFile(buffering=0), 0, threading.Lock()  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def put(self, block: object) -> Ticket:
        content = memoryview(pickle.dumps(block, protocol=5))
        with self._turn:
            offset, self._size = self._size, self._size + len(content)
        written = 0
        while written < len(content):
            written += os.pwrite(self._file.fileno(), content[written:], offset + written)
        return offset, len(content)

    def get(self, ticket: Ticket) -> Any:
        return pickle.loads(os.pread(self._file.fileno(), ticket[1], ticket[0]))


class Shelf:
    """The same for blocks that may stay in memory: each is its own ticket."""

    def put(self, block: Any) -> Any:
        return block

    get = put
