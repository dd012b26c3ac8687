"""Parquet files as a local table."""

import json
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from krimp_spark.engine.files import Location
from krimp_spark.engine.local_tables import BATCH_ROWS, LocalTable
from krimp_spark.errors import InputError

SPARK_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"
_BATCH_BYTES, _MEMORY_BYTES = 32_000_000, 200_000_000
_PLAIN = {"bool", "int8", "int16", "int32", "int64", "float", "double", "string", "date32[day]", "timestamp[us]"}


def local_parquet(files: Sequence[Location]) -> LocalTable | None:
    """None for anything unusual, such as differing schemas, rare types, or damage. Spark deals with those."""
    paths = sorted(str(file) for file in files if not file.name.startswith("_"))
    if not paths or not all(file.is_on_driver for file in files):
        return None
    try:
        footers = [pq.read_metadata(path) for path in paths]
    except (pa.ArrowException, OSError):
        return None
    stored, *others = (footer.schema.to_arrow_schema() for footer in footers)
    notes = [footer.metadata or {} for footer in footers]
    if any(other != stored for other in others) or any(b"org.apache.spark.legacyDateTime" in each for each in notes):
        return None
    kinds = list(map(as_spark_gives, stored.types))
    if any(kind is None for kind in kinds) or len({name.lower() for name in stored.names}) < len(stored):
        return None
    arrow = pa.schema(zip(stored.names, kinds, strict=True))
    schema = from_arrow_schema(arrow, prefer_timestamp_ntz=True)
    noted = notes[0].get(SPARK_SCHEMA_KEY.encode())
    # Spark keeps some types, such as intervals, in that note alone; a column's comment is there too.
    if noted and _described(StructType.fromJson(json.loads(noted))) != _described(schema):
        return None
    n_rows = sum(footer.num_rows for footer in footers)
    n_bytes = sum(footer.row_group(at).total_byte_size for footer in footers for at in range(footer.num_row_groups))

    def scan(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (batch for path in paths for batch in _scan(path, pa.schema(map(arrow.field, names))))

    return LocalTable(schema, scan, n_rows, n_bytes + 8 * n_rows * len(stored) <= _MEMORY_BYTES) if n_rows else None


def _scan(path: str, wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
            n_rows = min(BATCH_ROWS, 1 + _BATCH_BYTES // (1 + row_bytes + 8 * len(wanted)))
            for batch in filter(len, file.iter_batches(n_rows, columns=wanted.names, use_threads=False)):
                yield batch.select(wanted.names).cast(wanted) if wanted else batch
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Fetch it again, or leave it out.") from None


def as_spark_gives(kind: pa.DataType) -> pa.DataType | None:
    """None for a type that is not plain."""
    if pa.types.is_map(kind):
        parts = [as_spark_gives(kind.key_type), as_spark_gives(kind.item_type)]
        return None if any(part is None for part in parts) else pa.map_(*parts)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        member = as_spark_gives(kind.value_type)
        return None if member is None else pa.list_(member)
    if pa.types.is_dictionary(kind):
        return as_spark_gives(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.unit == "us" and kind.tz:
        return pa.timestamp("us", "UTC")
    return pa.string() if pa.types.is_large_string(kind) else kind if str(kind) in _PLAIN else None


def _described(schema: StructType) -> list[tuple[str, str, object]]:
    return [(field.name, field.dataType.simpleString(), field.metadata or None) for field in schema]
