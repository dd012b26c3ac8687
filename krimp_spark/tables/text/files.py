"""CSV files and files of transactions as tables.

A first pass counts each split's rows and looks at each column's texts. Row numbers then follow from the splits.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import starts_of
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.storage.filesystems import LOCAL
from krimp_spark.storage.locations import File, Location
from krimp_spark.storage.sources import BATCH_ROWS, Source, folder_columns, selected, with_folder_fields
from krimp_spark.storage.text import Parse, SplitName, read_text
from krimp_spark.tables.rules import without_markers
from krimp_spark.tables.text.header import Header
from krimp_spark.tables.text.records import as_text, csv_columns, csv_records, is_empty
from krimp_spark.tables.text.shapes import Shapes

_HEAD_ROWS = 30


class TextFormat(NamedTuple):
    schema: pa.Schema
    records: Parse[pa.Array]  # from a split to its rows, each a list of byte strings
    columns: Callable[[pa.Array, Sequence[str]], dict[str, pa.Array]]  # from such rows and names to those columns


def csv_format(header: Header, has_ids: bool) -> TextFormat:
    """Where rows have ids, an empty row cannot be one, wherever it stands."""

    def records(split: SplitName, chunks: Iterator[memoryview]) -> Iterator[pa.Array]:
        for rows in csv_records(header, split, chunks):
            yield rows.filter(~is_empty(rows)) if has_ids and is_empty(rows).any() else rows

    return TextFormat(pa.schema(dict.fromkeys(header.names, pa.string())), records, partial(csv_columns, header))


def _transactions(_split: SplitName, chunks: Iterator[memoryview]) -> Iterator[pa.Array]:
    for chunk in chunks:
        lines = pa.array(bytes(chunk).splitlines(), pa.large_binary()).view(pa.large_string())
        words = pc.ascii_split_whitespace(lines)
        is_item = np.array(pc.binary_length(words.values)) > 0
        items = words.values.filter(is_item).view(pa.large_binary())
        yield pa.LargeListArray.from_arrays(starts_of(is_item)[words.offsets], items)


TRANSACTIONS = TextFormat(
    pa.schema({"items": pa.list_(pa.string())}),
    _transactions,
    lambda rows, names: {name: as_text(rows, name) for name in names},
)


class _Rows(NamedTuple):
    split: SplitName
    first: int  # the number of the first of them within the split
    records: pa.Array


class LastRow(NamedTuple):
    """A file's last row that is not empty."""

    file: str
    split: SplitName
    place: int  # within the split
    cells: dict[str, str | None]
    head: dict[str, pa.Array]  # the first few cells of each column of the file
    rows: range  # the numbers of all the file's rows


class TextTable(NamedTuple):
    source: Source  # all of whose columns are text
    shapes: dict[str, Shapes]
    last_rows: list[LastRow]


class _Scan(NamedTuple):
    """What the first pass finds. The rows are counted by split: all of them, and those up to the last with a value."""

    n_rows: dict[SplitName, int]
    n_unpadded: dict[SplitName, int]
    shapes: dict[str, Shapes]
    heads: dict[str, _Rows]  # by file, its first few rows
    tails: dict[str, _Rows]  # by file, its last row with a value

    def merge(self, other: _Scan) -> _Scan:
        for own, theirs in zip(self[:2], other[:2], strict=True):
            own |= {split: max(count, own.get(split, 0)) for split, count in theirs.items()}
        for kept, found, choose in ((self.heads, other.heads, min), (self.tails, other.tails, max)):
            kept |= {
                file: choose(rows, kept.get(file, rows), key=lambda each: each[:2]) for file, rows in found.items()
            }
        return self._replace(shapes={name: own.merge(other.shapes[name]) for name, own in self.shapes.items()})

    def row_ranges(self) -> dict[SplitName, range]:
        """Return the numbers of each split's rows. Editors leave empty rows at the end of a file, which get none."""
        last_with_value = {split[0]: split for split in sorted(self.n_unpadded)}
        ranges, first = defaultdict(lambda: range(0)), 0
        for split in sorted(self.n_rows):
            if (last := last_with_value.get(split[0])) and split <= last:
                ranges[split] = range(first, first + (self.n_unpadded if split == last else self.n_rows)[split])
                first = ranges[split].stop
        return ranges


def open_text_table(
    engine: Engine,
    files: Sequence[File],
    root: Location,
    format: TextFormat,
    markers: Mapping[str, tuple[str, ...]],
    skipped: Sequence[LastRow] = (),
) -> TextTable:
    """Open files as one table of text, less the `skipped` rows and all after them.

    The shapes are those of each column in `markers`, apart from the values that it lists.
    """
    ends = {row.split: row.place for row in sorted(skipped, key=lambda row: -row.place)}

    def numbered(split: SplitName, chunks: Iterator[memoryview]) -> Iterator[_Rows]:
        first = 0
        for records in format.records(split, chunks):
            records = records[: max(ends[split] - first, 0)] if split in ends else records
            for at in range(0, len(records), BATCH_ROWS):
                yield _Rows(split, first + at, records[at : at + BATCH_ROWS])
            first += len(records)

    def scanned(rows: _Rows) -> _Scan:
        places = np.flatnonzero(~is_empty(rows.records))
        shapes = {
            name: Shapes.of(without_markers(cells, markers[name]))
            for name, cells in format.columns(rows.records, list(markers)).items()
        }
        scan, file = _Scan({rows.split: rows.first + len(rows.records)}, {}, shapes, {}, {}), rows.split[0]
        if len(places):
            scan.n_unpadded[rows.split] = rows.first + int(places[-1]) + 1
            scan.heads[file] = rows._replace(records=rows.records.take(places[:-1][:_HEAD_ROWS]))
            scan.tails[file] = _Rows(rows.split, rows.first + int(places[-1]), rows.records.take(places[-1:]))
        return scan

    def first_pass(whole_files: bool) -> tuple[Partitions[_Rows], _Scan]:
        blocks = read_text(engine, files, numbered, whole_files=whole_files)
        return blocks, blocks.map(scanned).reduce(_Scan.merge, _Scan({}, {}, {}, {}, {}))

    try:
        blocks, scan = first_pass(whole_files=files[0].location.needs_hadoop)
    except InputError:  # a split may have been cut at a line break within quotes
        blocks, scan = first_pass(whole_files=True)
    ranges, constants = scan.row_ranges(), folder_columns([file.location.uri for file in files], root.uri)
    schema = with_folder_fields(format.schema, constants)

    stored = set(format.schema.names)

    def batches(names: Sequence[str], rows: _Rows) -> Iterator[pa.RecordBatch]:
        if numbers := ranges[rows.split][rows.first : rows.first + len(rows.records)]:
            records = rows.records[: len(numbers)]
            columns = format.columns(records, [name for name in names if name in stored])
            batch = pa.record_batch(columns or {"": pa.nulls(len(records))})
            yield selected(batch, names, schema, numbers.start, constants[rows.split[0]])

    source = Source(schema, lambda names: blocks.flat_map(partial(batches, names)), sum(map(len, ranges.values())))
    last_rows = []
    for file, tail in scan.tails.items() if markers else ():
        cells = {name: own[0].as_py() for name, own in format.columns(tail.records, list(markers)).items()}
        head = format.columns(scan.heads[file].records, list(markers))
        rows = range(ranges[scan.heads[file].split].start, ranges[tail.split].stop)
        last_rows.append(LastRow(file.removeprefix(LOCAL), tail.split, tail.first, cells, head, rows))
    return TextTable(source, scan.shapes, last_rows)
