"""The row of totals that spreadsheets put below a table."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from krimp_spark.tables.numbers import as_floats
from krimp_spark.tables.text.numbers import NO_VALUE, NumberFormat, NumberShape
from krimp_spark.tables.text.shapes import Shapes
from krimp_spark.tables.text.types import ColumnType

_LABEL = re.compile(
    r"((grand |sub ?)?totals?( general| général)?|sum|average|mean|totale|totaal|totalt|summe|summa|suma|somme|gesamt"
    r"|gesamtergebnis|razem|celkem|итого|всего|合计|总计|合計|합계):?",
    re.IGNORECASE,
)
_LEAST_ROWS = 5  # above an unlabelled total; the third of 1, 2, 3 is none
Cells = Mapping[str, str | None]  # one row's texts, by column


def is_labelled(row: Cells, columns: Mapping[str, Shapes], n_files: int) -> bool:
    """Whether a row has numbers, and a word such as "Total" that is no ordinary value of its column."""
    labels = {name: text for name, text in row.items() if text and _LABEL.fullmatch(text)}
    is_rare = [(columns[name].counts or Counter())[text] <= n_files for name, text in labels.items()]
    return any(is_rare) and any(text and NumberShape.of(text) for text in row.values())


def may_be_unlabelled(row: Cells, head: Mapping[str, pa.Array], types: Mapping[str, ColumnType]) -> bool:
    """Whether a row has nothing but numbers, each at least the sum of its column's first cells. Few data rows do."""
    n_cells = sum(bool(text and not NO_VALUE.fullmatch(text)) for text in row.values())
    numbers = _numbers(row, types)
    if len(numbers) < n_cells or min(map(len, head.values())) < _LEAST_ROWS:
        return False
    sums = {name: np.nansum(as_floats(types[name].parsed(head[name]))) for name in numbers}
    is_large = all(numbers[name] >= 0.99 * sums[name] for name in numbers)
    return is_large and any(total > 0 for total in sums.values())


def adds_up(
    row: Cells, types: Mapping[str, ColumnType], sums: Mapping[str, float], counts: Mapping[str, int]
) -> list[bool]:
    """For each number in a row, return whether it is the sum of its column, allowing for rounded cells."""

    def agrees(name: str, number: float) -> bool:
        digits = 0 if number.is_integer() else len(np.format_float_positional(number).partition(".")[2])
        rounding = 0.5 * 10.0**-digits * (1 + np.sqrt(counts[name]) * (digits > 0)) + 1e-9 * abs(number)
        return abs(sums[name] - number) <= rounding

    return [agrees(name, number) for name, number in _numbers(row, types).items()]


def _numbers(row: Cells, types: Mapping[str, ColumnType]) -> dict[str, float]:
    """Return the row's cells that can be read as numbers in the way of their columns."""
    numbers = {}
    for name, own in types.items():
        shape = NumberShape.of(row[name] or "")
        if shape and isinstance(own.format, NumberFormat) and own.format.mark in shape.marks:
            numbers[name] = (
                own.format._replace(type=pa.float64(), is_plain=False).parsed(pa.array([row[name]]))[0].as_py()
            )
    return numbers
