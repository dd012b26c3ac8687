"""Deciding from the shapes of a CSV's cells which columns hold numbers or dates, and how they write them.

A column is typed if nearly all of it fits one format. A cell that then does not fit, or that can be read in two ways,
is an `OddCell`. Codes, ids and categories that merely look like numbers stay text.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags
from krimp_spark.tables.rules import without_markers
from krimp_spark.tables.text.dates import DateFormat, DateShape
from krimp_spark.tables.text.numbers import NO_VALUE, NumberFormat, NumberShape
from krimp_spark.tables.text.shapes import Shapes, shapes_of

_MOSTLY = 0.7  # of a column's cells
_FEW_ODD_CELLS = 3
_DASHES = "-", "--", "\u2013", "\u2014"  # some tables mean zero by them, and some unknown
_STRAY = "Correct it, or list it in table.missing. If the column is no measurement, list it in table.categorical."


class OddCell(Exception):
    """Some cell of a column cannot be read. `flags` finds it among the column's texts, and `fault` ends the message."""

    def __init__(self, column: str, flags: Callable[[pa.Array], Flags], fault: str) -> None:
        self.column, self.flags, self.fault = column, flags, fault

    @classmethod
    def shaped(cls, column: str, shapes: list[str], fault: str) -> OddCell:
        wanted = pa.array(shapes, pa.large_string())
        return cls(column, lambda texts: np.array(pc.is_in(shapes_of(texts), wanted)), fault)


class ColumnType(NamedTuple):
    format: NumberFormat | DateFormat
    blanks: tuple[str, ...]  # the texts in this column that stand for no value

    def parsed(self, texts: pa.Array) -> pa.Array:
        return self.format.parsed(without_markers(texts, self.blanks))


def column_types(columns: Mapping[str, Shapes], separator: str, decimal_mark: str | None) -> dict[str, ColumnType]:
    """Return the types of the columns that are not text. A date's format may still have day and month the wrong way."""
    numbers = {name: found for name, shapes in columns.items() if (found := _number_shapes(name, shapes))}
    marks = {name: _marks(name, found) for name, found in numbers.items()}
    for name in list(marks):
        if marks[name] == {","} and separator != ";" and _are_categories(columns[name]):  # lists of answers, as "1,3"
            del marks[name]
    shown = {mark for own in marks.values() if len(own) == 1 for mark in own}
    usual_mark = decimal_mark or (shown.pop() if len(shown) == 1 else None)
    types = {}
    for name, shapes in columns.items():
        format: NumberFormat | DateFormat | None = _date_format(name, shapes) if name not in numbers else None
        if name in marks:
            format = _number_format(name, numbers[name], marks[name], usual_mark, separator)
        if format:
            types[name] = ColumnType(format, tuple(_hole_words(shapes)))
    return types


def plain_type(shapes: Shapes, may_be_fractional: bool) -> ColumnType | None:
    """Return the type of an id column or an ignored one, which is a number only if no cell needs any reading."""
    found = [NumberShape.of(shape) for shape in shapes.counts or ()]
    plain = [each for each in found if each and each.is_plain and not each.is_label]
    is_whole = all(each.is_whole(".") for each in plain)
    if not found or len(plain) < len(found) or not (is_whole or (may_be_fractional and not _are_versions(shapes))):
        return None
    return ColumnType(NumberFormat(pa.int64() if is_whole else pa.float64(), ".", "", True), ())


def _hole_words(shapes: Shapes) -> list[str]:
    """Return the texts that stand for no value. Each is its own shape, even `#DIV/0!`."""
    return [shape for shape in shapes.counts or () if NO_VALUE.fullmatch(shape)]


def _values(shapes: Shapes) -> Counter[str]:
    return Counter({shape: n for shape, n in (shapes.counts or {}).items() if not NO_VALUE.fullmatch(shape)})


def _are_categories(shapes: Shapes) -> bool:
    return shapes.has_few_values and _values(shapes).total() >= 3 * len(shapes.examples)


def _are_versions(shapes: Shapes) -> bool:
    """Whether a column of few values has both 3.1 and 3.10, which would become one number."""
    decimals = [text for text in shapes.examples if re.fullmatch(r"\d+\.\d*[1-9]0*", text)]
    return shapes.has_few_values and len(set(map(float, decimals))) < len(decimals)


def _number_shapes(name: str, shapes: Shapes) -> dict[str, NumberShape]:
    """Return what each of a column's shapes says, or nothing if the column holds no numbers."""
    counts = _values(shapes)
    found = {shape: number for shape in counts if (number := NumberShape.of(shape))}
    if not found or any(each.is_label for each in found.values()) or _are_versions(shapes):
        return {}
    units: Counter[str] = Counter()
    for shape, number in found.items():
        units[number.unit] += counts[shape]
    # A currency is often typed in only some cells. Any other unit may change what a number means, as % does.
    currencies = [number.unit for number in found.values() if number.has_currency]
    allowed = {"", max(currencies, key=units.__getitem__)} if currencies else {units.most_common(1)[0][0]}
    fitting = {shape: number for shape, number in found.items() if number.unit in allowed}
    odd, n_numbers = [shape for shape in counts if shape not in fitting], sum(counts[shape] for shape in found)
    n_odd = sum(counts[shape] for shape in odd)
    if not odd:
        is_phone_number = all(re.fullmatch(r"\+\d{9,}|\+?\d{3}( \d{3}){2,}", shape) for shape in found)
        return {} if is_phone_number else fitting
    may_be_codes = all(number.digits.isdecimal() and not number.unit for number in found.values())
    most_odd = 1 if _are_categories(shapes) else max(_FEW_ODD_CELLS, n_numbers // 1000) if may_be_codes else np.inf
    n_dashes = sum(counts[dash] for dash in _DASHES) * (not _are_categories(shapes))
    if n_numbers < _MOSTLY * (counts.total() - n_dashes) or n_odd - n_dashes > most_odd:
        return {}
    fault = "its unit is not that of the others" if all(shape in found for shape in odd) else "the others are numbers"
    raise OddCell.shaped(name, odd, f"and {fault}. {_STRAY}")


def _marks(name: str, found: dict[str, NumberShape]) -> frozenset[str]:
    """Return the decimal marks with which all of a column can be read."""
    if marks := frozenset.intersection(*(each.marks for each in found.values())):
        return marks
    with_commas = [shape for shape, each in found.items() if each.marks == {","}]
    raise OddCell.shaped(name, with_commas, "with a decimal comma, and others have a decimal point. Write them alike.")


def _number_format(
    name: str, found: dict[str, NumberShape], marks: frozenset[str], usual_mark: str | None, separator: str
) -> NumberFormat:
    """`1,234` and `1.234` fit either mark. The other columns then decide, or else the custom for the separator."""
    mark = min(marks) if len(marks) == 1 else usual_mark
    if mark is None:
        unclear = [shape for shape, each in found.items() if re.search("[.,]", each.digits)]
        has_commas = any("," in found[shape].digits for shape in unclear)
        if unclear and separator != "," and has_commas != (separator == ";"):
            fault = 'which may be a thousand or more, or a decimal. Set table.decimal_mark to "." or to ",".'
            raise OddCell.shaped(name, unclear, fault)
        mark = "," if separator == ";" else "."
    is_whole = all(each.is_whole(mark) and sum(map(str.isdecimal, each.digits)) <= 18 for each in found.values())
    is_plain = all(each.is_plain for each in found.values()) and (
        mark == "." or all("." not in shape for shape in found)
    )
    return NumberFormat(
        pa.int64() if is_whole else pa.float64(), mark, max(each.unit for each in found.values()), is_plain
    )


def _date_format(name: str, shapes: Shapes) -> DateFormat | None:
    counts = _values(shapes)
    found = {shape: date for shape in counts if (date := DateShape.of(shape))}
    if not found or sum(counts[shape] for shape in found) < _MOSTLY * counts.total():
        return None
    usual = found[max(found, key=counts.__getitem__)]
    if usual.layout == "clock" and all(len(shape) == len("3:45") for shape in found):  # scores, or minutes and seconds
        return None
    if odd := [
        shape for shape in counts if shape not in found or (found[shape].layout == "clock") != (usual.layout == "clock")
    ]:
        if usual.layout == "clock":
            return None
        raise OddCell.shaped(name, odd, f"and the others are dates. {_STRAY}")
    if odd := [shape for shape, date in found.items() if date.has_zone != usual.has_zone]:
        raise OddCell.shaped(name, odd, "and only some of its times have an offset from UTC. Give all one, or none.")
    return DateFormat.of(list(found.values()))
