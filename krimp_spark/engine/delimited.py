"""CSV and TSV files as DataFrames of text."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from statistics import median_low
from typing import NamedTuple
from urllib.parse import quote

from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from krimp_spark.engine import local_lines
from krimp_spark.engine.columns import quoted
from krimp_spark.engine.files import Location
from krimp_spark.errors import InputError
from krimp_spark.partitions.progress import log

UNDECODABLE = "\ufffd"
STRAY_QUOTE = 'has a stray double quote. Put its cell in quotes, and double the quote within it ("5"" disk")'
_HEAD_LINES = 40
_SEPARATORS = "\t;,|"  # the earlier ones are less often mere text
_MALFORMED, _UNNAMED = "malformed line", "cell after the last column"


class Head(NamedTuple):
    """What a file's first lines show."""

    separator: str
    names: list[str]
    n_above: int  # records before the header: a title, or Excel's `sep=;`
    has_spare: bool  # whether each line ends in a separator

    @classmethod
    def of(cls, file: Location) -> "Head":
        lines = _first_lines(file)
        if not lines:
            raise InputError(f"{file} is empty. Give a table with a header and at least one row.")
        if UNDECODABLE in lines[0]:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
        separator = _separator(lines)
        records = [
            [cell.strip() for cell in cells] for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        ]
        n_above = _count_titles(lines, records, separator)
        names = records[n_above]
        has_spare = len(names) > 1 and not any(cells[-1] for cells in records[n_above:] if len(cells) == len(names))
        names = [names[0] or "_c0", *names[1 : len(names) - has_spare]]  # pandas and R leave an index unnamed
        _check_header(names, file)
        return cls(separator, names, n_above, has_spare)

    @property
    def is_plain(self) -> bool:
        return not self.n_above and not self.has_spare


def read_text_columns(files: list[Location], head: Head, reader: DataFrameReader) -> DataFrame:
    """Every column as text. An empty cell is null, and nothing else is. Spaces count only within quotes."""
    if not head.is_plain and len(files) > 1:
        raise InputError(
            f"{files[0]} has a title above its header, or a separator at the end of each line. "
            "Give such files one at a time, or remove that."
        )
    names = head.names + [_UNNAMED] * head.has_spare + [_MALFORMED] * (not head.is_plain)
    frame = reader.csv(
        [file.for_reader for file in files],
        StructType([StructField(name, StringType()) for name in names]),
        sep=head.separator,
        escape='"',
        header=head.is_plain,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        mode="FAILFAST" if head.is_plain else "PERMISSIVE",
        columnNameOfCorruptRecord=_MALFORMED,
        multiLine=True,
        unescapedQuoteHandling="RAISE_ERROR",
        enforceSchema=len(files) == 1,  # several files must have the same header
    )
    if head.is_plain:
        return frame
    if head.n_above:
        log.info(f"Skipping {head.n_above} line(s) above the header, which starts with {head.names[0]!r}.")
    is_sound = F.coalesce(*(F.col(name) for name in names[len(head.names) :])).isNull()
    is_sound &= F.length(F.concat_ws("", quoted(head.names[0]))) >= 0  # Spark refuses to read that column alone
    is_row = F.monotonically_increasing_id() > head.n_above  # one file that is read whole is one partition
    refusal = F.raise_error(f"MALFORMED_CSV_RECORD in file {quote(files[0].uri, safe='/:')}").cast("boolean")
    return frame.where(F.when(~is_row, False).when(is_sound, True).otherwise(refusal)).drop(_MALFORMED, _UNNAMED)


def _first_lines(file: Location) -> list[str]:
    """Less the blank ones."""
    if not local_lines.can_read([file]):
        lines = file.spark.read.text(file.for_reader).where(F.trim("value") != "")
        return [row.value for row in lines.take(_HEAD_LINES)]
    with local_lines.opened(file) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
        return list(islice((line.removesuffix("\n") for line in text if line.strip(" \n")), _HEAD_LINES))


def _separator(lines: list[str]) -> str:
    """The one that Excel's first line names, or that the first line shares with most others, or that they agree on."""
    if named := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):
        return named[1]
    unquoted = re.sub(r'"[^"]*"', "", "\n".join(lines)).split("\n")
    counts = {separator: [line.count(separator) for line in unquoted] for separator in _SEPARATORS}
    usual = {separator: median_low(own[1:] or own) for separator, own in counts.items()}
    regular = [each for each, own in counts.items() if usual[each] and own[1:].count(usual[each]) >= 0.7 * len(own[1:])]
    with_first = [separator for separator in regular if counts[separator][0] == usual[separator]]
    return next(iter(with_first or regular), max(",\t;|", key=lambda separator: counts[separator][0]))


def _count_titles(lines: list[str], records: list[list[str]], separator: str) -> int:
    """A title is prose or fills at most half of the columns, and a header with a name for each comes below it.

    One column of text with separators in it looks much the same, and must not lose its header.
    """
    extents = [max((place for place, cell in enumerate(cells, 1) if cell), default=0) for cells in records]
    may_be_text = max(extents) == 2 or all(f"{separator} " in line for line in lines[1:])
    if may_be_text and len(records[0]) == 1 and not lines[0].startswith("sep="):
        return 0
    for place, (cells, extent) in enumerate(zip(records, extents, strict=True)):
        is_prose = not may_be_text and len(cells) < max(extents) and f"{separator} " in lines[place]
        if extent > max(extents) / 2 and not is_prose and not cells[0].startswith("sep="):
            is_header = all(cells[1:extent]) and not any(re.fullmatch(r"-?[\d.,]+", cell) for cell in cells[:2])
            return place if is_header else 0
    return 0


def _check_header(names: list[str], file: Location) -> None:
    if UNDECODABLE in "".join(names):
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    if "" in names:
        raise InputError(
            f"Column {names.index('') + 1} of {file} has no name. Name every column in one header line, "
            "and remove any title above it."
        )
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"The header of {file} names {count} columns '{name}'. Give each its own name.")


def check_quotes(files: list[Location]) -> None:
    """A quote that is never closed takes the rest of its file for one cell, and Spark says nothing."""
    spark = files[0].spark
    lines = spark.read.text([file.for_reader for file in files])
    quotes = F.sum(F.length("value") - F.length(F.translate("value", '"', "")))
    unpaired = lines.groupBy("_metadata.file_path").agg((quotes % 2).alias("odd")).where("odd = 1").first()
    if unpaired:
        raise InputError(f"{Location.reported(spark, unpaired[0])} {STRAY_QUOTE}.")
