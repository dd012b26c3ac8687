"""Multiple imputation of a table's numeric columns and maps."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T

from krimp_spark.engine.columns import refuse_columns, require_columns, require_model_columns
from krimp_spark.engine.table import Source, Table
from krimp_spark.engine.writing import Derived
from krimp_spark.errors import InputError
from krimp_spark.frames.encoding import IMPUTATION, IMPUTED
from krimp_spark.kernels.arrays import Flags, Floats
from krimp_spark.logs.sessions.building import DERIVED_FROM_PAGES, is_sessions
from krimp_spark.mcmc.filling import Filling, in_pieces
from krimp_spark.mcmc.model import SAMPLE_ROWS, NormalModel, fit
from krimp_spark.mcmc.roles import check_numbers
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.numbers import Field, by_column, filler, hole_names, read_numbers, with_fractions
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.rules import Condition, may_apply


class MultipleImputation(NamedTuple):
    table: Table
    source: Source
    tables: dict[str, Derived]  # data, mean and median
    model: NormalModel
    profile: Profile
    filled: dict[str, int]  # by column or map key
    notes: dict[str, list[str]]  # what was done, and to which columns


def mcmc(table: Table, settings: Settings, model: NormalModel | None = None) -> MultipleImputation:
    """Fit a model unless one is given. The rows are filled when a table is evaluated, alike every time."""
    _check_own_columns(table)
    notes: dict[str, list[str]] = {}
    if model:
        _check_suits(model, table, settings)
        names = model.layout.columns
    else:
        names, notes = candidates(table, settings)
    batches = table.batches(names)
    with stage("profile", "Surveying the numbers"):
        profile = Profile.gather(batches, settings.seed, SAMPLE_ROWS)
    if model:
        for name in {field.column for field in model.layout.fields}:
            check_numbers(profile, name)
    else:
        model, roles = fit(batches, profile, settings)
        notes = roles.notes | notes

    fields, rules = model.layout.fields, settings.table.applies_when
    # A text file cannot show the type of an empty column.
    untyped = [name for name, _ in fields if not isinstance(table.schema[name].dataType, T.NumericType | T.MapType)]
    table = table.with_types(dict.fromkeys(untyped, T.DoubleType()))
    if rules or any(field.key is not None for field in fields):
        ruling = [name for condition in rules.values() for name in condition]
        source = table.batches(list(dict.fromkeys(model.layout.columns + ruling)))
        holes = source.map(lambda batch: _holes(batch, fields, rules).sum(axis=0)).reduce(np.add).tolist()
    else:
        holes = [profile.n_rows - profile.extents[field.column].n_observed for field in fields]
    filled = {field: count for field, count in zip(fields, holes, strict=True) if count}

    tables = _tables(table.schema, model, settings, {field.column for field in filled})
    counts = {str(field): count for field, count in filled.items()}
    return MultipleImputation(table, table.batches(table.columns), tables, model, profile, counts, notes)


def candidates(table: Table, settings: Settings) -> tuple[list[str], dict[str, list[str]]]:
    """The columns that may be numbers or predictors, and why the others may not."""
    named = settings.mcmc.columns
    require_columns(named, table.columns, "--columns")
    require_columns(settings.mcmc.bounds, table.columns, "mcmc.bounds")
    names: list[str] = []
    notes: dict[str, list[str]] = {}
    for name, kind in ((field.name, field.dataType) for field in table.schema):
        is_scalar = isinstance(kind, T.NumericType | T.StringType | T.BooleanType)
        if name in (table.id_column, IMPUTED):
            why = "it tells rows apart"
        elif name in settings.table.ignore:
            why = "ignored"
        elif is_sessions(table.columns) and name in DERIVED_FROM_PAGES and name not in ("dwell", *named):
            why = "derived from the pages"
        elif is_scalar or _is_number_map(kind) or (isinstance(kind, T.DateType) and name in settings.table.categorical):
            names.append(name)
            continue
        else:
            why = "neither numbers nor categories"
        if name in named:
            raise InputError(f"--columns names '{name}', which cannot be modelled ({why}).")
        if name not in (table.id_column, IMPUTED):
            notes.setdefault(f"Not modelled ({why})", []).append(name)
    return names, notes


def imputed_earlier(table: Table) -> list[str]:
    """The columns that another run has filled, once."""
    if IMPUTED not in table.columns:
        return []
    names = (
        table.open_frame().select(F.explode(IMPUTED).alias("name")).where(F.col("name").isin(table.columns)).distinct()
    )
    return sorted(row.name for row in names.collect())


def _is_number_map(kind: T.DataType) -> bool:
    return isinstance(kind, T.MapType) and kind.keyType == T.StringType() and isinstance(kind.valueType, T.NumericType)


def _check_own_columns(table: Table) -> None:
    """The list of holes that `impute` left is added to."""
    kinds = ((field.name, field.dataType.simpleString()) for field in table.schema)
    refuse_columns((IMPUTED, IMPUTATION), (name for name, kind in kinds if (name, kind) != (IMPUTED, "array<string>")))


def _check_suits(model: NormalModel, table: Table, settings: Settings) -> None:
    n_draws = len(model.posterior.draws)
    require_model_columns(model.layout.columns, table.columns, settings.table.ignore)
    if settings.mcmc.imputations > n_draws:
        raise InputError(f"The model holds {n_draws} draws. Ask for no more --imputations, or fit it again with more.")
    for name, is_map in {field.column: field.key is not None for field in model.layout.fields}.items():
        kind = table.schema[name].dataType
        if _is_number_map(kind) != is_map:
            raise InputError(f"Column '{name}' is {kind.simpleString()} here. Give it the type that it had in fitting.")


def _holes(batch: pa.RecordBatch, fields: list[Field], rules: dict[str, Condition]) -> Flags:
    holes = np.isnan(read_numbers(batch, fields))
    for name, place, _ in by_column(fields):
        holes[:, place] &= may_apply(batch, rules.get(name, {}), if_unknown=False)[:, None]
    return holes


def _tables(
    schema: T.StructType, model: NormalModel, settings: Settings, with_holes: Collection[str]
) -> dict[str, Derived]:
    fields, seed, imputations = model.layout.fields, settings.seed, range(settings.mcmc.imputations)
    rules = settings.table.applies_when

    def versions(
        batch: pa.RecordBatch, of: Callable[[Filling], Iterable[Floats]]
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        for piece in in_pieces(batch, len(fields)):
            filling, holes = Filling(model, piece, seed), _holes(piece, fields, rules)
            names = hole_names(fields, holes, piece[IMPUTED] if IMPUTED in piece.schema.names else None)
            kept = [at for at, name in enumerate(piece.schema.names[:-1]) if name != IMPUTED]
            filled = filler(piece.select(kept).append_column(IMPUTED, names), fields, holes)
            yield from enumerate(map(filled, of(filling)), 1)

    def data(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        for number, version in versions(batch, lambda filling: map(filling.draw, imputations)):
            yield version.append_column(IMPUTATION, pa.array(np.full(len(version), number, np.int32)))

    def mean(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        return (version for _, version in versions(with_fractions(batch, widened), lambda filling: [filling.mean()]))

    def median(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        return (version for _, version in versions(batch, lambda filling: [filling.quantile(0.5)]))

    same = [*(field for field in schema if field.name != IMPUTED), T.StructField(IMPUTED, T.ArrayType(T.StringType()))]
    fractional = [_fractional(field) if field.name in with_holes else field for field in same]
    widened = [field.name for field in fractional if field not in same]
    return {
        "data": Derived(T.StructType([*same, T.StructField(IMPUTATION, T.IntegerType())]), data),
        "mean": Derived(T.StructType(fractional), mean),
        "median": Derived(T.StructType(same), median),
    }


def _fractional(field: T.StructField) -> T.StructField:
    """The mean of whole numbers is seldom whole."""
    kind = field.dataType
    if isinstance(kind, T.MapType) and isinstance(kind.valueType, T.IntegralType):
        return T.StructField(field.name, T.MapType(T.StringType(), T.DoubleType()))
    return T.StructField(field.name, T.DoubleType()) if isinstance(kind, T.IntegralType) else field
