"""The one reader of text files. It cuts them into splits, and gives each split as chunks of whole lines.

Logs, CSV and transactions differ only in the function that parses a split's chunks.
"""

import codecs
import lzma
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, NamedTuple, cast

import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.storage.locations import File, Location
from krimp_spark.storage.stores.locations import SMALL_BYTES, StoreLocation
from krimp_spark.storage.stores.requests import CONCURRENCY
lazy from krimp_spark.storage import hadoop

CHUNK_BYTES = 8 << 20
LEAST_SPLIT_BYTES, _MOST_SPLIT_BYTES, _USUAL_SPLITS = 4 << 20, 128 << 20, 16
_SEARCH_BYTES = 1 << 16
_CODECS = {"gz": "gzip", "gzip": "gzip", "deflate": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "xz": "xz"}
_HADOOP_ENDINGS = ".gz", ".deflate", ".bz2", ".zst"
_TYPICAL_COMPRESSION = 10
_BUNDLE_FILES, _BUNDLE_BYTES = 128, 16 << 20

SplitName = tuple[str, int]  # a file's URI, and the byte offset at which the split starts
type Parse[Block] = Callable[[SplitName, Iterator[memoryview]], Iterable[Block]]


class TextSplit(NamedTuple):
    """The lines of a file that start within a range of bytes. A compressed file is one split."""

    file: File
    start: int
    end: int

    @property
    def size(self) -> int:
        """Its bytes once unpacked, which for a compressed file is a guess."""
        return (self.end - self.start) * (_TYPICAL_COMPRESSION if codec_of(self.file.location) else 1)


def read_text[Block](
    engine: Engine,
    files: Sequence[File],
    parse: Parse[Block],
    longest_line: int | None = None,
    whole_files: bool = False,
) -> Partitions[Block]:
    """Lazily parse each split of some files.

    To bound memory, a line of over `longest_line` bytes may lose its start. It stays long enough for the parser to
    reject it. With `whole_files`, each file is one split.
    Otherwise a file's splits depend on its size alone, unless Hadoop reads it.
    """
    if any(file.location.needs_hadoop for file in files):
        for place in (file.location for file in files if codec_of(file.location)):
            if not place.name.endswith(_HADOOP_ENDINGS):
                raise InputError(f"Hadoop cannot unpack {place}. Gzip it as .gz, or copy all files to a local folder.")
        globs = hadoop.for_reader(file.location.uri for file in files)
        return hadoop.read_text(engine.spark, globs, parse, longest_line, whole_files)

    def read(bundle: list[TextSplit]) -> Iterator[Block]:
        for split in _fetched(bundle):
            yield from parse((split.file.location.uri, split.start), chunks_of(split, longest_line))

    bundles = list(_bundles(_splits(files, whole_files)))
    return engine.read(bundles, read, [sum(split.size for split in bundle) for bundle in bundles])


def _bundles(splits: Iterable[TextSplit]) -> Iterator[list[TextSplit]]:
    """Group a store's small objects, since a request takes longer than parsing one. Any other split is alone."""
    bundle, n_bytes = [], 0
    for split in splits:
        if not isinstance(split.file.location, StoreLocation) or split.file.size > SMALL_BYTES:
            yield [split]
            continue
        bundle.append(split)
        if (n_bytes := n_bytes + split.file.size) >= _BUNDLE_BYTES or len(bundle) == _BUNDLE_FILES:
            yield bundle
            bundle, n_bytes = [], 0
    if bundle:
        yield bundle


def _fetched(bundle: list[TextSplit]) -> Iterator[TextSplit]:
    """Download a bundle's objects at the same time, while the first ones are already being parsed."""

    def fetch(split: TextSplit) -> TextSplit:
        with _naming_the_cause(place := cast(StoreLocation, split.file.location)):
            return split._replace(file=split.file._replace(location=place.fetched()))

    if len(bundle) == 1:
        yield from bundle
        return
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        yield from pool.map(fetch, bundle)


def _splits(files: Sequence[File], whole_files: bool) -> Iterator[TextSplit]:
    for file in files:
        usual = min(max(file.size // _USUAL_SPLITS, LEAST_SPLIT_BYTES), _MOST_SPLIT_BYTES)
        step = max(file.size, 1) if whole_files or codec_of(file.location) else usual
        yield from (TextSplit(file, start, min(start + step, file.size)) for start in range(0, file.size, step))


def codec_of(file: Location) -> str | None:
    return _CODECS.get(file.name.rpartition(".")[2].lower())


def ending_of(file: Location) -> str:
    """Return the extension that comes before any of a compression."""
    return (file.name.rpartition(".")[0] if codec_of(file) else file.name).rpartition(".")[2].lower()


@contextmanager
def unpacked(file: Location) -> Iterator[IO[bytes]]:
    """Open a file for reading what it holds once unpacked. Only a file that is not compressed can seek."""
    with _naming_the_cause(file), file.open() as raw:
        if (codec := codec_of(file)) == "xz":  # Arrow lacks it
            yield lzma.open(raw)  # noqa: SIM115
        else:
            yield pa.input_stream(raw, codec, buffer_size=1 << 20) if codec else raw


@contextmanager
def _naming_the_cause(file: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, lzma.LZMAError) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"{file} cannot be read: {cause}.") from None
        raise InputError(f"{file} is cut short or damaged. Fetch it again, or leave it out.") from None


def chunks_of(split: TextSplit, longest_line: int | None = None) -> Iterator[memoryview]:
    """Read a split in chunks that end where a line does. A plain file is read only as far as it was when listed."""
    file = split.file
    with unpacked(file.location) as stream:
        n_left = 2**62  # a compressed file is read to its end
        if is_plain := not codec_of(file.location):  # both ends of the range move on to the next start of a line
            start = _next_line_start(stream, split.start, split.end)
            n_left = _next_line_start(stream, split.end, file.size) - start if start < split.end else 0
            stream.seek(start)
        # `rest` is the unfinished line that the chunk before left over. Only a file's start can have a byte order mark.
        rest = b"" if split.start else stream.read(min(n_left, len(codecs.BOM_UTF8)))
        n_left, rest = n_left - len(rest), rest.removeprefix(codecs.BOM_UTF8)
        while True:
            size = min(CHUNK_BYTES, 2 * split.size, n_left)  # a small file gets a small buffer
            chunk = memoryview(pa.allocate_buffer(len(rest) + size)).cast("B")
            chunk[: len(rest)] = rest
            n_read = stream.readinto(chunk[len(rest) :])  # type: ignore[attr-defined]
            n_left, end = n_left - n_read, len(rest) + n_read
            if is_plain and n_read < size:
                raise InputError(f"{file.location} shrank while it was read, as when a log is rotated. Run again.")
            is_last = not n_left or n_read < size
            cut = end if is_last else _after_last_line(chunk)
            if cut:
                yield chunk[:cut]
            if is_last:
                return
            rest = bytes(chunk[max(cut, end - (longest_line or end)) :])


def _next_line_start(stream: IO[bytes], offset: int, limit: int) -> int:
    """Return the first place from `offset` on that starts the file or follows an LF, or `limit` if that is sooner."""
    if not offset:
        return 0
    for position in range(offset - 1, limit - 1, _SEARCH_BYTES):
        stream.seek(position)
        if (found := stream.read(_SEARCH_BYTES).find(b"\n")) >= 0:
            return min(position + found + 1, limit)
    return limit


def _after_last_line(chunk: memoryview) -> int:
    """Return where the last whole line ends, or 0. A CR at the very end may yet be followed by its LF."""
    for first in (max(len(chunk) - _SEARCH_BYTES, 0), 0):
        text = bytes(chunk[first:])
        if (last := max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1))) >= 0:
            return first + last + 1
    return 0
