"""Completing a table's categorical and set columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from krimp_spark.arrays import Ints
from krimp_spark.completion.model import Model, Plan, fit, reuse
from krimp_spark.engine.table import Source, Table
from krimp_spark.engine.writing import Derived
from krimp_spark.errors import InputError
from krimp_spark.frames.encoding import (
    IMPUTED,
    Encoding,
    encode_batch,
    encoded,
    encoding_with,
    learn_encoding,
)
from krimp_spark.itemsets.rows import Rows
from krimp_spark.partitions import Partitions
from krimp_spark.progress import stage
from krimp_spark.settings import Settings


class Imputation(NamedTuple):
    source: Source
    data: Derived
    plan: Plan
    encoding: Encoding
    filled: dict[str, int]  # by column: cells, or set members


def impute(table: Table, settings: Settings, model: Model | None = None) -> Imputation:
    """Fit a model unless one is given. The rows are filled when `data` is evaluated, alike every time."""
    if IMPUTED in map(str.lower, table.columns):
        raise InputError(
            f"The table already has a column '{IMPUTED}'. Give the table as it was before imputing, "
            "or rename that column."
        )
    if model:
        encoding = encoding_with(model.vocabulary, table.frame, settings.table)
    else:
        encoding = learn_encoding(table, settings.table, settings.impute.max_values)
    encoder, seed = encoding.encoder, settings.seed
    with encoded(table, encoding, seed).cached() as blocks:
        if model:
            plan = reuse(blocks, encoder.kinds, model, settings)
        else:
            plan = fit(blocks, encoder.vocabulary, encoder.kinds, settings)
        filled = _count_fills(blocks, plan)
    completer = plan.completer

    def complete(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
        completed, changed = encoder.fill(batch, completer.fills(encode_batch(batch, encoder, seed)), completer.kinds)
        return [completed.set_column(completed.num_columns - 1, IMPUTED, changed)]

    schema = T.StructType([*table.schema.fields, T.StructField(IMPUTED, T.ArrayType(T.StringType()))])
    names = [name for name, _ in encoder.vocabulary.columns]
    return Imputation(
        table.batches(table.columns),
        Derived(schema, complete),
        plan,
        encoding,
        dict(zip(names, filled.tolist(), strict=True)),
    )


def _count_fills(blocks: Partitions[Rows], plan: Plan) -> Ints:
    """Every cell with options gets a value. How many members come back is known only by filling them."""
    completer, vocabulary = plan.completer, plan.model.vocabulary
    kinds, n_columns = completer.kinds, len(vocabulary.columns)
    filled = (plan.survey.holes * kinds.is_cell * (kinds.options.lengths > 0))[:n_columns]
    if not plan.survey.gaps.population:
        return filled
    with stage("count", "Counting restored members"):
        fills = blocks.map(lambda rows: completer.fills(rows.take(kinds.with_unknown_members(rows))))
        restored = fills.map(lambda items: items.item_counts(vocabulary.size)).reduce(np.add)
    return filled + np.bincount(vocabulary.item_columns, restored * vocabulary.is_member, n_columns).astype(int)
