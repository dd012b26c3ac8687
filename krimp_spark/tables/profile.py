"""A table's profile, from one pass over its rows: the range of each column, and a bounded random sample."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Words
from krimp_spark.kernels.randomness import lowest_keys, row_keys
from krimp_spark.partitions.interface import Partitions
from krimp_spark.tables.numbers import as_floats, entries, is_amount, is_number_map

LARGEST = 1e150  # squares must not overflow


class Extent(NamedTuple):
    """How many values a column has and, if they are numbers, their range and whether all are whole."""

    n_observed: int
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True

    @classmethod
    def of(cls, cells: pa.Array) -> Extent:
        if is_number_map(cells.type):
            cells = entries(cells)[2]
        if not is_amount(cells.type):
            return cls(len(cells) - cells.null_count)
        values = as_floats(cells.drop_null())
        values = values[~np.isnan(values)]
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        return cls(len(values), low, high, bool(np.all(values == np.rint(values))))

    @property
    def size(self) -> float:
        """The largest absolute value."""
        return max(-self.low, self.high)

    @property
    def is_too_long(self) -> bool:
        """Whether these are whole numbers that a double cannot hold, which are ids or nanoseconds."""
        return self.whole and 2**53 < self.size <= LARGEST

    def merge(self, other: Extent) -> Extent:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Extent(self.n_observed + other.n_observed, low, high, self.whole and other.whole)


class Profile(NamedTuple):
    n_rows: int
    extents: dict[str, Extent]
    sample: pa.RecordBatch  # the rows with the lowest keys, in their order
    keys: Words

    @classmethod
    def gather(cls, batches: Partitions[pa.RecordBatch], seed: int, sample_rows: int) -> Profile:
        """Profile batches whose last column is the row's id. The sample depends on the ids and the seed alone."""

        def lowest(batch: pa.RecordBatch, keys: Words) -> tuple[pa.RecordBatch, Words]:
            chosen = lowest_keys(keys, sample_rows)
            return batch.take(chosen), keys[chosen]

        def of(batch: pa.RecordBatch) -> Profile:
            extents = {name: Extent.of(batch[name]) for name in batch.schema.names[:-1]}
            return cls(len(batch), extents, *lowest(batch, row_keys(batch, seed)))

        def merge(one: Profile, other: Profile) -> Profile:
            extents = {name: extent.merge(other.extents[name]) for name, extent in one.extents.items()}
            sample = lowest(pa.concat_batches([one.sample, other.sample]), np.append(one.keys, other.keys))
            return cls(one.n_rows + other.n_rows, extents, *sample)

        return batches.map(of).reduce(merge)

    @property
    def is_whole(self) -> bool:
        return len(self.keys) == self.n_rows

    def is_complete(self, name: str) -> bool:
        return self.extents[name].n_observed == self.n_rows and not is_number_map(self.sample[name].type)
