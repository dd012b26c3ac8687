"""Deciding which text columns of a CSV are numbers, from the way in which their values are spelt."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.tables.rules import without_markers

# An exact spelling loses nothing as a number: it has no leading zeros, and no more digits than its type holds.
# A column's decimals must be all in their shortest form or all of one width, so that versions 3.1 and 3.10 stay apart.
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_SHORTEST_DECIMAL = r"^-?(0|[1-9]\d{0,14})(\.0|\.0*\d{0,16}[1-9])?([eE][-+]\d{1,2})?$"
_FIXED_DECIMALS = [rf"^-?(0|[1-9]\d{{0,{14 - width}}})(\.\d{{{width}}})?$" for width in range(2, 11)]
_EXACT = _WHOLE, _SHORTEST_DECIMAL, *_FIXED_DECIMALS

_ANY_NUMBER = r"^(-?(0|[1-9]\d{0,14})|[-+]?(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|-?\d[eE][-+]?\d+|[-+]?(?i:inf|infinity))$"
_DECIMAL_COMMA = r"^-?(0|[1-9]\d{0,14})(,\d+)?([eE][-+]\d+)?$"  # as in 1,5
_DOTTED_THOUSANDS = r"^-?(0|[1-9]\d{0,2}(\.\d{3})*)$"  # as in 1.200
_LENIENT = _WHOLE, _ANY_NUMBER, _DECIMAL_COMMA, _DOTTED_THOUSANDS

_WORDS_FOR_NO_NUMBER = "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "?"
_MANY_VALUES = 50


class Strictness(Enum):
    """When a column of text is taken for numbers."""

    EXACT = auto()  # only if every value is an exact spelling, as ids must be
    LENIENT_IF_MANY = auto()  # also, if it has many distinct values, in any spelling and with words such as NA
    LENIENT = auto()  # that, however few its values are


class Spelling(NamedTuple):
    """Which patterns fit all the values of a column. Two parts of a column merge into the whole one's."""

    exact: frozenset[str]
    lenient: frozenset[str]  # these are tried on the values other than the words for no number
    examples: frozenset[str]  # just enough of those values to tell whether there are many

    @classmethod
    def of(cls, cells: pa.Array, markers: tuple[str, ...]) -> Spelling:
        values = without_markers(cells.unique(), markers).drop_null()
        numbers = without_markers(values, _WORDS_FOR_NO_NUMBER).drop_null()
        examples = frozenset(text[:40] for text in numbers[: _MANY_VALUES + 1].to_pylist())
        return cls(_fitting(_EXACT, values), _fitting(_LENIENT, numbers), examples)

    def merge(self, other: Spelling) -> Spelling:
        examples = self.examples if len(self.examples) > _MANY_VALUES else self.examples | other.examples
        return Spelling(self.exact & other.exact, self.lenient & other.lenient, examples)

    def number_type(self, strictness: Strictness, separator: str) -> pa.DataType | None:
        """Return the column's type, or None if it stays text."""
        if not self.examples:
            return None
        # Where semicolons separate the cells, a comma is decimal, and so 1.200 may well mean twelve hundred.
        if separator == ";" and self.lenient == {_DECIMAL_COMMA}:
            return None if strictness is Strictness.EXACT else pa.float64()
        if separator == ";" and _DOTTED_THOUSANDS in self.lenient and _WHOLE not in self.lenient:
            return None
        has_many = len(self.examples) > _MANY_VALUES
        is_lenient = strictness is Strictness.LENIENT or (strictness is Strictness.LENIENT_IF_MANY and has_many)
        patterns = self.exact or (self.lenient & {_WHOLE, _ANY_NUMBER} if is_lenient else frozenset())
        return pa.int64() if _WHOLE in patterns else pa.float64() if patterns else None


def parse_numbers(texts: pa.Array, kind: pa.DataType, markers: tuple[str, ...]) -> pa.Array:
    """Convert a column to the type that `Spelling.number_type` gave it."""
    return pc.replace_substring(without_markers(texts, markers + _WORDS_FOR_NO_NUMBER), ",", ".").cast(kind)


def all_whole(texts: pa.Array) -> bool:
    return bool(_fitting([_WHOLE], texts))


def _fitting(patterns: Iterable[str], texts: pa.Array) -> frozenset[str]:
    """Most patterns already fail on the first few texts, which saves trying them on all."""
    return frozenset(
        pattern
        for pattern in patterns
        if all(pc.match_substring_regex(part, pattern).false_count == 0 for part in (texts[:100], texts[100:]))
    )
