"""Completing a table's categories, sets and numbers."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from krimp_spark.engine.columns import refuse_columns
from krimp_spark.engine.krimp_models import TableModel
from krimp_spark.engine.table import Source, Table
from krimp_spark.engine.writing import Derived
from krimp_spark.frames.encoding import IMPUTATION, IMPUTED, Encoding, encoded, encoding_with, learn_encoding, not_empty
from krimp_spark.frames.mixed import mixed_encoding
from krimp_spark.impute.model import FillPlan, fit, reuse
from krimp_spark.impute.network.filling import Chooser
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.partitions.shards import sharded
from krimp_spark.settings.schema import Settings

PROBABILITY = "imputed_probability"


class Imputation(NamedTuple):
    table: Table
    plan: FillPlan
    encoding: Encoding
    settings: Settings

    @property
    def model(self) -> TableModel:
        return TableModel(self.plan.model, self.encoding.recoding)

    def source(self) -> Source:
        """`balanced` works within shards that the ids fix. Other choices take rows as they come."""
        batches, filler, seed = self.table.batches(self.table.columns), self.plan.completer, self.settings.seed
        if not isinstance(filler, Chooser) or filler.choice != "balanced" or not self.plan.has_work:
            return batches
        return cast(Source, sharded(batches, partial(row_keys, seed=seed), filler.n_shards).map(itemgetter(1)))

    def data(self) -> Derived:
        """The rows are filled when it is evaluated, alike every time."""
        translator, fillers = self.encoding.translator(self.settings), self.plan.completers
        added, with_chances = _added_fields(self.settings), self.settings.impute.probabilities

        def complete(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
            for number, filler in enumerate(fillers, 1):
                filled, names, chances = translator.completed(batch, filler, with_chances)
                columns = {IMPUTED: names, PROBABILITY: chances, IMPUTATION: np.full(len(batch), number, np.int32)}
                own = dict(zip(filled.schema.names[:-1], filled.columns[:-1], strict=True))
                yield pa.record_batch(own | {field.name: columns[field.name] for field in added})

        return Derived(T.StructType([*self.table.schema, *added]), complete)


def impute(table: Table, settings: Settings, model: TableModel | None = None) -> Imputation:
    """Fit a model unless one is given."""
    refuse_columns([field.name for field in _added_fields(settings)], table.columns)
    if model:
        table, encoding = encoding_with(model, table, settings.table)
    elif settings.impute.method == "weighted":
        encoding = not_empty(mixed_encoding(table, settings))
    else:
        encoding = learn_encoding(table, settings.table, settings.impute.max_values)
    encoder = encoding.encoder
    with encoded(table, encoding, settings).cached() as blocks:
        if model:
            plan = reuse(blocks, encoder.kinds, model.items, settings)
        else:
            plan = fit(blocks, encoder.vocabulary, encoder.kinds, settings)
    return Imputation(table, plan, encoding, settings)


def count_values(table: Table, names: list[str]) -> Ints:
    """How many cells, or members of sets, each of the columns holds."""

    def count(cells: pa.Array) -> int:
        return len(cells.flatten()) if pa.types.is_list(cells.type) else cells.is_null(nan_is_null=True).false_count

    return table.batches(names).map(lambda batch: np.array([count(batch[name]) for name in names])).reduce(np.add)


def _added_fields(settings: Settings) -> list[T.StructField]:
    fields = [T.StructField(IMPUTED, T.ArrayType(T.StringType()))]
    if settings.impute.probabilities:
        fields.append(T.StructField(PROBABILITY, T.MapType(T.StringType(), T.DoubleType())))
    if settings.impute.imputations > 1:
        fields.append(T.StructField(IMPUTATION, T.IntegerType()))
    return fields
