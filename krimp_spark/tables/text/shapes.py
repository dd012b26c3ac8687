"""How a column's cells are spelt, in little space. The shape of `$2,793.17` is `$9,999.99`."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Bytes, Ints, bytes_of
from krimp_spark.kernels.decorators import kernel

_MOST_SHAPES, _LONGEST = 1_000, 60
_FEW_VALUES = 50
_ZERO, _NINE = b"09"


class Shapes(NamedTuple):
    """Those of two parts of a column merge into the whole one's."""

    counts: Counter[str] | None  # None if there are so many that the column is surely text
    examples: frozenset[str]  # all distinct texts if they are few, and else just enough to show that they are not

    @classmethod
    def of(cls, cells: pa.Array) -> Shapes:
        texts, sizes = cells.drop_null().value_counts().flatten()
        shapes = shapes_of(texts).dictionary_encode()
        examples = frozenset(text[:_LONGEST] for text in texts[: _FEW_VALUES + 1].to_pylist())
        if len(shapes.dictionary) > _MOST_SHAPES:
            return cls(None, examples)
        counts = np.bincount(shapes.indices, sizes).astype(int).tolist() if len(texts) else []
        return cls(Counter(dict(zip(shapes.dictionary.to_pylist(), counts, strict=True))), examples)

    @property
    def has_few_values(self) -> bool:
        return len(self.examples) <= _FEW_VALUES

    def merge(self, other: Shapes) -> Shapes:
        counts = None if self.counts is None or other.counts is None else self.counts + other.counts
        examples = self.examples | other.examples if self.has_few_values else self.examples
        return Shapes(counts if counts is not None and len(counts) <= _MOST_SHAPES else None, examples)


def shapes_of(texts: pa.Array) -> pa.Array:
    """Replace each digit by 9, except for a text's first digit if that is 0. Long texts are cut, and nulls are lost."""
    content, starts = bytes_of(texts)
    shapes = pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(starts), pa.py_buffer(_shaped(content, starts)))
    return pc.utf8_slice_codeunits(shapes, 0, _LONGEST) if np.diff(starts).max(initial=0) > _LONGEST else shapes


@kernel
def _shaped(content: Bytes, starts: Ints) -> Bytes:
    shaped = content.copy()
    for text in range(len(starts) - 1):
        is_first = True
        for place in range(starts[text], starts[text + 1]):
            if _ZERO <= content[place] <= _NINE:
                shaped[place], is_first = _ZERO if is_first and content[place] == _ZERO else _NINE, False
    return shaped
