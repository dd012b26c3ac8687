"""What the settings say a cell means: markers that stand for unknown, and nulls that stand for "does not apply"."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.kernels.spellings import places_of
from krimp_spark.tables.numbers import is_number

Condition = dict[str, tuple[str, ...]]  # each of these columns must hold one of its values


def without_markers(cells: pa.Array, markers: tuple[str, ...]) -> pa.Array:
    """Return the cells with null for each text or number that stands for unknown."""
    if markers and (pa.types.is_string(cells.type) or is_number(cells.type)):
        return pc.if_else(pc.is_in(cells, _as_values(markers, cells.type)), None, cells)
    return cells


def may_apply(batch: pa.RecordBatch, condition: Condition, if_unknown: bool) -> Flags:
    """Return which rows meet an `applies_when` condition. A null in one of its columns counts as `if_unknown`."""
    holds = np.ones(len(batch), bool)
    for name, values in condition.items():
        cells = batch[name]
        if is_number(cells.type):
            matches = np.array(pc.is_in(cells, _as_values(values, cells.type)))
        else:
            matches = places_among(cells, list(values)) >= 0
        holds &= np.where(cells.is_null(nan_is_null=True), if_unknown, matches)
    return holds


def places_among(cells: pa.Array, values: list[str | None]) -> Ints:
    """Return each cell's position among the values, or -1. Case and accents count only where they must."""
    return places_of(cells.cast(pa.string()), pa.array(values, pa.string())).fill_null(-1).to_numpy()


def _as_values(texts: tuple[str, ...], kind: pa.DataType) -> pa.Array:
    """Those of the texts that the type can hold."""
    values = []
    for text in texts:
        with suppress(pa.ArrowInvalid):
            values.append(pa.scalar(text).cast(kind))
    return pa.array(values, kind)
