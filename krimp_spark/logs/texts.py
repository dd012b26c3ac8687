"""Dictionary-encoded texts. Whatever is worked out for a text is worked out once, and then spread over its lines."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Key = TypeVar("Key")

_MOST_COUNTED = 10_000


def per_line(texts: pa.Array, values: NDArray[Any], if_absent: object) -> NDArray[Any]:
    """`values` has an entry for each of the dictionary's."""
    return np.append(values, np.array(if_absent, values.dtype))[texts.indices.fill_null(-1).to_numpy()]


def relabelled(texts: pa.Array, label: Callable[[Any], str]) -> pa.Array:
    return with_labels(texts, pa.array([label(text) for text in texts.dictionary.to_pylist()], pa.string()))


def with_labels(texts: pa.Array, labels: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(texts.indices, labels, safe=False)


def compacted(texts: pa.Array) -> pa.Array:
    """Without the entries that no line uses."""
    codes = texts.indices.dictionary_encode()
    return with_labels(codes, texts.dictionary.take(codes.dictionary))


def counted(texts: pa.Array) -> Counter[str]:
    """How many lines hold each text but the empty one."""
    counts: Counter[str] = Counter()
    uses = np.bincount(texts.indices.drop_null().to_numpy(), minlength=len(texts.dictionary))
    for text, count in zip(texts.dictionary.filter(uses > 0).to_pylist(), uses[uses > 0].tolist(), strict=True):
        if text:
            counts[text] += count
    return counts


def most_frequent(counts: Counter[Key], rest: Key) -> Counter[Key]:
    """Bounded, for the driver. The long tail counts as `rest`."""
    if len(counts) <= _MOST_COUNTED:
        return counts
    kept = Counter(dict(counts.most_common(_MOST_COUNTED)))
    return kept + Counter({rest: counts.total() - kept.total()})
