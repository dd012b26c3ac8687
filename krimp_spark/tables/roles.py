"""Which columns may be modelled, going by their names, their types and the settings, and why the others are not."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.itemsets.vocabulary import Column
from krimp_spark.settings.schema import TableSettings
from krimp_spark.tables.numbers import is_amount
from krimp_spark.tables.table import Table
from krimp_spark.tables.times import is_time

IMPUTED, IMPUTATION = "imputed", "imputation"  # the columns that filling adds
# These columns of sessions are computed from the requested pages, so a gap distorts them.
DERIVED_FROM_PAGES = (
    "start",
    "end",
    "page_views",
    "entry_page",
    "exit_page",
    "dwell",
    "censored",
    "visitor_id",
    "origin",
)


class Remark(NamedTuple):
    """Something to tell users about some columns."""

    text: str
    is_routine: bool = False  # it says how things were done, and does not bear on what the result is worth
    leaves_nulls: bool = False


class Omission(Enum):
    """Why a column is not modelled."""

    IGNORED = "ignored"
    DERIVED = "derived from the pages"
    OTHER_TYPE = "neither numbers nor categories"
    NUMERIC = "numeric"
    MOSTLY_DISTINCT = "mostly distinct values"
    ID = "an id"
    NO_VALUE = "no observed value to learn from"

    @property
    def remark(self) -> Remark:
        return Remark(f"Not modelled ({self.value})", is_routine=self in (Omission.DERIVED, Omission.OTHER_TYPE))


def is_sessions(columns: Sequence[str]) -> bool:
    """Whether these are the columns of a table that `sessionise` wrote."""
    return {"pages", "pages_unknown", "entry_page"} <= set(columns)


def is_set(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) and (pa.types.is_string(kind.value_type) or pa.types.is_integer(kind.value_type))


def is_plain_scalar(kind: pa.DataType) -> bool:
    return is_amount(kind) or pa.types.is_string(kind) or pa.types.is_boolean(kind)


def columns_with_nulls(table: Table, names: Iterable[str], settings: TableSettings) -> list[str]:
    """Return those of the named columns that have a null, apart from ignored ones and what sessions derive."""
    exempt = {table.id_column, *settings.ignore, *(DERIVED_FROM_PAGES if is_sessions(table.columns) else ())}
    names = [name for name in names if name not in exempt]

    def with_nulls(batch: pa.RecordBatch) -> set[str]:
        return {name for name in names if batch[name].is_null(nan_is_null=True).true_count}

    found = table.batches(names).map(with_nulls).reduce(set.union) if names else set()
    return [name for name in names if name in found]


def item_candidates(table: Table, settings: TableSettings) -> tuple[list[Column], dict[str, Omission]]:
    """Return the columns whose type allows them to be categories or sets, and why the others are left out."""
    companions = {Column(field.name, True).companion for field in table.schema if is_set(field.type)}
    candidates, left_out = [], {}
    for name, kind in zip(table.columns, table.schema.types, strict=True):
        if name in (table.id_column, IMPUTED) or name in companions:
            continue
        if name in settings.ignore:
            left_out[name] = Omission.IGNORED
        elif name in settings.categorical:
            if not (is_set(kind) or is_plain_scalar(kind)):
                raise InputError(f"Column '{name}' is {kind}, which cannot be categorical. Cast it to text.")
            candidates.append(Column(name, is_set(kind)))
        elif is_sessions(table.columns) and name in DERIVED_FROM_PAGES:
            left_out[name] = Omission.DERIVED
        elif pa.types.is_decimal(kind) or is_time(kind):
            left_out[name] = Omission.NUMERIC
        elif is_set(kind) or is_plain_scalar(kind):
            candidates.append(Column(name, is_set(kind)))
        else:
            left_out[name] = Omission.OTHER_TYPE
    return candidates, left_out
