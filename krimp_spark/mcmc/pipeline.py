"""`mcmc`: profile a table, fit a model of its numbers or take a stored one, and draw the holes on the partitions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError, check_row_count
from krimp_spark.kernels.arrays import Flags, Floats, Words
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.mcmc.combined import CombinedFilling, normal_filling
from krimp_spark.mcmc.filling import Filling, in_pieces
from krimp_spark.mcmc.model import SAMPLE_ROWS, NumberModel, fit
from krimp_spark.mcmc.roles import Remarks, candidate_columns, check_numbers
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.writing import Output
from krimp_spark.tables.columns import refuse_columns, require_model_columns
from krimp_spark.tables.numbers import (
    Field,
    by_column,
    filler,
    hole_names,
    is_amount,
    is_number_map,
    read_holes,
    with_fractions,
)
from krimp_spark.tables.page_names import PAGE_NAMING, todays_names
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.roles import IMPUTATION, IMPUTED, Remark, columns_with_nulls, is_sessions
from krimp_spark.tables.rules import may_apply
from krimp_spark.tables.table import KEY, Table

_NAMES = pa.list_(pa.string())


class Piece(NamedTuple):
    """A few thousand rows that are ready to be filled."""

    rows: pa.RecordBatch  # with their column `imputed` as it will be written
    holes: Flags  # [row, field]
    filling: Filling | CombinedFilling
    keys: Words
    model: NumberModel

    def completer(self, widened: Sequence[str] | None = None) -> Callable[[Floats], pa.RecordBatch]:
        """Return a function from fills to the rows with them, and with the relations imposed.

        If the fills are means, `widened` names the whole-number columns that become doubles.
        """
        rows = with_fractions(self.rows, widened or ())
        fill = filler(rows, self.model.layout.fields, self.holes)
        return lambda numbers: self.model.relations.imposed(rows, fill(numbers), self.keys, is_mean=widened is not None)


class MultipleImputation(NamedTuple):
    """A table and its model. The rows are filled whenever an output is read, alike every time."""

    table: Table
    model: NumberModel
    profile: Profile
    n_holes: dict[Field, int]  # of the fields that have any
    remarks: Remarks
    settings: Settings

    def pieces(self) -> Partitions[Piece]:
        return self.table.batches_to_fill().flat_map(partial(_pieces, self.model, self.settings))

    def outputs(self) -> dict[str, Output]:
        """Return the tables that can be made of the pieces: `data`, `mean` and `median`."""
        n_imputations, stored = self.settings.mcmc.imputations, self.table.schema
        same = [*(field for field in stored if field.name != IMPUTED), pa.field(IMPUTED, _NAMES)]
        with_holes = {field.column for field in self.n_holes}
        fractional = [_fractional(field) if field.name in with_holes else field for field in same]
        widened = [field.name for field in fractional if field not in same]

        def data(piece: Piece) -> Iterator[pa.RecordBatch]:
            fill = piece.completer()
            for number in range(n_imputations):
                numbers = pa.array(np.full(len(piece.rows), number + 1, np.int32))
                yield fill(piece.filling.draw(number)).append_column(IMPUTATION, numbers)

        def mean(piece: Piece) -> Iterable[pa.RecordBatch]:
            return [piece.completer(widened)(piece.filling.mean())]

        def median(piece: Piece) -> Iterable[pa.RecordBatch]:
            return [piece.completer()(piece.filling.quantile(0.5))]

        return {
            "data": Output(pa.schema([*same, pa.field(IMPUTATION, pa.int32())], stored.metadata), data),
            "mean": Output(pa.schema(fractional, stored.metadata), mean),
            "median": Output(pa.schema(same, stored.metadata), median),
        }


def mcmc(table: Table, settings: Settings, model: NumberModel | None = None) -> MultipleImputation:
    """Work out how to fill a table's numbers, by a model that is fitted on it unless one is given."""
    # The list of filled columns that `impute` left is no obstacle: it is added to.
    refuse_columns(
        (IMPUTED, IMPUTATION), (each.name for each in table.schema if (each.name, each.type) != (IMPUTED, _NAMES))
    )
    if model:
        model = _with_todays_pages(model, table)
        _check_suits(model, table, settings)
    names, remarks = (model.columns, {}) if model else candidate_columns(table, settings)
    with stage("profile", "Profiling the numbers"):
        profile = Profile.gather(table.batches(names), settings.seed, SAMPLE_ROWS)
    check_row_count(profile.n_rows, table.n_rows, "rows were read")
    if model:
        for name in {field.column for field in model.layout.fields}:
            check_numbers(profile, name)
    else:
        model, roles = fit(table.batches(names), profile, settings)
        remarks = roles.remarks | remarks
    told = {field.column for field in model.layout.fields} | {
        name for why in remarks if why.leaves_nulls for name in remarks[why]
    }
    others = [
        name
        for name in table.columns
        if name not in told and not (name in profile.extents and profile.is_complete(name))
    ]
    if left := columns_with_nulls(table, others, settings.table):
        remarks[Remark("Left null, because the model does not fill them", leaves_nulls=True)] = left
    # A text file cannot show the type of an empty column.
    untyped = [name for name, key in model.layout.fields if key is None and not is_amount(table.type_of(name))]
    table = table.with_types(dict.fromkeys(untyped, pa.float64()))
    return MultipleImputation(table, model, profile, _count_holes(table, model, profile, settings), remarks, settings)


def imputed_earlier(table: Table) -> list[str]:
    """Return the columns that another run has filled, once."""
    if IMPUTED not in table.columns:
        return []
    names = table.batches([IMPUTED]).map(lambda batch: set(batch[0].flatten().unique().to_pylist())).reduce(set.union)
    return sorted(names & set(table.columns))


def _with_todays_pages(model: NumberModel, table: Table) -> NumberModel:
    """A model of release 0.1.0 knows some pages by other names than sessions have now."""
    fields = model.layout.fields
    known = [key for column, key in fields if column == "dwell" and key is not None]
    if model.page_naming == PAGE_NAMING or not known or not is_sessions(table.columns):
        return model
    names = dict(zip(known, todays_names(known, table), strict=True))
    fields = [Field(column, names[key] if column == "dwell" and key else key) for column, key in fields]
    return model._replace(layout=model.layout._replace(fields=fields))


def _check_suits(model: NumberModel, table: Table, settings: Settings) -> None:
    n_draws = len(model.posterior.draws)
    require_model_columns(model.columns, table.columns, settings.table.ignore)
    if settings.mcmc.imputations > n_draws:
        raise InputError(f"The model holds {n_draws} draws. Ask for no more --imputations, or fit it again with more.")
    for name, key in model.layout.fields:
        if is_number_map(kind := table.type_of(name)) != (key is not None):
            raise InputError(f"Column '{name}' is {kind} here. Give it the type that it had in fitting.")


def _count_holes(table: Table, model: NumberModel, profile: Profile, settings: Settings) -> dict[Field, int]:
    """The profile has the counts, unless maps or `applies_when` rules call for another pass."""
    fields, rules = model.layout.fields, settings.table.applies_when
    if rules or any(field.key is not None for field in fields):
        batches = table.batches(model.layout.columns + [name for condition in rules.values() for name in condition])
        holes = batches.map(partial(_holes, fields, settings))
        counts = holes.map(lambda own: np.array(own.sum(axis=0))).reduce(np.add).tolist()
    else:
        counts = [profile.n_rows - profile.extents[field.column].n_observed for field in fields]
    return {field: count for field, count in zip(fields, counts, strict=True) if count}


def _holes(fields: list[Field], settings: Settings, batch: pa.RecordBatch) -> Flags:
    """Return the nulls that are to be filled: not the cells to which their column does not apply."""
    holes, rules = read_holes(batch, fields, settings.mcmc.fill_absent_keys), settings.table.applies_when
    for name, place, _ in by_column(fields):
        if name in rules:
            holes[:, place] &= may_apply(batch, rules[name], if_unknown=False)[:, None]
    return holes


def filling_of(model: NumberModel, rows: pa.RecordBatch, settings: Settings) -> tuple[Flags, Filling | CombinedFilling]:
    """Return which cells of some rows are to be filled, and what the model says of them."""
    holes = _holes(model.layout.fields, settings, rows)
    if model.mixture:
        return holes, CombinedFilling(model, model.mixture, rows, holes, settings)
    return holes, normal_filling(model, rows, holes, settings)


def _pieces(model: NumberModel, settings: Settings, batch: pa.RecordBatch) -> Iterator[Piece]:
    fields = model.layout.fields
    for rows in in_pieces(batch, len(fields)):
        holes, filling = filling_of(model, rows, settings)
        names = hole_names(fields, holes, rows[IMPUTED] if IMPUTED in rows.schema.names else None)
        kept = rows.select([name for name in rows.schema.names if name not in (IMPUTED, KEY)])
        yield Piece(kept.append_column(IMPUTED, names), holes, filling, row_keys(rows, settings.seed), model)


def _fractional(field: pa.Field) -> pa.Field:
    """The mean of whole numbers is seldom whole."""
    if pa.types.is_map(field.type) and pa.types.is_integer(field.type.item_type):
        return pa.field(field.name, pa.map_(pa.string(), pa.float64()))
    return pa.field(field.name, pa.float64()) if pa.types.is_integer(field.type) else field
