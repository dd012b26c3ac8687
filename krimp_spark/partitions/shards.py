"""Shuffling rows into shards by their keys. Where a row goes depends on its key alone, so a retry changes nothing."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Words
from krimp_spark.kernels.dictionaries import compacted_columns
from krimp_spark.partitions.interface import Partitions

Keys = Callable[[pa.RecordBatch], Words]
FAN_OUT = 256  # the most pieces that a batch is cut into, since a piece costs as much as some hundreds of rows
_LEAST_BATCH_BYTES, _LEAST_PIECE_BYTES = 8_000_000, 200_000


def sharded(
    batches: Partitions[pa.RecordBatch], keys_of: Keys, n_shards: int
) -> Partitions[tuple[int, pa.RecordBatch]]:
    """Give each shard that has rows, with those rows. A row's shard is its key modulo `n_shards`.

    The rows that come from one batch stay together and in their order.
    With more than `FAN_OUT` shards, rows first go to ranges of shards, and then to ever narrower ranges.
    """
    width = n_shards
    while (width := -(-width // FAN_OUT)) > 1:
        ranges = batches.flat_map(partial(_pieces, keys_of, n_shards, width)).shuffle(-(-n_shards // width))
        batches = ranges.flat_map(lambda group: coalesced(group[1], FAN_OUT))
    shards = batches.flat_map(partial(_pieces, keys_of, n_shards, 1)).shuffle(n_shards)
    return shards.map(lambda group: (group[0], _joined(group[1])))


def coalesced(batches: Iterable[pa.RecordBatch], n_shards: int) -> Iterator[pa.RecordBatch]:
    """Join small batches until each has some megabytes, so that cutting them into shards gives no tiny pieces."""
    waiting, n_bytes, enough = [], 0, max(_LEAST_BATCH_BYTES, min(n_shards, FAN_OUT) * _LEAST_PIECE_BYTES)
    for batch in filter(len, batches):
        waiting.append(batch)
        if (n_bytes := n_bytes + batch.nbytes) >= enough:
            yield _joined(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    (rows,) = pa.Table.from_batches(batches).unify_dictionaries().combine_chunks().to_batches()
    return rows


def _pieces(keys_of: Keys, n_shards: int, width: int, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut a batch into one piece for each range of `width` shards."""
    ranges = keys_of(batch) % np.uint64(n_shards) // np.uint64(width)
    order = np.argsort(ranges.astype(np.min_scalar_type(n_shards)), kind="stable")  # a radix sort, on narrow numbers
    present, firsts = np.unique(ranges[order], return_index=True)
    for number, rows in zip(present.tolist(), np.split(order, firsts[1:]), strict=False):
        yield number, compacted_columns(batch.take(rows))
