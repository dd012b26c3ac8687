"""Text files on the driver's own disk, as the runs of lines that Spark would give."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote

import pyarrow as pa

from krimp_spark.engine.files import Location
from krimp_spark.engine.text_lines import LONGEST_KEPT
from krimp_spark.errors import InputError
from krimp_spark.logs.formats.parser import as_lines
from krimp_spark.logs.pieces import Split

CHUNK_BYTES = 8 << 20
_CODECS = {"gz": "gzip", "bz2": "bz2"}


def can_read(files: Sequence[Location]) -> bool:
    return all(file.is_on_driver and (_codec(file) or not file.is_compressed) for file in files)


@contextmanager
def opened(file: Location) -> Iterator[pa.NativeFile]:
    """What it holds once unpacked."""
    try:
        with pa.input_stream(str(file), compression=_codec(file)) as stream:
            yield stream
    except PermissionError:
        raise InputError(f"{file} cannot be accessed. Check its permissions.") from None
    except OSError:
        raise InputError(f"{file} is cut short or damaged. Fetch it again, or leave it out.") from None


def chunks(files: Sequence[Location]) -> Iterator[tuple[Split, memoryview]]:
    """Each holds whole lines, and is a split of its own."""
    for file in files:
        yield from (((quote(file.uri, "/:"), number), chunk) for number, chunk in enumerate(_chunks(file)))


def run_of(chunk: tuple[Split, memoryview]) -> tuple[Split, pa.Array]:
    return chunk[0], as_lines(chunk[1])


def _chunks(file: Location) -> Iterator[memoryview]:
    size = min(CHUNK_BYTES, 1024 + file.status()[0] * (20 if file.is_compressed else 1))
    with opened(file) as stream:
        rest = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
        while True:
            chunk = memoryview(pa.allocate_buffer(len(rest) + size)).cast("B")
            chunk[: len(rest)] = rest
            if (end := len(rest) + stream.readinto(chunk[len(rest) :])) < len(chunk):
                yield from [chunk[:end]] if end else []
                return
            cut = _after_last_line(chunk)
            rest = bytes(chunk[max(cut, end - LONGEST_KEPT) :])
            yield from [chunk[:cut]] if cut else []


def _after_last_line(chunk: memoryview) -> int:
    """A CR at the very end may yet be followed by its LF."""
    for first in (max(len(chunk) - LONGEST_KEPT, 0), 0):
        text = bytes(chunk[first:])
        if (last := max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1))) >= 0:
            return first + last + 1
    return 0


def _codec(file: Location) -> str | None:
    return _CODECS.get(file.name.rpartition(".")[2])
