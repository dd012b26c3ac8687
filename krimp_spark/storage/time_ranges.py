"""Opening a table so that rows far from a range of time need not be read."""

import math
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from krimp_spark.partitions.interface import Engine
from krimp_spark.storage.parquet import RowGroup, read_footers, row_group_source
from krimp_spark.storage.sources import Source

Seconds = tuple[float, float]  # a range of time, in seconds since 1970
_NO_TIMES = math.inf, -math.inf


def open_within(
    engine: Engine, table: Any, time_column: Callable[[pa.Schema], str], wanted: Seconds
) -> tuple[Source, Seconds]:
    """Open a DataFrame or a list of Parquet files, with at least the rows whose time lies within `wanted`.

    Also return a range that spans the times of the rows that were left out. At least one row is kept, since an
    empty day is no empty table. `ROW_NUMBER` is distinct, and ascends within a batch, but may skip numbers.
    """
    if not isinstance(table, list) or table[0].needs_hadoop:
        from krimp_spark.storage.dataframes import frame_within

        return frame_within(engine, table, time_column, wanted)
    schema, groups = read_footers(table)
    name, kept, skipped = time_column(schema), list[RowGroup](), list[RowGroup]()
    for group in groups:
        first, last = group.extremes.get(name, wanted)
        (kept if first <= wanted[1] and last >= wanted[0] else skipped).append(group)
    times = [time for group in skipped for time in group.extremes[name]]
    source = row_group_source(engine, schema, kept or groups[:1], table, table[0].parent)
    return source, (min(times), max(times)) if times else _NO_TIMES
