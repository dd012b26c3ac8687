"""64-bit hashes of Arrow columns. They are the same in every process and release."""

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Words
from krimp_spark.kernels.dictionaries import per_line
from krimp_spark.kernels.randomness import derive, text_hashes

_ODD = np.uint64(0x9E3779B97F4A7C15)


def combined(first: Words, second: Words) -> Words:
    """Hash pairs of hashes. The order within a pair matters."""
    return (first ^ first >> np.uint64(29)) * _ODD + second


def list_hashes(members: Words, lengths: np.ndarray) -> Words:
    """Hash consecutive lists of the given lengths, from their members' hashes and order."""
    ends = np.cumsum(lengths)
    places = np.arange(len(members)) - np.repeat(ends - lengths, lengths)
    totals = np.append(np.uint64(0), np.cumsum(derive(combined(members, places.view(np.uint64)), 0)))
    return totals[ends] - totals[ends - lengths]


def value_hashes(cells: pa.Array) -> Words:
    """Hash cells of any type by their values: 7 and 7.0 hash alike, and so do null and NaN."""
    kind = cells.type
    if pa.types.is_struct(kind):
        return sum(
            (derive(value_hashes(own), at) for at, own in enumerate(cells.flatten())), np.zeros(len(cells), "u8")
        )
    if pa.types.is_map(kind):
        return value_hashes(cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_nested(kind):
        return list_hashes(value_hashes(cells.flatten()), np.array(cells.value_lengths().fill_null(0), np.int64))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return derive(numbers.view(np.uint64), 0) * ~np.isnan(numbers)
    if isinstance(kind, pa.BaseExtensionType):
        return value_hashes(cells.storage)
    is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    texts = (cells if is_bytes else cells.cast(pa.string())).dictionary_encode()
    return per_line(texts, text_hashes(texts.dictionary), 0)
