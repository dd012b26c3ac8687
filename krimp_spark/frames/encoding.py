"""Which columns of a DataFrame become items, and its rows as those items."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import types as T

from krimp_spark.engine.columns import arrow_type, require_model_columns
from krimp_spark.engine.krimp_models import TableModel
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.table import Table
from krimp_spark.engine.thread_partitions import ThreadPartitions
from krimp_spark.errors import InputError
from krimp_spark.frames.profiles import FEW_VALUES, ValueCounts, profiles_of
from krimp_spark.impute.batches import Translator
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.vocabulary import Column, Encoder, Vocabulary
from krimp_spark.logs.sessions.building import DERIVED_FROM_PAGES, is_sessions
from krimp_spark.settings.schema import Settings, TableSettings
from krimp_spark.tables.recoding import Recoding

IMPUTED, IMPUTATION = "imputed", "imputation"
NUMERIC = "numeric"
MAX_GLOBS = 10_000
_NUMBERS = T.IntegralType, T.FloatType, T.DoubleType


class Encoding(NamedTuple):
    encoder: Encoder
    profiles: dict[str, ValueCounts]
    left_out: dict[str, str]  # column -> why
    recoding: Recoding = Recoding({}, {}, [])

    def translator(self, settings: Settings) -> Translator:
        modelled = [name for name, _ in self.encoder.vocabulary.columns]
        rules = {name: condition for name, condition in settings.table.applies_when.items() if name in modelled}
        return Translator(self.encoder, self.recoding, rules, settings.seed)


def learn_encoding(table: Table, settings: TableSettings, max_values: int) -> Encoding:
    return not_empty(possibly_empty_encoding(table, settings, max_values))


def not_empty(encoding: Encoding) -> Encoding:
    if not encoding.encoder.vocabulary.size:
        raise InputError(
            "The table has no categorical or set column with a value in it. Numbers are filled by mcmc, and by "
            "impute --method weighted. To treat a column as categorical, list it in the setting table.categorical."
        )
    return encoding


def possibly_empty_encoding(table: Table, settings: TableSettings, max_values: int) -> Encoding:
    candidates, left_out = _by_type(table, settings)
    numbers = {name for name, _ in candidates if isinstance(table.schema[name].dataType, _NUMBERS)}
    profiles = profiles_of(table, _limits(table, candidates, max_values), numbers - set(settings.categorical))

    for name, is_set in candidates:
        profile = profiles[name]
        if is_set or name in settings.categorical:
            continue
        if name in numbers:
            if profile.n_distinct > FEW_VALUES or not all(float(text).is_integer() for text in profile.counts):
                left_out[name] = NUMERIC
        elif profile.n_distinct > max(FEW_VALUES, profile.n_observed / 2):
            left_out[name] = "mostly distinct values"
    counts = {column: profiles[column.name].counts for column in candidates if column.name not in left_out}
    return Encoding(encoder_of(Vocabulary.of(counts), profiles), profiles, left_out)


def encoding_with(model: TableModel, table: Table, settings: TableSettings) -> tuple[Table, Encoding]:
    """Also gives the table with the types that its empty columns could not show."""
    vocabulary, recoding = model.items.vocabulary, model.recoding
    types: dict[str, T.DataType] = {}
    require_model_columns([name for name, _ in vocabulary.columns], table.columns, settings.ignore)
    profiles = profiles_of(table, _limits(table, vocabulary.columns, 1), recoding.bins)
    for position, (name, is_set) in enumerate(vocabulary.columns):
        kind, values = table.schema[name].dataType, model.values_of(position)
        suits = isinstance(kind, T.NumericType) if name in recoding.bins else _can_hold(kind, values)
        if not suits and not is_set and not profiles[name].n_observed:
            types[name] = T.DoubleType() if name in recoding.bins else T.StringType()
        elif not suits or _is_set(kind) != is_set:
            raise InputError(
                f"Column '{name}' is {kind.simpleString()} here, which cannot hold the model's values. "
                "Give it the type that it had in fitting."
            )
    return table.with_types(types), Encoding(encoder_of(vocabulary, profiles), profiles, {}, recoding)


def encoded(table: Table, encoding: Encoding, settings: Settings) -> SparkPartitions[Rows] | ThreadPartitions[Rows]:
    translator = encoding.translator(settings)
    ruling = [name for condition in translator.rules.values() for name in condition]
    names = with_companions(table, encoding.encoder.vocabulary.columns) + ruling
    return table.batches(list(dict.fromkeys(names))).map(translator.rows)


def _by_type(table: Table, settings: TableSettings) -> tuple[list[Column], dict[str, str]]:
    fields = table.schema.fields
    companions = {Column(field.name, True).companion for field in fields if _is_set(field.dataType)}
    candidates, left_out = [], {}
    for name, kind in ((field.name, field.dataType) for field in fields):
        usable = _is_set(kind) or isinstance(kind, (T.StringType, T.BooleanType, *_NUMBERS))
        if name in (table.id_column, IMPUTED) or name in companions:
            continue
        if name in settings.ignore:
            left_out[name] = "ignored"
        elif name in settings.categorical:
            if not usable and not isinstance(kind, T.DateType | T.DecimalType):
                raise InputError(
                    f"Column '{name}' is {kind.simpleString()}, which cannot be categorical. Cast it to text."
                )
            candidates.append(Column(name, _is_set(kind)))
        elif is_sessions(table.columns) and name in DERIVED_FROM_PAGES:
            left_out[name] = "derived from the pages"
        elif usable:
            candidates.append(Column(name, _is_set(kind)))
        else:
            left_out[name] = NUMERIC if isinstance(kind, T.DecimalType) else "neither numbers nor categories"
    return candidates, left_out


def _is_set(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.StringType | T.IntegralType)


def _can_hold(kind: T.DataType, values: pa.Array) -> bool:
    try:
        values.cast(arrow_type(kind.elementType if isinstance(kind, T.ArrayType) else kind))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    return True


def with_companions(table: Table, columns: Iterable[Column]) -> list[str]:
    companions = [column.companion for column in columns if column.is_set and column.companion in table.columns]
    for name in companions:
        if not _is_set(table.schema[name].dataType):
            raise InputError(f"Column '{name}' must list unknown members. Make it an array<string>, or rename it.")
    return [column.name for column in columns] + companions


def encoder_of(vocabulary: Vocabulary, profiles: dict[str, ValueCounts]) -> Encoder:
    unknown = {}
    for each in vocabulary.columns:
        if each.is_set and each.companion in profiles:
            if profiles[each.companion].n_distinct > MAX_GLOBS:
                raise InputError(
                    f"Column '{each.companion}' has more than {MAX_GLOBS:,} distinct entries. "
                    'Describe the unknown members with globs, such as "/shop/*".'
                )
            unknown[each] = profiles[each.companion].counts
    return Encoder(vocabulary, unknown)


def _limits(table: Table, columns: Sequence[Column], max_values: int) -> dict[str, int]:
    modelled = dict.fromkeys((name for name, _ in columns), max_values)
    return dict.fromkeys(with_companions(table, columns), MAX_GLOBS) | modelled
