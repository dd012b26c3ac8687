"""A table with an id for every row, as every pipeline sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.hashing import combined, value_hashes
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import TableSettings
from krimp_spark.storage.sources import BATCH_ROWS, ROW_NUMBER
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.rules import without_markers

KEY = "(key)"


@dataclass(frozen=True)
class Table:
    schema: pa.Schema
    id_column: str
    n_rows: int
    read: Callable[[Sequence[str]], Partitions[pa.RecordBatch]]  # the named columns, as they are stored
    ids_are_positions: bool = False  # then another table's rows have the same ids
    fills_by_content: bool = False  # then even its position has no bearing on a row's fills
    markers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by column, the values that mean unknown

    @classmethod
    def of(cls, rows: pa.Table, id_column: str, ids_are_positions: bool = False) -> Table:
        """Wrap rows that are in memory."""

        def read(names: Sequence[str]) -> Partitions[pa.RecordBatch]:
            return in_memory(rows.select(names).to_batches(BATCH_ROWS))

        return cls(rows.schema, id_column, len(rows), read, ids_are_positions)

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def type_of(self, name: str) -> pa.DataType:
        return self.schema.field(name).type

    def with_settings(self, settings: TableSettings) -> Table:
        """Check that the columns that the settings name exist, and read their markers for unknown as nulls."""
        ruling = [name for condition in settings.applies_when.values() for name in condition]
        require_columns([*settings.applies_when, *ruling], self.columns, "table.applies_when")
        for setting in ("categorical", "ignore", "missing_in"):
            require_columns(getattr(settings, setting), self.columns, f"table.{setting}")
        return replace(self, markers={name: settings.markers(name) for name in self.columns if name != self.id_column})

    def with_types(self, types: Mapping[str, pa.DataType]) -> Table:
        """Cast some columns as they are read."""
        fields = [pa.field(each.name, types[each.name]) if each.name in types else each for each in self.schema]
        return replace(self, schema=pa.schema(fields, self.schema.metadata))

    def batches(self, names: Sequence[str]) -> Partitions[pa.RecordBatch]:
        """Lazily read the named columns. A last column, `KEY`, holds the ids that random draws are keyed on."""
        names, id_column, markers = list(dict.fromkeys(names)), self.id_column, self.markers
        kinds = [self.type_of(name) for name in names]

        def prepared(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = [without_markers(batch[name], markers.get(name, ())) for name in names]
            columns = [cells.cast(kind, safe=False) for cells, kind in zip(columns, kinds, strict=True)]
            return pa.record_batch([*columns, batch[id_column]], [*names, KEY])

        return self.read(list(dict.fromkeys([*names, id_column]))).map(prepared)

    def batches_to_fill(self) -> Partitions[pa.RecordBatch]:
        """Lazily read all columns. Where ids are mere positions, each key also rests on its row's content.

        Otherwise the first row of every table would get the same random numbers.
        """
        content = [name for name in self.columns if name not in (self.id_column, ROW_NUMBER)]

        has_positions = not self.fills_by_content

        def rekeyed(batch: pa.RecordBatch) -> pa.RecordBatch:
            keys = row_keys(batch, 0) * np.uint64(has_positions)
            for name in content:
                keys = combined(keys, value_hashes(batch[name]))
            return batch.set_column(batch.num_columns - 1, KEY, pa.array(keys.view(np.int64)))

        batches = self.batches(self.columns)
        return batches.map(rekeyed) if self.ids_are_positions else batches
