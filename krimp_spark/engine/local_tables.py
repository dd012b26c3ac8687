"""Tables on the driver's own disk, which Arrow reads where that is sure to give what Spark would."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

BATCH_ROWS = 50_000


class LocalTable(NamedTuple):
    schema: StructType
    scan: Callable[[Sequence[str]], Iterator[pa.RecordBatch]]  # the named columns
    n_rows: int
    fits_memory: bool

    @classmethod
    def of(cls, table: pa.Table) -> "LocalTable":
        schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
        return cls(schema, lambda names: iter(table.select(names).to_batches(BATCH_ROWS)), len(table), True)

    def batches(self, names: Sequence[str], numbering: str | None) -> Iterator[pa.RecordBatch]:
        """The named columns. The one called `numbering` counts the rows from 0."""
        n_before = 0
        for batch in self.scan([name for name in dict.fromkeys(names) if name != numbering]):
            if numbering:
                batch = batch.append_column(numbering, pa.array(n_before + np.arange(len(batch))))
            n_before += len(batch)
            yield batch.select(names)
