"""Dealing rows out to shards by their keys, in time that grows hardly faster than their number."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Words
from krimp_spark.kernels.dictionaries import compacted_columns
from krimp_spark.partitions.interface import Partitions

Keys = Callable[[pa.RecordBatch], Words]

FAN_OUT = 256  # the most pieces that a batch is cut into: each costs as much as some hundreds of rows do
_WORTH_DEALING = 8_000_000  # bytes


def sharded(
    batches: Partitions[pa.RecordBatch], keys_of: Keys, n_shards: int
) -> Partitions[tuple[int, pa.RecordBatch]]:
    """Each shard that has rows, and those rows in any order. A row's shard is its key modulo `n_shards`.

    Where shards are many, rows first go to spans of them, and then to ever narrower spans.
    """
    span = n_shards
    while (span := -(-span // FAN_OUT)) > 1:
        spans = batches.shuffle(partial(_dealt, keys_of, n_shards, span), enlarged, -(-n_shards // span))
        batches = spans.map(itemgetter(1))
    return batches.shuffle(partial(_dealt, keys_of, n_shards, 1), lambda pieces: [_joined(pieces)], n_shards)


def enlarged(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches, joined until they are worth dealing."""
    waiting, n_bytes = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        if (n_bytes := n_bytes + batch.nbytes) >= _WORTH_DEALING:
            yield _joined(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    (rows,) = pa.Table.from_batches(batches).unify_dictionaries().combine_chunks().to_batches()
    return rows


def _dealt(keys_of: Keys, n_shards: int, span: int, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    spans = keys_of(batch) % np.uint64(n_shards) // np.uint64(span)
    order = np.argsort(spans.astype(np.min_scalar_type(n_shards)), kind="stable")  # a radix sort, on narrow numbers
    present, firsts = np.unique(spans[order], return_index=True)
    for number, rows in zip(present.tolist(), np.split(order, firsts[1:]), strict=False):
        yield number, compacted_columns(batch.take(rows))
