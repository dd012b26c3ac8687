"""Checking that a table has the columns that are asked for, and replacing columns of a batch."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

import pyarrow as pa

from krimp_spark.errors import InputError


def require_columns(wanted: Iterable[str], present: Sequence[str], wanted_by: str) -> None:
    for name in wanted:
        if name not in present:
            close = get_close_matches(name, present, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"It has: {', '.join(present[:20])}."
            raise InputError(f"The table has no column '{name}', which {wanted_by} names. {hint}")


def refuse_columns(added: Collection[str], present: Iterable[str]) -> None:
    """Refuse a table that has one of the `added` names. They are in lower case, since Spark ignores case."""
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


def with_columns(batch: pa.RecordBatch, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    for name, cells in columns.items():
        batch = batch.set_column(batch.schema.get_field_index(name), name, cells)
    return batch
