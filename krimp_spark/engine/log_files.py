"""Log files, and tables of events, as runs of lines."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from krimp_spark.engine import local_lines
from krimp_spark.engine.cluster import has_jvm, n_cores
from krimp_spark.engine.events import event_lines
from krimp_spark.engine.files import Location, distinct_files, matching, refuse_skipped
from krimp_spark.engine.log_windows import files_within
from krimp_spark.engine.reading import is_catalog_table
from krimp_spark.engine.spark_partitions import Batches, SparkPartitions
from krimp_spark.engine.text_lines import text_lines
from krimp_spark.engine.thread_partitions import ThreadPartitions, no_spark
from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.pieces import Split
from krimp_spark.settings.schema import LogSettings

_UNREADABLE = {
    b"\x1f\x8b": "is gzipped, but its name does not end in .gz. Rename it",
    b"BZh": "is compressed with bzip2, but its name does not end in .bz2. Rename it",
    b"\xfd7zXZ": "is compressed with xz, which Spark cannot read. Unpack it, or gzip it",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it, or gzip it",
    b"\x04\x22\x4d\x18": "is compressed with lz4, in frames that Spark cannot read. Unpack it, or gzip it",
    b"7z\xbc\xaf": "is a 7z archive, which Spark cannot read. Unpack it",
    b"PK\x03\x04": "is a zip archive, which Spark cannot read. Unpack it",
    b"PAR1": "is Parquet, but its name does not end in .parquet. Pass --format parquet",
    b"\xff\xfe": "is UTF-16. Save it as UTF-8",
    b"\xfe\xff": "is UTF-16. Save it as UTF-8",
}
_NEVER_READ = (
    ".xz",
    ".lzma",
    ".zst",
    ".lz4",
    ".br",
    ".z",
    ".7z",
    ".zip",
    ".rar",
    ".tar",
    ".tgz",
    ".tar.gz",
    ".tar.bz2",
)


Runs = SparkPartitions[tuple[Split, pa.Array]] | ThreadPartitions[tuple[Split, pa.Array]]


class Logs(NamedTuple):
    runs: Runs
    unread: window.Span  # of what was passed over for lying outside the window
    n_unread_files: int
    tables: list[str]  # the names of those splits' files that are rows of events


def open_logs(spark: SparkSession, sources: Sequence[str | DataFrame], settings: LogSettings, stay_here: bool) -> Logs:
    """With `stay_here`, local files are read by the driver's threads, and nothing made of them can go to Spark."""
    paths, tables = [], {}
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str):
            tables[f"DataFrame {number}"] = source
        elif is_catalog_table(spark, source):
            tables[source] = spark.table(source)
        else:
            paths.append(source)
    texts, parquet = _files(spark, paths, settings) if has_jvm(spark) else ([], [])
    if parquet:
        tables[str(parquet[0].parent)] = spark.read.parquet(*(file.for_reader for file in parquet), mergeSchema=True)
    chosen, unread = files_within(texts, settings)
    if stay_here and not tables and local_lines.can_read(chosen):
        here = ThreadPartitions[Any](partial(local_lines.chunks, chosen), no_spark, n_cores(spark), False)
        return Logs(here.map(local_lines.run_of), unread, len(texts) - len(chosen), [])

    paths = [file.for_reader for file in chosen] if has_jvm(spark) else paths
    frames = [text_lines(spark, paths)] if paths else []
    for name, table in tables.items():
        lines, logged = event_lines(table, name, settings)
        frames.append(
            lines.select(F.lit(name).alias("file"), F.spark_partition_id().cast("long").alias("split"), "line")
        )
        unread = unread.hull(logged)
    if not frames:
        raise no_lines(sources)
    lines = reduce(lambda one, other: one.union(other), frames)
    return Logs(SparkPartitions.of(lines).stream(_runs), unread, len(texts) - len(chosen), list(tables))


def _files(spark: SparkSession, paths: list[str], settings: LogSettings) -> tuple[list[Location], list[Location]]:
    """Those of text, and those of Parquet."""
    files = distinct_files(matching(spark, paths))
    refuse_skipped(files)
    for file in files:
        if file.name.lower().endswith(_NEVER_READ):
            raise InputError(why_unreadable(file) or f"{file} is packed in a way that Spark cannot read. Unpack it.")
    parquet = [file for file in files if file.name.endswith(".parquet") or settings.format == ("parquet",)]
    return sorted(set(files) - set(parquet), key=str), parquet


def no_lines(sources: Sequence[object]) -> InputError:
    return InputError(f"There are no log lines in {', '.join(map(str, sources))}. Give a log that is not empty.")


def why_unreadable(file: Location) -> str | None:
    """The cause and the remedy, if a file's first bytes show that Spark reads it as junk."""
    head = b"" if file.name.endswith((".gz", ".bz2")) else file.read(8)
    return next((f"{file} {cause}." for magic, cause in _UNREADABLE.items() if head.startswith(magic)), None)


def _runs(batches: Batches) -> Iterator[tuple[Split, pa.Array]]:
    for batch in filter(len, batches):
        files, splits, lines = batch["file"], batch["split"].to_numpy(), batch["line"].cast(pa.large_binary())
        changes = np.array(pc.not_equal(files[1:], files[:-1]), bool) | (splits[1:] != splits[:-1])
        for first, end in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(batch)]):
            yield (files[first].as_py(), int(splits[first])), lines[first:end]
