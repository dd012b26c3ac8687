"""Users' column names, which may hold anything."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pyspark.sql import Column
from pyspark.sql import functions as F

from krimp_spark.errors import InputError


def quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def require_columns(wanted: Iterable[str], present: Sequence[str], wanted_by: str) -> None:
    for name in wanted:
        if name not in present:
            close = get_close_matches(name, present, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"It has: {', '.join(present[:20])}."
            raise InputError(f"The table has no column '{name}', which {wanted_by} names. {hint}")
