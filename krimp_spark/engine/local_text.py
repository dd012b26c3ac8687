"""Small and regular text files as local tables. Each reader gives None for any other, which Spark then deals with."""

import codecs
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from krimp_spark.engine import local_lines
from krimp_spark.engine.delimited import Head
from krimp_spark.engine.files import Location
from krimp_spark.engine.local_tables import LocalTable
from krimp_spark.kernels.arrays import starts_of

_MOST_BYTES = 100_000_000  # unpacked


def delimited(files: Sequence[Location], head: Head) -> LocalTable | None:
    """Every column as text."""
    contents = _contents(files) if head.is_plain and len(head.names) > 1 else None
    if not contents or not all(_is_regular(content, head.separator) for content in contents):
        return None
    options = (
        csv.ReadOptions(column_names=head.names),
        csv.ParseOptions(delimiter=head.separator),
        csv.ConvertOptions(column_types=dict.fromkeys(head.names, pa.string())),
    )
    try:
        parts = [csv.read_csv(pa.py_buffer(content), *options) for content in contents]
    except pa.ArrowInvalid:
        return None
    rows = pa.concat_tables(part[1:] for part in parts)
    table = pa.table([_trimmed(cells.combine_chunks()) for cells in rows.columns], head.names)
    ends_in_values = any(cells[-1:].drop_null() for cells in table.columns)
    return LocalTable.of(table) if ends_in_values and all(part[:1] == parts[0][:1] for part in parts) else None


def transactions(files: Sequence[Location]) -> LocalTable | None:
    *earlier, last = _contents(files) or [b""]
    if not (last := last.rstrip()):
        return None
    try:
        lines = pa.array([line for content in (*earlier, last) for line in content.splitlines()], pa.string())
    except pa.ArrowInvalid:
        return None
    words = pc.ascii_split_whitespace(lines)
    is_item = np.array(pc.not_equal(words.values, ""))
    items = pa.ListArray.from_arrays(starts_of(is_item)[words.offsets], words.values.filter(is_item))
    return LocalTable.of(pa.table({"items": items}))


def _contents(files: Sequence[Location]) -> list[bytes] | None:
    if not local_lines.can_read(files) or sum(file.status()[0] for file in files) > _MOST_BYTES:
        return None
    contents, room = [], _MOST_BYTES
    for file in files:
        with local_lines.opened(file) as stream:
            contents.append(stream.read(room + 1))
        if (room := room - len(contents[-1])) < 0:
            return None
    return [content.removeprefix(codecs.BOM_UTF8) for content in contents]


def _is_regular(content: bytes, separator: str) -> bool:
    """RFC 4180 with any line endings. No cell holds a control character, and no quoted one is padded."""
    between, solid = rf"\x{ord(separator):02x}", r'([^"\x00-\x20]|"")'
    cell = rf'("({solid}(({solid}| )*{solid})?)?"|[^"\x00-\x1f{between}]*)'
    pattern = rf"^{cell}([{between}\r\n]{cell})*$"
    return "\t" <= separator <= "~" and pc.match_substring_regex(pa.scalar(content), pattern).as_py()


def _trimmed(cells: pa.Array) -> pa.Array:
    cells = pc.ascii_trim(cells, " ")
    return pc.if_else(pc.equal(cells, ""), None, cells)
