"""The small language of `pool`: `price`, `dwell[/shop]`, `device=mobile`, `pages=/shop`, `age>=65`.

It is parsed here into Column objects, so that no user's text is ever run as SQL.
"""

import operator
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from krimp_spark.engine.columns import quoted, require_columns
from krimp_spark.errors import InputError

MOST_VALUES = 50
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_AFTER_NAME = re.compile(rf"(?:\[(.+?)\])?\s*(?:({'|'.join(_COMPARISONS)})\s*(.*))?", re.DOTALL)


class Term(NamedTuple):
    label: str
    column: str
    cells: Column
    kind: T.DataType

    @classmethod
    def parse(cls, text: str, frame: DataFrame) -> "Term":
        text = text.strip()
        for name in sorted(frame.columns, key=len, reverse=True):
            if text.startswith(name) and (rest := _AFTER_NAME.fullmatch(text, len(name))):
                key, comparison, value = rest.groups()
                term = cls(name, name, quoted(name), frame.schema[name].dataType)._at(key)
                return term.compared(comparison, value) if comparison else term
        require_columns([re.split(r"\s*[\[<>=!]", text)[0]], frame.columns, f"'{text}'")
        raise InputError(f"'{text}' cannot be read. Write a column, column[key], or a comparison such as age>=65.")

    @property
    def number(self) -> Column:
        if not isinstance(self.kind, T.NumericType | T.BooleanType):
            raise InputError(
                f"'{self.label}' is {self.kind.simpleString()}, not a number. "
                f"Name a value, as in {self.label}=VALUE, or a map's key, as in {self.label}[KEY]."
            )
        return F.nanvl(self.cells.cast("double"), F.lit(None))

    def compared(self, comparison: str, value: str) -> "Term":
        compare, label = _COMPARISONS[comparison], f"{self.label}{comparison}{value}"
        if isinstance(self.kind, T.ArrayType) and comparison in ("=", "!="):
            holds = compare(F.array_contains(F.array_compact(self.cells.cast("array<string>")), value), True)
        elif isinstance(self.kind, T.NumericType) or comparison not in ("=", "!="):
            try:
                holds = compare(*self._beside(value))
            except (ValueError, ArithmeticError):
                raise InputError(f"'{label}' compares numbers with text. Give a number.") from None
        else:
            holds = compare(self.cells.cast("string"), value.lower() if self.kind == T.BooleanType() else value)
        return Term(label, self.column, holds, T.BooleanType())

    def each_value(self, frame: DataFrame) -> list["Term"]:
        """A condition for each value that occurs, in their order. A condition stays as it is."""
        if self.kind == T.BooleanType():
            return [self]
        cells = F.explode(self.cells) if isinstance(self.kind, T.ArrayType) else self.cells
        values = frame.select(cells.alias("value")).dropna().distinct().sort("value").limit(MOST_VALUES + 1)
        texts = [row.value for row in values.select(F.col("value").cast("string")).collect()]
        if not 0 < len(texts) <= MOST_VALUES:
            raise InputError(
                f"'{self.label}' must have 1 to {MOST_VALUES} values to be taken one by one. "
                f"Give a condition, such as {self.label}=VALUE or {self.label}>0."
            )
        return [self.compared("=", text) for text in texts]

    def _beside(self, text: str) -> tuple[Column, Decimal | float]:
        """The cells and a number, in a type in which the number is what the column would store for it."""
        if isinstance(self.kind, T.IntegralType | T.DecimalType) and abs(Decimal(text).adjusted()) < 19:
            return self.cells, Decimal(text)
        return self.number, float(np.float32(text) if self.kind == T.FloatType() else text)

    def _at(self, key: str | None) -> "Term":
        if key is None:
            return self
        if not isinstance(self.kind, T.MapType):
            raise InputError(f"Column '{self.column}' is no map, so it has no key '{key}'.")
        return Term(f"{self.label}[{key}]", self.column, F.try_element_at(self.cells, F.lit(key)), self.kind.valueType)
