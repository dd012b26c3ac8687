"""Where threads keep cached and shuffled blocks, so that memory does not grow with the input."""

import os
import pickle
import tempfile
import threading
from functools import cached_property
from io import FileIO
from typing import Any

from krimp_spark.errors import InputError

MEMORY_BYTES = 64_000_000

Handle = bytes | tuple[int, int]  # a pickled block, or its offset and size in the spill file


class BlockStore:
    """Holds the first `MEMORY_BYTES` of pickled blocks in memory, and spills the rest to a temporary file."""

    def __init__(self) -> None:
        self._size, self._lock = 0, threading.Lock()

    def __del__(self) -> None:
        if "_file" in vars(self):
            self._file.close()

    @cached_property
    def _file(self) -> FileIO:
        """It has no name, so it disappears however the process ends."""
        return tempfile.TemporaryFile(buffering=0)

    def put(self, block: object) -> Handle:
        content = pickle.dumps(block, protocol=5)
        try:
            with self._lock:
                offset, self._size = self._size, self._size + len(content)
                if self._size <= MEMORY_BYTES:
                    return content
                descriptor = self._file.fileno()
            written = 0
            while written < len(content):
                written += os.pwrite(descriptor, memoryview(content)[written:], offset + written)
        except OSError as error:
            raise InputError(
                f"The temporary folder {tempfile.gettempdir()} cannot take this job's working data: {error.strerror}. "
                "Free some space there, or name another folder in TMPDIR."
            ) from None
        return offset, len(content)

    def get(self, handle: Handle) -> Any:
        if isinstance(handle, bytes):
            return pickle.loads(handle)
        offset, size = handle
        return pickle.loads(os.pread(self._file.fileno(), size, offset))
