"""A table with an id for every row, and its rows as Arrow batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, IntegralType, StructField, StructType

from krimp_spark.engine.columns import arrow_type, quoted, require_columns
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.thread_partitions import ThreadPartitions
from krimp_spark.settings.schema import TableSettings
from krimp_spark.tables.rules import without_markers

_KEY = "id of the row"

Source = SparkPartitions[pa.RecordBatch] | ThreadPartitions[pa.RecordBatch]


@dataclass(frozen=True)
class Table:
    schema: StructType
    id_column: str
    open_frame: Callable[[], DataFrame]  # called only if Spark is needed, because its first job takes seconds
    scan: Callable[[Sequence[str]], Iterator[pa.RecordBatch]] | None = None  # the named columns, without Spark
    n_threads: int = 1
    fits_memory: bool = False
    parsers: Mapping[str, Callable[[pa.Array], pa.Array]] = field(default_factory=dict)  # of numbers stored as text
    markers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    retyped: dict[str, DataType] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "open_frame", cache(self.open_frame))

    @classmethod
    def of(cls, frame: DataFrame, id_column: str) -> "Table":
        return cls(frame.schema, id_column, lambda: frame)

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def read_by(self, settings: TableSettings) -> "Table":
        """The same table, with the settings' markers read as nulls."""
        ruling = [name for condition in settings.applies_when.values() for name in condition]
        require_columns([*settings.applies_when, *ruling], self.columns, "table.applies_when")
        for setting in ("categorical", "ignore", "missing_in"):
            require_columns(getattr(settings, setting), self.columns, f"table.{setting}")
        names = (name for name in self.columns if name != self.id_column)
        return replace(self, markers={name: own for name in names if (own := settings.markers(name))})

    def with_types(self, types: dict[str, DataType]) -> "Table":
        fields = [StructField(each.name, types[each.name]) if each.name in types else each for each in self.schema]
        return replace(self, schema=StructType(fields), retyped=self.retyped | types)

    def batches(self, names: Sequence[str]) -> Source:
        """The named columns, and last the id once more, as a whole number or as text."""
        has_whole_ids = isinstance(self.schema[self.id_column].dataType, IntegralType)

        def on_spark() -> SparkPartitions[pa.RecordBatch]:
            ids = quoted(self.id_column)
            key = (ids if has_whole_ids else ids.cast("string")).alias(_KEY)
            return SparkPartitions.of(self.open_frame().select(*map(quoted, names), key))

        def here() -> Iterator[pa.RecordBatch]:
            assert self.scan
            return (batch.rename_columns([*names, _KEY]) for batch in self.scan([*names, self.id_column]))

        stored_as = {name: name for name in names} | ({_KEY: self.id_column} if has_whole_ids else {})
        parsers = {name: self.parsers[stored] for name, stored in stored_as.items() if stored in self.parsers}
        kinds = {name: arrow_type(self.retyped[name]) for name in names if name in self.retyped}
        casts = {name: partial(pc.cast, target_type=kind, safe=False) for name, kind in kinds.items()}
        markers = self.markers

        def prepared(batch: pa.RecordBatch) -> pa.RecordBatch:
            return _converted(without_markers(_converted(batch, parsers), markers), casts)

        source: Source = ThreadPartitions(here, on_spark, self.n_threads, self.fits_memory) if self.scan else on_spark()
        return source.map(prepared)


def _converted(batch: pa.RecordBatch, conversions: Mapping[str, Callable[[pa.Array], pa.Array]]) -> pa.RecordBatch:
    for name, convert in conversions.items():
        batch = batch.set_column(batch.schema.get_field_index(name), name, convert(batch[name]))
    return batch
