"""Users' column names, which may hold anything."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from inspect import signature
from typing import Any

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType

from krimp_spark.errors import InputError


def quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def require_columns(wanted: Iterable[str], present: Sequence[str], wanted_by: str) -> None:
    for name in wanted:
        if name not in present:
            close = get_close_matches(name, present, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"It has: {', '.join(present[:20])}."
            raise InputError(f"The table has no column '{name}', which {wanted_by} names. {hint}")


def refuse_columns(added: Collection[str], present: Iterable[str]) -> None:
    """The `added` names are in lower case, since Spark tells no names apart by case."""
    for name in present:
        if name.lower() in added:
            raise InputError(
                f"The table already has a column '{name}'. Give the table as it was before imputing, "
                "or rename that column."
            )


def require_model_columns(used: Collection[str], present: Sequence[str], ignored: Collection[str]) -> None:
    require_columns(used, present, "the model")
    for name in used:
        if name in ignored:
            raise InputError(f"The model uses column '{name}', which table.ignore names. Fit a model without it.")


def arrow_type(kind: DataType) -> pa.DataType:
    """Spark 4 asks for a time zone, and 3.5 takes none."""
    zone: dict[str, Any] = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}
    return to_arrow_type(kind, **zone)
