"""Splitting CSV text into records, each a list of cells.

Arrow's CSV reader does not tell a quoted cell from a bare one, so it could not drop the spaces around `a, b` and
keep those in `" a "`. It also reads a quote that is never closed as one long cell, without a word.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Bytes, Flags, Ints
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.storage.filesystems import LOCAL
from krimp_spark.storage.text import SplitName
from krimp_spark.tables.text.header import Header

_QUOTE, _SPACE, _FEED, _RETURN = b'" \n\r'
_LONGEST_RECORD = 64 << 20  # bytes
_STRAY_QUOTE = 'has a stray double quote. Put its cell in quotes, and double the quote within it ("5"" disk")'


def csv_records(header: Header, split: SplitName, chunks: Iterator[memoryview]) -> Iterator[pa.Array]:
    """Give the records of a split that come below the header. Each is empty, or has a cell for every column.

    The split must start and end between records. One that ends within quotes is refused, so a wrong cut is noticed.
    """
    file, n_read = split[0].removeprefix(LOCAL), 0
    n_above = 0 if split[1] else header.n_titles + 1
    width = len(header.names) + header.has_trailing_separator
    for records in _records(chunks, ord(header.separator), file):
        if n_read < n_above <= n_read + len(records):
            _check_header(records[n_above - 1 - n_read].as_py(), header, file)
        n_read, rows = n_read + len(records), records[max(n_above - n_read, 0) :]
        if header.units and 0 < n_above == n_read - len(rows) and len(rows) and _texts(rows[0].as_py()) == header.units:
            rows = rows[1:]
        is_wrong = np.array(rows.value_lengths()) != width
        if header.has_trailing_separator:
            is_wrong |= _cell_sizes(rows)[rows.offsets.to_numpy()[1:] - 1] > 0
        if (wrong := np.flatnonzero(is_wrong & ~is_empty(rows))).size:
            raise InputError(
                f"{file} has a row with more or fewer cells than its header (row {n_read - len(rows) + wrong[0] + 1:,} "
                "of the file). A cell that holds the separator must be in double quotes."
            )
        yield rows


def is_empty(records: pa.Array) -> Flags:
    """Return which records have no cell with any text."""
    return np.diff(_cell_starts(records)[records.offsets.to_numpy()]) == 0


def csv_columns(header: Header, records: pa.Array, names: Sequence[str]) -> dict[str, pa.Array]:
    """Return some columns of some records as text, with null for an empty cell."""
    places, starts = {name: place for place, name in enumerate(header.names)}, _cell_starts(records)
    cells = np.add.outer(np.array([places[name] for name in names], int), records.offsets.to_numpy()[:-1])
    cells = np.minimum(cells, len(records.values) - 1)
    is_null = (starts[cells + 1] == starts[cells]) | is_empty(records)
    taken = records.values.take(pa.array(cells.ravel(), mask=is_null.ravel()))
    return {name: as_text(taken.slice(at * len(records), len(records)), name) for at, name in enumerate(names)}


def as_text(cells: pa.Array, name: str) -> pa.Array:
    try:
        return cells.cast(pa.list_(pa.string()) if pa.types.is_nested(cells.type) else pa.string())
    except pa.ArrowInvalid:
        raise InputError(f"Column '{name}' holds bytes that are not UTF-8. Save the file as UTF-8.") from None


def _cell_starts(records: pa.Array) -> Ints:
    return np.frombuffer(records.values.buffers()[1], np.int64, len(records.values) + 1)


def _cell_sizes(records: pa.Array) -> Ints:
    return np.diff(_cell_starts(records))


def _texts(cells: list[bytes]) -> list[str]:
    return [cell.decode(errors="replace").strip() for cell in cells]


def _check_header(cells: list[bytes], header: Header, file: str) -> None:
    names = _texts(cells)
    if [names[0] or header.names[0], *names[1:]] != header.names + [""] * header.has_trailing_separator:
        raise InputError(f"{file} has other columns than the first file. Give files with the same header.")


def _records(chunks: Iterator[memoryview], separator: int, file: str) -> Iterator[pa.Array]:
    """A chunk that ends within quotes leaves its last record to the next chunk."""
    unfinished, n_records = b"", 0
    for chunk in chunks:
        text = np.frombuffer(b"".join([unfinished, chunk, b"\n" * (chunk[-1] not in (_FEED, _RETURN))]), np.uint8)
        content, cell_starts, record_starts, n_used, has_stray_quote = _tokenise(text, separator)
        unfinished, n_records = text[n_used:].tobytes(), n_records + len(record_starts) - 1
        if has_stray_quote or len(unfinished) > _LONGEST_RECORD:
            break
        buffers = [None, pa.py_buffer(cell_starts), pa.py_buffer(content)]
        cells = pa.Array.from_buffers(pa.large_binary(), len(cell_starts) - 1, buffers)
        yield pa.LargeListArray.from_arrays(record_starts, cells)
    if unfinished:
        raise InputError(f"Row {n_records + 1:,} of {file} {_STRAY_QUOTE}.")


@kernel
def _tokenise(text: Bytes, separator: int) -> tuple[Bytes, Ints, Ints, int, bool]:
    """Split text that ends in a line break into cells and records, and skip its blank lines.

    Returns the cells' content, where each cell starts in it, and each record's first cell. Then come the number of
    bytes that whole records took, and whether the next record has text after a closing quote.
    """
    content, cell_starts, record_starts = np.empty(len(text), np.uint8), [0], [0]
    position = size = n_used = 0
    while position < len(text):
        position = _skip_spaces(text, position, separator)
        is_quoted = text[position] == _QUOTE
        if is_quoted:
            position, size = _copy_quoted(text, position + 1, content, size)
            position = _skip_spaces(text, position, separator)
            if position == len(text) or not _ends_cell(text[position], separator):
                break
        else:
            position, size = _copy_bare(text, position, separator, content, size)
        is_last = text[position] != separator
        is_blank_line = (
            is_last and not is_quoted and size == cell_starts[-1] and len(cell_starts) - 1 == record_starts[-1]
        )
        position += 1
        if not is_blank_line:
            cell_starts.append(size)
            if is_last:
                record_starts.append(len(cell_starts) - 1)
        if is_last:
            n_used = position
    return content, np.array(cell_starts), np.array(record_starts), n_used, position < len(text)


@step
def _ends_cell(byte: int, separator: int) -> bool:
    return byte in (separator, _FEED, _RETURN)


@step
def _skip_spaces(text: Bytes, position: int, separator: int) -> int:
    while position < len(text) and text[position] <= _SPACE and not _ends_cell(text[position], separator):
        position += 1
    return position


@step
def _copy_bare(text: Bytes, position: int, separator: int, content: Bytes, size: int) -> tuple[int, int]:
    """Copy a cell without its trailing spaces. Returns where it ends, and the new size of the content."""
    kept = size
    while not _ends_cell(text[position], separator):
        content[size] = text[position]
        position, size = position + 1, size + 1
        if text[position - 1] > _SPACE:
            kept = size
    return position, kept


@step
def _copy_quoted(text: Bytes, position: int, content: Bytes, size: int) -> tuple[int, int]:
    """Copy up to the closing quote, with one quote for two and LF for any line break. Returns as `_copy_bare` does."""
    while position < len(text):
        byte, following = text[position], text[min(position + 1, len(text) - 1)]
        if byte == _QUOTE and following != _QUOTE:
            return position + 1, size
        content[size] = _FEED if byte == _RETURN else byte
        position, size = position + 1 + (byte == _QUOTE or (byte == _RETURN and following == _FEED)), size + 1
    return position, size
