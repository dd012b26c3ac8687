"""Dictionary-encoded texts. Whatever is worked out for a text is worked out once, and then spread over its lines."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_MOST_COUNTED, _MOST_REMEMBERED = 10_000, 200_000


def per_line(texts: pa.Array, values: NDArray[Any], if_absent: object) -> NDArray[Any]:
    """`values` has an entry for each of the dictionary's."""
    return np.append(values, np.array(if_absent, values.dtype))[codes_of(texts)]


def codes_of(texts: pa.Array) -> NDArray[np.int32]:
    """Return each line's place in the dictionary, or -1 for null."""
    return np.array(texts.indices.fill_null(-1), np.int32)


def only(texts: pa.Array, wanted: NDArray[np.bool_]) -> pa.Array:
    """Make the other lines' texts null."""
    return pa.DictionaryArray.from_arrays(pc.if_else(wanted, texts.indices, None), texts.dictionary, safe=False)


def distinct(texts: pa.Array) -> pa.Array:
    """Give equal texts one entry, which relabelling may have undone."""
    entries = texts.dictionary.dictionary_encode()
    return pa.DictionaryArray.from_arrays(entries.indices.take(texts.indices), entries.dictionary, safe=False)


def shared_dictionary(*columns: pa.Array) -> list[pa.Array]:
    """Encode several columns by one distinct dictionary, so that their codes can be compared."""
    entries = pa.concat_arrays([texts.dictionary for texts in columns]).dictionary_encode()
    starts = np.cumsum([0, *(len(texts.dictionary) for texts in columns)]).tolist()
    codes = (entries.indices[start:].take(texts.indices) for start, texts in zip(starts, columns, strict=False))
    return [pa.DictionaryArray.from_arrays(own, entries.dictionary, safe=False) for own in codes]


class Memo:
    """Remembers, for each text, what a function of whole arrays gives. Most texts recur from batch to batch."""

    def __init__(self, function: Callable[[pa.Array], list[pa.Array]], n_results: int) -> None:
        self._function, self._n_results, self._known = function, n_results, dict[Any, tuple[Any, ...]]()

    def __call__(self, texts: pa.Array) -> list[Sequence[Any]]:
        if len(self._known) > _MOST_REMEMBERED:
            self._known = {}
        known, keys = self._known, texts.to_numpy(zero_copy_only=False).tolist()
        if new := [key for key in keys if key not in known]:
            results = (own.to_numpy(zero_copy_only=False).tolist() for own in self._function(pa.array(new)))
            known.update(zip(new, zip(*results, strict=True), strict=True))
        return list(zip(*map(known.__getitem__, keys), strict=True)) or [()] * self._n_results


def relabelled(texts: pa.Array, label: Callable[[Any], str]) -> pa.Array:
    return with_labels(texts, pa.array([label(text) for text in texts.dictionary.to_pylist()], pa.string()))


def with_labels(texts: pa.Array, labels: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(texts.indices, labels, safe=False)


def compacted(texts: pa.Array) -> pa.Array:
    """Without the entries that no line uses."""
    codes = texts.indices.dictionary_encode()
    return with_labels(codes, texts.dictionary.take(codes.dictionary))


def compacted_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    return _with_texts(batch, compacted)


def plain_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Texts are decoded within lists, and as the keys of maps, too."""
    return pa.record_batch([_plain(cells) for cells in batch.columns], batch.schema.names)


def _plain(cells: pa.Array) -> pa.Array:
    kind = cells.type
    if pa.types.is_map(kind) and pa.types.is_dictionary(kind.key_type):
        return cells.cast(pa.map_(pa.string(), kind.item_type))
    if pa.types.is_list(kind) and pa.types.is_dictionary(kind.value_type):
        return cells.cast(pa.list_(pa.string()))
    return cells.dictionary_decode() if pa.types.is_dictionary(kind) else cells


def in_order(rows: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
    """Only encoded texts may be null, and those come first."""

    def ranks(texts: pa.Array) -> pa.Array:
        return pc.rank(texts.dictionary, tiebreaker="dense").take(texts.indices).fill_null(0)

    keys = _with_texts(rows.select(names), ranks)
    return rows.take(pc.sort_indices(keys, [(name, "ascending") for name in names]))


def _with_texts(batch: pa.RecordBatch, change: Callable[[pa.Array], pa.Array]) -> pa.RecordBatch:
    columns = [change(cells) if pa.types.is_dictionary(cells.type) else cells for cells in batch.columns]
    return pa.record_batch(columns, batch.schema.names)


def counted(texts: pa.Array) -> Counter[str]:
    """How many lines hold each text but the empty one."""
    counts: Counter[str] = Counter()
    uses = np.bincount(texts.indices.drop_null().to_numpy(), minlength=len(texts.dictionary))
    for text, count in zip(texts.dictionary.filter(uses > 0).to_pylist(), uses[uses > 0].tolist(), strict=True):
        if text:
            counts[text] += count
    return counts


def most_frequent[Key](counts: Counter[Key], rest: Key) -> Counter[Key]:
    """Bounded, for the driver. The long tail counts as `rest`."""
    if len(counts) <= _MOST_COUNTED:
        return counts
    kept = Counter(dict(counts.most_common(_MOST_COUNTED)))
    return kept + Counter({rest: counts.total() - kept.total()})
