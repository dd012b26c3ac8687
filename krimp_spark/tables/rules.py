"""What the settings say a cell means: markers that stand for unknown, and nulls that stand for "does not apply"."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags
from krimp_spark.mcmc.layout import places_among
from krimp_spark.tables.numbers import is_number

Condition = dict[str, tuple[str, ...]]  # each of these columns must hold one of its values


def without_markers(batch: pa.RecordBatch, markers: dict[str, tuple[str, ...]]) -> pa.RecordBatch:
    for place, (name, cells) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
        if name in markers and (pa.types.is_string(cells.type) or is_number(cells.type)):
            batch = batch.set_column(place, name, nulled(cells, _as_values(markers[name], cells.type)))
    return batch


def nulled(cells: pa.Array, markers: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, markers), None, cells)


def may_apply(batch: pa.RecordBatch, condition: Condition, if_unknown: bool) -> Flags:
    holds = np.ones(len(batch), bool)
    for name, values in condition.items():
        cells = batch[name]
        if is_number(cells.type):
            matches = np.array(pc.is_in(cells, _as_values(values, cells.type)))
        else:
            matches = places_among(cells, list(values)) >= 0
        holds &= np.where(cells.is_null(nan_is_null=True), if_unknown, matches)
    return holds


def _as_values(texts: tuple[str, ...], kind: pa.DataType) -> pa.Array:
    """Those of the texts that the type can hold."""
    values = []
    for text in texts:
        with suppress(pa.ArrowInvalid):
            values.append(pa.scalar(text).cast(kind))
    return pa.array(values, kind)
