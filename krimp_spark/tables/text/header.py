"""Working out from a CSV file's first lines which separator it uses, and where its header is."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from krimp_spark.errors import InputError
from krimp_spark.storage.locations import Location
from krimp_spark.storage.text import unpacked
from krimp_spark.tables.text.dates import DateShape
from krimp_spark.tables.text.numbers import NO_VALUE, NumberShape, is_unit

_UNDECODABLE = "\ufffd"
_HEAD_LINES = 40
_SEPARATORS = "\t;,|"  # the earlier ones are less often mere text


class Header(NamedTuple):
    """How a CSV file is laid out."""

    separator: str
    names: list[str]
    n_titles: int  # records before the header: a title, or Excel's `sep=;`
    has_trailing_separator: bool  # whether each line ends in a separator
    units: list[str]  # the cells of a row of units right below the header, if there is one

    @classmethod
    def of(cls, file: Location) -> Header:
        lines = _first_lines(file)
        if not lines:
            raise InputError(f"{file} is empty. Give a table with a header and at least one row.")
        if _UNDECODABLE in lines[0]:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
        separator = _separator(lines)
        records = [
            [cell.strip() for cell in cells] for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        ]
        n_titles = _count_titles(lines, records, separator)
        names = records[n_titles]
        has_trailing_separator = len(names) > 1 and not any(
            cells[-1] for cells in records[n_titles:] if len(cells) == len(names)
        )
        names = [
            names[0] or "_c0",
            *names[1 : len(names) - has_trailing_separator],
        ]  # pandas and R leave an index unnamed
        _check_header(names, file)
        return cls(separator, names, n_titles, has_trailing_separator, _units(records[n_titles + 1 :]))


def holds_transactions(file: Location) -> bool:
    """Whether a file's lines are lists of words, such as `milk bread`, with no header: its first word recurs."""
    first, *others = [line.split(" ") for line in _first_lines(file)] or [[]]
    words = {word for line in others for word in line}
    has_separator = any(separator in word for word in (*first, *words) for separator in _SEPARATORS)
    is_ragged = len({len(line) for line in (first, *others)}) > 1
    return is_ragged and not has_separator and all(word in words or word.isdecimal() for word in first[:1])


def _first_lines(file: Location) -> list[str]:
    """Return the first lines that are not blank."""
    with unpacked(file) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
        return list(islice((line.removesuffix("\n") for line in text if line.strip(" \t\n")), _HEAD_LINES))


def _separator(lines: list[str]) -> str:
    """Choose the separator. Excel may name it in a first line such as `sep=;`.

    Otherwise a candidate is regular if at least 70% of the later lines hold it equally often outside quotes.
    A regular one that the first line holds as often comes first, then any regular one, and last the first line's
    most frequent.
    """
    if named := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):
        return named[1]
    unquoted = re.sub(r'"[^"]*"', "", "\n".join(lines)).split("\n")
    counts = {separator: [line.count(separator) for line in unquoted] for separator in _SEPARATORS}
    usual = {separator: median_low(own[1:] or own) for separator, own in counts.items()}
    regular = [each for each, own in counts.items() if usual[each] and own[1:].count(usual[each]) >= 0.7 * len(own[1:])]
    with_first = [separator for separator in regular if counts[separator][0] == usual[separator]]
    return next(iter(with_first or regular), max(",\t;|", key=lambda separator: counts[separator][0]))


def _count_titles(lines: list[str], records: list[list[str]], separator: str) -> int:
    """Return how many lines stand above the header, such as "Sales by town, May".

    A title is prose, or fills at most half of the columns. It counts as one only if a line follows that names every
    column. A file with one column of text that holds separators looks much the same, and keeps its first line.
    """
    widths = [max((place for place, cell in enumerate(cells, 1) if cell), default=0) for cells in records]
    may_be_text = max(widths) == 2 or all(f"{separator} " in line for line in lines[1:])
    if may_be_text and len(records[0]) == 1 and not lines[0].startswith("sep="):
        return 0
    for place, (cells, width) in enumerate(zip(records, widths, strict=True)):
        is_prose = not may_be_text and len(cells) < max(widths) and f"{separator} " in lines[place]
        if width > max(widths) / 2 and not is_prose and not cells[0].startswith("sep="):
            is_header = all(cells[1:width]) and not any(re.fullmatch(r"-?[\d.,]+", cell) for cell in cells[:2])
            return place if is_header else 0
    return 0


def _units(rows: list[list[str]]) -> list[str]:
    """Return the first row if it names units: it has no number or date, and has words above columns of numbers.

    One such word must look like a unit, or it might be a stray one.
    """
    if len(rows) < 3 or any(NumberShape.of(cell) or DateShape.of(cell) for cell in rows[0]):
        return []
    words = []
    for word, *below in zip(*(row for row in rows if len(row) == len(rows[0])), strict=True):
        values = [cell for cell in below if cell and not NO_VALUE.fullmatch(cell)]
        if word and not NO_VALUE.fullmatch(word) and values and all(map(NumberShape.of, values)):
            words.append(word)
        elif word in values:  # a category, so this is a row of data
            return []
    return rows[0] if len(set(words) - {"-"}) > 1 or any(map(is_unit, words)) else []


def _check_header(names: list[str], file: Location) -> None:
    if _UNDECODABLE in "".join(names):
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    if "" in names:
        raise InputError(
            f"Column {names.index('') + 1} of {file} has no name. Name every column in one header line, "
            "and remove any title above it."
        )
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"The header of {file} names {count} columns '{name}'. Give each its own name.")
