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
_LEAST_SUMMED = 4  # positive numbers above a total that has no known label
Cells = Mapping[str, str | None]  # one row's texts, by column


def is_labelled(row: Cells, columns: Mapping[str, Shapes], n_files: int) -> bool:
    """Whether a row has numbers, and a word such as "Total" that is no ordinary value of its column."""
    labels = {name: text for name, text in row.items() if text and _LABEL.fullmatch(text)}
    is_rare = [(columns[name].counts or Counter())[text] <= n_files for name, text in labels.items()]
    return any(is_rare) and any(text and NumberShape.of(text) for text in row.values())


def may_be_totals(row: Cells, head: Mapping[str, pa.Array], types: Mapping[str, ColumnType]) -> bool:
    """Whether a row with no known label is worth adding up to: its numbers reach the sums of the file's first cells.

    It may have one other cell. A single small whole number could be the sum by chance, and does not count.
    """
    n_cells, numbers = sum(bool(text and not NO_VALUE.fullmatch(text)) for text in row.values()), _numbers(row, types)
    is_telling = np.count_nonzero(list(numbers.values())) > 1 or any(
        each % 1 or each >= 100 for each in numbers.values()
    )
    if n_cells > len(numbers) + 1 or not is_telling:
        return False
    above = {name: np.nan_to_num(as_floats(types[name].parsed(head[name]))) for name in numbers}
    is_large = all(numbers[name] >= 0.99 * own.sum() for name, own in above.items())
    return is_large and any(np.sum(own > 0) >= _LEAST_SUMMED for own in above.values())


def adds_up(
    row: Cells, types: Mapping[str, ColumnType], sums: Mapping[str, float], counts: Mapping[str, int]
) -> list[bool]:
    """For each number in a row, return whether it is the sum of its column, allowing for rounded cells."""

    def agrees(name: str, number: float) -> bool:
        digits = 0 if number.is_integer() else len(np.format_float_positional(number).partition(".")[2])
        step = 10.0**-digits
        rounding = step / 2 + min(step * np.sqrt(counts[name]), 1e-3 * abs(number)) + 1e-9 * abs(number)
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
