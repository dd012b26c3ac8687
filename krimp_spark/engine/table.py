"""A table with an id for every row, and its rows as Arrow batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import IntegralType, StructType

from krimp_spark.engine.columns import quoted
from krimp_spark.engine.local_parquet import LocalParquet
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.thread_partitions import ThreadPartitions

_KEY = "id of the row"

Source = SparkPartitions[pa.RecordBatch] | ThreadPartitions[pa.RecordBatch]


@dataclass(frozen=True)
class Table:
    schema: StructType
    id_column: str
    open_frame: Callable[[], DataFrame]  # called only if Spark is needed, because its first job takes seconds
    local: LocalParquet | None = None
    n_threads: int = 1

    @classmethod
    def of(cls, frame: DataFrame, id_column: str) -> "Table":
        return cls(frame.schema, id_column, lambda: frame)

    @cached_property
    def frame(self) -> DataFrame:
        return self.open_frame()

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def batches(self, names: Sequence[str]) -> Source:
        """The named columns, and last the id once more, as a whole number or as text."""

        def on_spark() -> SparkPartitions[pa.RecordBatch]:
            ids, is_whole = quoted(self.id_column), isinstance(self.schema[self.id_column].dataType, IntegralType)
            key = (ids if is_whole else ids.cast("string")).alias(_KEY)
            return SparkPartitions.of(self.frame.select(*map(quoted, names), key))

        if not (local := self.local):
            return on_spark()
        numbering = None if self.id_column in local.schema.names else self.id_column
        return ThreadPartitions(
            lambda: (
                batch.rename_columns([*names, _KEY]) for batch in local.batches([*names, self.id_column], numbering)
            ),
            on_spark,
            self.n_threads,
        )
