"""Choosing a table's id column, and checking that each row has an id of its own."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.kernels.hashing import value_hashes
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.shards import coalesced, sharded
from krimp_spark.settings.schema import TableSettings

ROW_ID = "row_id"
_MOST_RANGES, _IDS_PER_SHARD = 100_000, 2_000_000


def id_column_of(names: Sequence[str], settings: TableSettings) -> str:
    """Return the name of the id column. It is `ROW_ID` for a table that has none, and is to gain one."""
    name = settings.id_column or next((name for name in (ROW_ID, "session_id") if name in names), ROW_ID)
    if name == ROW_ID and name not in names and name in map(str.lower, names):
        raise InputError(f"A column's name differs from '{ROW_ID}' only by case. Pass it as --id-column, or rename it.")
    return name


class _IdCounts(NamedTuple):
    n_rows: int = 0
    n_null: int = 0
    ranges: list[tuple[int, int]] | None = None  # each batch's first and last id, as long as they all ascend

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> _IdCounts:
        ids = batch[0]
        ascends = pa.types.is_integer(ids.type) and pc.less(ids[:-1], ids[1:]).true_count == len(ids) - 1
        return cls(len(ids), ids.null_count, [(ids[0].as_py(), ids[-1].as_py())] if ascends else None)

    def merge(self, other: _IdCounts) -> _IdCounts:
        ranges = self.ranges + other.ranges if self.ranges and other.ranges else []
        return _IdCounts(self.n_rows + other.n_rows, self.n_null + other.n_null, ranges * (len(ranges) <= _MOST_RANGES))


def count_ids(ids: Partitions[pa.RecordBatch], name: str) -> int:
    """Return the number of rows in batches of ids, and refuse a null or a duplicate.

    Serial numbers are seen to be distinct in one pass. Other ids are shuffled, so that equal ones meet.
    """
    n_rows, n_null, ranges = ids.map(_IdCounts.of).reduce(_IdCounts.merge, _IdCounts())
    if n_null:
        raise _refusal(name, f"is empty in {n_null}")
    if n_rows and not (ranges and all(earlier[1] < later[0] for earlier, later in pairwise(sorted(ranges)))):
        n_shards = max(ids.n_cores, n_rows // _IDS_PER_SHARD)
        shards = sharded(
            ids.stream(partial(coalesced, n_shards=n_shards)), lambda batch: value_hashes(batch[0]), n_shards
        )
        shards.map(partial(_refuse_duplicates, name)).collect()
    return n_rows


def _refuse_duplicates(name: str, shard: tuple[int, pa.RecordBatch]) -> None:
    values, counts = shard[1][0].value_counts().flatten()
    if len(values) < len(shard[1]):
        worst = int(np.argmax(counts))
        raise _refusal(name, f"has the duplicate id {values[worst].as_py()!r} in {counts[worst]}")


def _refusal(name: str, fault: str) -> InputError:
    return InputError(
        f"The id column '{name}' {fault} row(s). Give each row its own id, "
        "or name another column with --id-column. --id-column row_id adds one, if there is none."
    )
