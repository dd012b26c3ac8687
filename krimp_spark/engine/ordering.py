"""Sorting batches whose texts may be dictionary-encoded."""

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.logs.texts import compacted


def in_order(batches: list[pa.RecordBatch], names: Sequence[str]) -> pa.RecordBatch:
    """As Spark sorts. Only encoded texts may be null, and those come first. All texts come out plain."""
    (rows,) = pa.Table.from_batches(batches).unify_dictionaries().combine_chunks().to_batches()
    keys = _with_texts(rows.select(names), lambda texts: pc.rank(texts.dictionary).take(texts.indices).fill_null(0))
    return plain_columns(rows.take(pc.sort_indices(keys, [(name, "ascending") for name in names])))


def compacted_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    return _with_texts(batch, compacted)


def encoded_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [cells.dictionary_encode() if pa.types.is_string(cells.type) else cells for cells in batch.columns]
    return pa.record_batch(columns, batch.schema.names)


def plain_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    return _with_texts(batch, pa.DictionaryArray.dictionary_decode)


def _with_texts(batch: pa.RecordBatch, change: Callable[[pa.Array], pa.Array]) -> pa.RecordBatch:
    columns = [change(cells) if pa.types.is_dictionary(cells.type) else cells for cells in batch.columns]
    return pa.record_batch(columns, batch.schema.names)
