"""Log files as a DataFrame of lines."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from krimp_spark.engine.files import Location, distinct_files, refuse_skipped

_UNREADABLE = {
    b"\x1f\x8b": "is gzipped, but its name does not end in .gz. Rename it",
    b"\xfd7zXZ": "is compressed with xz, which Spark cannot read. Unpack it, or gzip it",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it, or gzip it",
    b"PK\x03\x04": "is a zip archive, which Spark cannot read. Unpack it",
    b"\xff\xfe": "is UTF-16. Save it as UTF-8",
    b"\xfe\xff": "is UTF-16. Save it as UTF-8",
}


def read_lines(spark: SparkSession, sources: Sequence[Location]) -> DataFrame:
    """Each line as bytes, with its file, the offset of its split, and a position that counts up in a split."""
    files = distinct_files(sources)
    refuse_skipped(files)
    lines = spark.read.option("ignoreCorruptFiles", False).text([file.for_reader for file in files])
    return lines.select(
        F.col("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("split"),
        F.monotonically_increasing_id().alias("position"),
        F.col("value").cast("binary").alias("line"),
    )


def why_unreadable(file: Location) -> str | None:
    """The cause and the remedy, if a file's first bytes show that Spark read it as junk."""
    head = b"" if file.name.endswith(".gz") else file.read(8)
    return next((f"{file} {cause}." for magic, cause in _UNREADABLE.items() if head.startswith(magic)), None)
