"""Which text columns of a CSV are numbers."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import DataType, DoubleType, LongType, StringType

from krimp_spark.engine.columns import arrow_type
from krimp_spark.engine.delimited import UNDECODABLE, check_quotes
from krimp_spark.engine.files import Location
from krimp_spark.engine.table import Table
from krimp_spark.errors import InputError
from krimp_spark.settings.schema import TableSettings
from krimp_spark.tables.rules import nulled

# Exact text survives as a number: no leading zeros, and no more digits than the type holds. Its decimals are all in
# their shortest form or all of one width, so that versions 3.1 and 3.10 stay apart.
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_EXACT_DECIMALS = (
    r"^-?(0|[1-9]\d{0,14})(\.0|\.0*\d{0,16}[1-9])?([eE][-+]\d{1,2})?$",
    *(rf"^-?(0|[1-9]\d{{0,{14 - width}}})(\.\d{{{width}}})?$" for width in range(2, 11)),
)
_MEASUREMENT = r"^(-?(0|[1-9]\d{0,14})|[-+]?(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|-?\d[eE][-+]?\d+|[-+]?(?i:inf|infinity))$"
_DECIMAL_COMMA = r"^-?(0|[1-9]\d{0,14})(,\d+)?([eE][-+]\d+)?$"
_THOUSANDS = r"^-?(0|[1-9]\d{0,2}(\.\d{3})*)$"
_NO_NUMBER = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "?")
_MANY = 50


class _Traits(NamedTuple):
    """What holds for all of a column's values, and a few of them."""

    is_decoded: bool
    is_one_line: bool
    exact: frozenset[str]  # the patterns that they match
    loose: frozenset[str]  # the patterns that they match, less the usual words for no number
    examples: frozenset[str]  # of the latter

    @classmethod
    def of(cls, cells: pa.Array, markers: tuple[str, ...]) -> "_Traits":
        values = _without(cells.unique().drop_null(), markers)
        numbers = _without(values, _NO_NUMBER)
        return cls(
            _all_match(values, f"^[^{UNDECODABLE}]*$"),
            _all_match(values, r"^[^\r\n]*$"),
            frozenset(pattern for pattern in (_WHOLE, *_EXACT_DECIMALS) if _all_match(values, pattern)),
            frozenset(
                pattern
                for pattern in (_WHOLE, _MEASUREMENT, _DECIMAL_COMMA, _THOUSANDS)
                if _all_match(numbers, pattern)
            ),
            frozenset(text[:40] for text in numbers[: _MANY + 1].to_pylist()),
        )

    def merge(self, other: "_Traits") -> "_Traits":
        examples = self.examples if len(self.examples) > _MANY else self.examples | other.examples
        is_decoded, is_one_line = self.is_decoded and other.is_decoded, self.is_one_line and other.is_one_line
        return _Traits(is_decoded, is_one_line, self.exact & other.exact, self.loose & other.loose, examples)


def with_number_types(
    table: Table,
    files: list[Location],
    separator: str,
    settings: TableSettings,
    text_columns: Collection[str],
    measurements: bool,
) -> Table:
    """Text becomes a number if it is exact. A column of many numbers does so however they are written."""
    texts, id_column = [field.name for field in table.schema if field.dataType == StringType()], table.id_column
    markers = {name: settings.markers(name) * (name != id_column) for name in texts}
    found = table.batches(texts).map(lambda batch: [_Traits.of(batch[name], markers[name]) for name in texts])
    all_traits = found.reduce(lambda one, other: list(map(_Traits.merge, one, other)))
    if not all(traits.is_one_line for traits in all_traits):
        check_quotes(files)

    kinds: dict[str, DataType] = {}
    for name, traits in zip(texts, all_traits, strict=True):
        if not traits.is_decoded:
            raise InputError(f"Column '{name}' holds bytes that are not UTF-8. Save the file as UTF-8.")
        if not traits.examples or name in (*settings.categorical, *text_columns):
            continue
        is_loose = (measurements or len(traits.examples) > _MANY) and name not in (id_column, *settings.ignore)
        patterns = traits.exact or (traits.loose if is_loose else frozenset())
        # Beside semicolons a comma is decimal, and so a dot before three digits may well separate thousands.
        has_commas = traits.loose == {_DECIMAL_COMMA} and name != id_column
        may_be_thousands = _THOUSANDS in traits.loose and _WHOLE not in traits.loose
        has_semicolons = (has_commas or may_be_thousands) and separator == ";"
        if has_commas if has_semicolons else patterns - {_DECIMAL_COMMA, _THOUSANDS}:
            kinds[name] = LongType() if _WHOLE in patterns else DoubleType()
    parsers = {name: partial(_numbers, (*markers[name], *_NO_NUMBER), arrow_type(kinds[name])) for name in kinds}
    return replace(table.with_types(kinds), parsers=parsers)


def all_whole(values: pa.Array) -> bool:
    return _all_match(values, _WHOLE)


def _numbers(markers: tuple[str, ...], kind: pa.DataType, texts: pa.Array) -> pa.Array:
    return pc.replace_substring(nulled(texts, pa.array(markers)), ",", ".").cast(kind)


def _without(values: pa.Array, texts: tuple[str, ...]) -> pa.Array:
    return values.filter(pc.invert(pc.is_in(values, pa.array(texts, pa.string()))))


def _all_match(values: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(values, pattern).false_count == 0)
