"""The small language of `pool`: `price`, `dwell[/shop]`, `device=mobile`, `pages=/shop`, `age>=65`.

It is parsed into functions of Arrow batches, so no user's text is ever run as SQL or as code.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Floats
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.numbers import as_floats, is_number

_COMPARISONS = {">=": "greater_equal", "<=": "less_equal", "!=": "not_equal", "=": "equal", ">": "greater", "<": "less"}
_AFTER_NAME = re.compile(rf"(?:\[(.+?)\])?\s*(?:({'|'.join(_COMPARISONS)})\s*(.*))?", re.DOTALL)
_EXACT = pa.decimal256(76, 38)  # holds any whole or decimal cell


class Term(NamedTuple):
    """Something that each row has a value of, or a null. It is a condition if its values are booleans."""

    label: str
    columns: tuple[str, ...]  # those that it reads
    cells: Callable[[pa.RecordBatch], pa.Array]
    kind: pa.DataType

    @classmethod
    def parse(cls, text: str, schema: pa.Schema) -> Term:
        """Column names may hold any character, so the longest one that the text starts with is taken."""
        text = text.strip()
        for name in sorted(schema.names, key=len, reverse=True):
            if text.startswith(name) and (rest := _AFTER_NAME.fullmatch(text, len(name))):
                key, comparison, value = rest.groups()
                term = cls(name, (name,), lambda batch: batch[name], schema.field(name).type)  # noqa: B023
                term = term._at(key) if key else term
                return term.compared(comparison, value) if comparison else term
        require_columns([re.split(r"\s*[\[<>=!]", text)[0]], schema.names, f"'{text}'")
        raise InputError(f"'{text}' cannot be read. Write a column, column[key], or a comparison such as age>=65.")

    @classmethod
    def all_of(cls, label: str, items: list[Term]) -> Term:
        """A null item makes the row unknown even if another is false, or such rows would only ever count against."""
        if not all(item.is_condition for item in items):
            raise InputError(f"Each item of '{label}' must be a condition, as in \"device=mobile,pages=/shop\".")
        columns = tuple(name for item in items for name in item.columns)
        return cls(label, columns, lambda batch: reduce(pc.and_, (item.cells(batch) for item in items)), pa.bool_())

    @property
    def is_condition(self) -> bool:
        return pa.types.is_boolean(self.kind)

    def checked_number(self) -> Term:
        if not is_number(self.kind) and not self.is_condition:
            raise InputError(
                f"'{self.label}' is {self.kind}, not a number. "
                f"Name a value, as in {self.label}=VALUE, or a map's key, as in {self.label}[KEY]."
            )
        return self

    def numbers(self, batch: pa.RecordBatch) -> Floats:
        """Return its values, with 1 and 0 for a condition and NaN for null."""
        return as_floats(self.cells(batch))

    def compared(self, comparison: str, value: str) -> Term:
        label, function = f"{self.label}{comparison}{value}", _COMPARISONS[comparison]
        is_equality = comparison in ("=", "!=")
        other: object
        try:
            if pa.types.is_list(self.kind) and is_equality:
                convert, other = lambda lists: _holds(lists, value), True
            elif is_number(self.kind) or not is_equality:
                convert, other = self.checked_number()._comparable_to(value)
            else:
                convert, other = lambda cells: cells.cast(pa.string()), value.lower() if self.is_condition else value
        except ValueError, ArithmeticError:
            raise InputError(f"'{label}' compares numbers with text. Give a number.") from None
        return Term(
            label, self.columns, lambda b: pc.call_function(function, [convert(self.cells(b)), other]), pa.bool_()
        )

    def _comparable_to(self, text: str) -> tuple[Callable[[pa.Array], pa.Array], object]:
        """Return a conversion of the cells, and the number as the column would store it."""
        if (pa.types.is_integer(self.kind) or pa.types.is_decimal(self.kind)) and abs(Decimal(text).adjusted()) < 19:
            return lambda cells: cells.cast(_EXACT), pa.scalar(Decimal(text), _EXACT)
        number = float(np.float32(text) if pa.types.is_float32(self.kind) else text)
        return lambda cells: pa.array(as_floats(cells), from_pandas=True), number

    def _at(self, key: str) -> Term:
        if not pa.types.is_map(self.kind):
            raise InputError(f"Column '{self.label}' is no map, so it has no key '{key}'.")
        own_key = pa.scalar(key).cast(self.kind.key_type)
        return Term(
            f"{self.label}[{key}]",
            self.columns,
            lambda b: pc.map_lookup(self.cells(b), own_key, "first"),
            self.kind.item_type,
        )


def _holds(lists: pa.Array, value: str) -> pa.Array:
    """Return which lists have a member, and null for a null list."""
    owners = np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0))
    is_value = np.array(pc.equal(lists.flatten().cast(pa.string()), value).fill_null(False), bool)
    return pa.array(np.bincount(owners[is_value], minlength=len(lists)) > 0, mask=np.array(lists.is_null()))
