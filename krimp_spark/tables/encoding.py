"""How a table's columns become items. The encoding is learned from the table, or taken from a stored model."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.vocabulary import Column, Encoder, Vocabulary
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.partitions.interface import Partitions
from krimp_spark.settings.schema import Settings, TableSettings
from krimp_spark.tables.columns import require_model_columns
from krimp_spark.tables.numbers import is_number, measures
from krimp_spark.tables.recoding import Recoding
from krimp_spark.tables.roles import Omission, is_set, item_candidates
from krimp_spark.tables.rules import Condition
from krimp_spark.tables.table import Table
from krimp_spark.tables.times import USUAL_TYPES
from krimp_spark.tables.value_counts import FEW_VALUES, ValueCounts, count_values

MAX_GLOBS = 10_000


class Encoding(NamedTuple):
    encoder: Encoder
    value_counts: dict[str, ValueCounts]
    left_out: dict[str, Omission]
    recoding: Recoding = Recoding({}, {}, [], {})

    @property
    def vocabulary(self) -> Vocabulary:
        return self.encoder.vocabulary

    @property
    def table_columns(self) -> list[tuple[int, Column]]:
        return self.recoding.table_columns(self.vocabulary)

    @property
    def least_support(self) -> int:
        """The lowest support at which no value beyond the vocabulary can be frequent."""
        columns = (self.value_counts[name] for name, _ in self.vocabulary.columns)
        return 1 + max((min(own.counts.values()) for own in columns if own.n_distinct > len(own.counts)), default=0)

    def rules(self, settings: TableSettings) -> dict[str, Condition]:
        """Return the `applies_when` conditions of the modelled columns."""
        modelled = [name for name, _ in self.vocabulary.columns]
        return {name: condition for name, condition in settings.applies_when.items() if name in modelled}

    def inputs(self, table: Table, settings: TableSettings) -> list[str]:
        """Return the names of all columns that are needed to encode a row."""
        ruling = [name for condition in self.rules(settings).values() for name in condition]
        return with_companions(table, [column for _, column in self.table_columns]) + ruling

    def rows(self, table: Table, settings: Settings) -> Partitions[Rows]:
        """Lazily read a table's rows as items and holes."""
        rules, names = self.rules(settings.table), self.inputs(table, settings.table)
        return table.batches(names).map(partial(_as_rows, self.encoder, self.recoding, rules, settings.seed))

    def not_empty(self) -> Encoding:
        if not self.vocabulary.size:
            raise InputError(
                "The table has no categorical or set column with a value in it. Numbers are filled by mcmc, and by "
                "impute --method weighted. To treat a column as categorical, list it in the setting table.categorical."
            )
        return self


def _as_rows(
    encoder: Encoder, recoding: Recoding, rules: dict[str, Condition], seed: int, batch: pa.RecordBatch
) -> Rows:
    return encoder.encode(recoding.coded(batch, rules), row_keys(batch, seed))


def learn_encoding(table: Table, settings: TableSettings, max_values: int) -> Encoding:
    """Encode the categorical and set columns, each by at most its `max_values` most frequent values."""
    candidates, left_out = item_candidates(table, settings)
    numbers = {name for name, _ in candidates if is_number(table.type_of(name))} - set(settings.categorical)
    counted = count_values(table, _limits(table, candidates, max_values), numbers)
    for name in (each.name for each in candidates if not each.is_set):
        if pa.types.is_string(table.type_of(name)):
            counted[name] = counted[name].with_spellings_merged()
        counts, n_distinct, n_observed = counted[name]
        if name in settings.categorical:
            continue
        if name in numbers:
            if n_distinct > FEW_VALUES or not all(float(text).is_integer() for text in counts):
                left_out[name] = Omission.NUMERIC
        elif n_distinct > max(FEW_VALUES, n_observed / 2):
            left_out[name] = Omission.MOSTLY_DISTINCT
    modelled = {column: counted[column.name].counts for column in candidates if column.name not in left_out}
    return Encoding(encoder_of(Vocabulary.of(modelled), counted), counted, left_out)


def stored_encoding(
    vocabulary: Vocabulary, recoding: Recoding, table: Table, settings: TableSettings
) -> tuple[Table, Encoding]:
    """Apply a model's encoding to a table. Also return the table with the types that its empty columns lacked."""
    types, own = {}, dict(recoding.table_columns(vocabulary))
    require_model_columns([name for name, _ in own.values()], table.columns, settings.ignore)
    counted = count_values(table, _limits(table, list(own.values()), 1), recoding.bins)
    for position, column in own.items():
        name, kind = column.name, table.type_of(column.name)
        bins = recoding.bins.get(name)
        suits = measures(kind, bins.kind) if bins else _can_hold(kind, recoding.values_of(vocabulary, position))
        if not suits and not column.is_set and not counted[name].n_observed:
            types[name] = USUAL_TYPES[bins.kind] if bins else pa.string()
        elif not suits or is_set(kind) != column.is_set:
            raise InputError(
                f"Column '{name}' is {kind} here, which cannot hold the model's values. "
                "Give it the type that it had in fitting."
            )
    return table.with_types(types), Encoding(encoder_of(vocabulary, counted), counted, {}, recoding)


def with_companions(table: Table, columns: Iterable[Column]) -> list[str]:
    """Return the columns' names, and those of the `X_unknown` columns that the table has for its sets."""
    companions = [column.companion for column in columns if column.is_set and column.companion in table.columns]
    for name in companions:
        if not is_set(table.type_of(name)):
            raise InputError(f"Column '{name}' must list unknown members. Make it an array<string>, or rename it.")
    return [column.name for column in columns] + companions


def encoder_of(vocabulary: Vocabulary, counted: dict[str, ValueCounts]) -> Encoder:
    unknown = {}
    for each in vocabulary.columns:
        if each.is_set and each.companion in counted:
            if counted[each.companion].n_distinct > MAX_GLOBS:
                raise InputError(
                    f"Column '{each.companion}' has more than {MAX_GLOBS:,} distinct entries. "
                    'Describe the unknown members with globs, such as "/shop/*".'
                )
            unknown[each] = counted[each.companion].counts
    return Encoder(vocabulary, unknown)


def _can_hold(kind: pa.DataType, values: pa.Array) -> bool:
    try:
        values.cast(kind.value_type if pa.types.is_list(kind) else kind)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return False
    return True


def _limits(table: Table, columns: Sequence[Column], max_values: int) -> dict[str, int]:
    modelled = dict.fromkeys((name for name, _ in columns), max_values)
    return dict.fromkeys(with_companions(table, columns), MAX_GLOBS) | modelled
