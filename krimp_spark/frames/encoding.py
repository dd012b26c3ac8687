"""Which columns of a DataFrame become items, and its rows as those items."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from krimp_spark.engine.columns import quoted, require_columns
from krimp_spark.engine.spark_partitions import Batches, SparkPartitions
from krimp_spark.engine.table import Table
from krimp_spark.errors import InputError
from krimp_spark.frames.sessions import DERIVED_FROM_PAGES, is_sessions
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.vocabulary import Column, Encoder, Vocabulary, value_counts
from krimp_spark.progress import stage
from krimp_spark.randomness import row_keys
from krimp_spark.settings import TableSettings

IMPUTED = "imputed"
FEW_VALUES = 50
MAX_GLOBS = 10_000
_NUMBERS = T.IntegralType, T.FloatType, T.DoubleType


class Profile(NamedTuple):
    """One column's most frequent values, and how many there are in all."""

    counts: dict[str, int]
    n_distinct: int
    n_observed: int


class Encoding(NamedTuple):
    encoder: Encoder
    profiles: dict[str, Profile]
    left_out: dict[str, str]  # column -> why


def learn_encoding(table: Table, settings: TableSettings, max_values: int) -> Encoding:
    encoding = possibly_empty_encoding(table, settings, max_values)
    if not encoding.encoder.vocabulary.size:
        raise InputError(
            "The table has no categorical or set column with a value in it. Numbers are filled by mcmc. "
            "To treat a column as categorical, list it in the setting table.categorical."
        )
    return encoding


def possibly_empty_encoding(table: Table, settings: TableSettings, max_values: int) -> Encoding:
    frame = table.frame
    require_columns(settings.categorical, frame.columns, "table.categorical")
    require_columns(settings.ignore, frame.columns, "table.ignore")
    candidates, left_out = _by_type(table, settings)
    numbers = {name for name, _ in candidates if isinstance(frame.schema[name].dataType, _NUMBERS)}
    profiles = _profiles(frame, candidates, max_values, only_if_few=numbers - set(settings.categorical))

    for name, is_set in candidates:
        profile = profiles[name]
        if is_set or name in settings.categorical:
            continue
        if name in numbers:
            if profile.n_distinct > FEW_VALUES or not all(float(text).is_integer() for text in profile.counts):
                left_out[name] = "numeric"
        elif profile.n_distinct > max(FEW_VALUES, profile.n_observed / 2):
            left_out[name] = "mostly distinct values"
    counts = {column: profiles[column.name].counts for column in candidates if column.name not in left_out}
    return Encoding(_encoder(Vocabulary.of(counts), profiles), profiles, left_out)


def encoding_with(vocabulary: Vocabulary, frame: DataFrame, settings: TableSettings) -> Encoding:
    require_columns(settings.ignore, frame.columns, "table.ignore")
    require_columns((name for name, _ in vocabulary.columns), frame.columns, "the model")
    for position, (name, is_set) in enumerate(vocabulary.columns):
        if name in settings.ignore:
            raise InputError(f"The model uses column '{name}', which table.ignore names. Fit a model without it.")
        kind = frame.schema[name].dataType
        if _is_set(kind) != is_set or not _can_hold(kind, vocabulary.values_of(position)):
            raise InputError(
                f"Column '{name}' is {kind.simpleString()} here, which cannot hold the model's values. "
                "Give it the type that it had in fitting."
            )
    profiles = _profiles(frame, vocabulary.columns, max_values=1, only_if_few=set())
    return Encoding(_encoder(vocabulary, profiles), profiles, {})


def encode_batch(batch: pa.RecordBatch, encoder: Encoder, seed: int) -> Rows:
    return encoder.encode(batch, row_keys(batch, seed))


def encoded(table: Table, encoding: Encoding, seed: int) -> SparkPartitions[Rows]:
    encoder = encoding.encoder
    names = with_companions(table.frame, encoder.vocabulary.columns)
    return table.batches(names).to_spark().map(lambda batch: encode_batch(batch, encoder, seed))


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
            left_out[name] = "not categorical"
    return candidates, left_out


def _is_set(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.StringType | T.IntegralType)


def _can_hold(kind: T.DataType, values: pa.Array) -> bool:
    try:
        values.cast(to_arrow_type(kind.elementType if isinstance(kind, T.ArrayType) else kind))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    return True


def with_companions(frame: DataFrame, columns: Iterable[Column]) -> list[str]:
    companions = [column.companion for column in columns if column.is_set and column.companion in frame.columns]
    for name in companions:
        if not _is_set(frame.schema[name].dataType):
            raise InputError(f"Column '{name}' must list unknown members. Make it an array<string>, or rename it.")
    return [column.name for column in columns] + companions


def _encoder(vocabulary: Vocabulary, profiles: dict[str, Profile]) -> Encoder:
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


def _profiles(
    frame: DataFrame, columns: Sequence[Column], max_values: int, only_if_few: set[str]
) -> dict[str, Profile]:
    """Count every column's values in one pass. Only the most frequent reach the driver."""
    names = with_companions(frame, columns)
    profiles = {name: Profile({}, 0, 0) for name in names}
    if not names:
        return profiles

    def count(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for position, name in enumerate(names):
                values, counts = value_counts(batch[name])
                counted = pa.record_batch([np.full(len(values), position), values, counts], ["at", "value", "n"])
                yield counted[: FEW_VALUES + 1] if name in only_if_few else counted

    batches = SparkPartitions.of(frame.select(*map(quoted, names)))
    counts = (
        batches.stream(count)
        .to_frame("at long, value string, n long")
        .groupBy("at", "value")
        .agg(F.sum("n").alias("n"))
    )
    whole = Window.partitionBy("at")
    ranked = counts.select(
        "*",
        F.count("*").over(whole).alias("n_distinct"),
        F.sum("n").over(whole).alias("n_observed"),
        F.row_number().over(whole.orderBy(F.desc("n"), "value")).alias("rank"),
    )
    limit = F.when(F.col("at") < len(columns), max_values).otherwise(MAX_GLOBS)
    with stage("profile", "Counting values"):
        for position, value, n, n_distinct, n_observed, _ in ranked.where(F.col("rank") <= limit).collect():
            name = names[position]
            profiles[name] = Profile(profiles[name].counts, n_distinct, n_observed)
            profiles[name].counts[value] = n
    return profiles
