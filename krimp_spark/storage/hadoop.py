"""Stores that only Hadoop reaches, such as HDFS and S3A.

The driver handles their files through Spark's JVM. The executors' Python cannot, so Spark reads their lines.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem
from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import bytes_of
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.spark import Spark

_WHOLE_FILES = {"spark.sql.files.maxPartitionBytes": str(2**42), "spark.sql.files.openCostInBytes": str(2**42)}


class HadoopFileSystem(AbstractFileSystem):
    """Its paths are whole URIs, and its errors are OSErrors."""

    protocol, cachable = "hadoop", False

    def __init__(self, spark: Any) -> None:
        super().__init__()
        self._path_class, self._conf = spark._jvm.org.apache.hadoop.fs.Path, spark._jsc.hadoopConfiguration()

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    @contextmanager
    def _at(self, uri: str) -> Iterator[tuple[Any, Any]]:
        try:
            path = self._path_class(uri)
            yield path.getFileSystem(self._conf), path
        except Py4JJavaError as error:
            is_absent = error.java_exception.getClass().getSimpleName() == "FileNotFoundException"
            raise (FileNotFoundError if is_absent else OSError)(None, error.java_exception.getMessage(), uri) from None

    def qualified(self, path: str) -> str:
        """Return the absolute URI of a path, which may lack a scheme."""
        with self._at(path if "://" in path or path.startswith(("/", "file:/")) else f"./{path}") as (system, own):
            return system.makeQualified(own).toString()

    def exists(self, path: str) -> bool:
        with self._at(path) as (system, own):
            return system.exists(own)

    def info(self, path: str) -> dict[str, Any]:
        with self._at(path) as (system, own):
            status = system.getFileStatus(own)
            kind = "directory" if status.isDirectory() else "file"
            return {"name": path, "type": kind, "size": status.getLen(), "mtime": status.getModificationTime() / 1000}

    def ls(self, path: str, detail: bool = False) -> list[str]:
        with self._at(path) as (system, own):
            return [status.getPath().toString() for status in system.listStatus(own)]

    def cat_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with self._at(path) as (system, own):
            stream = system.open(own)
            try:
                stream.seek(start)
                return bytes(stream.readAllBytes() if end is None else stream.readNBytes(end - start))
            finally:
                stream.close()

    def pipe_file(self, path: str, value: bytes) -> None:
        with self._at(path) as (system, own):
            stream = system.create(own, True)
            try:
                stream.write(bytearray(value))
            finally:
                stream.close()

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        with self._at(path) as (system, own):
            if not system.mkdirs(own):
                raise InputError(f"Could not create {path}. Check the path and its permissions.")

    def mv(self, path: str, target: str) -> None:
        with self._at(path) as (system, own):
            if not system.rename(own, self._path_class(target)):
                raise InputError(f"Could not move {path} to {target}. Check the permissions of both.")

    def rm(self, path: str, recursive: bool = False) -> None:
        with self._at(path) as (system, own):
            system.delete(own, recursive)

    rmdir = rm

    def _open(self, path: str, mode: str = "rb", **_options: Any) -> Any:
        return super()._open(path, mode, block_size=1 << 16)  # the driver reads only excerpts


def for_reader(uris: Iterable[str]) -> list[str]:
    """Escape files' URIs for Spark's readers, which take each for a glob and skip some names without a word."""
    escaped = []
    for uri in uris:
        if re.search(r"/[_.][^/]*$|\._COPYING_$", uri):
            raise InputError(f"Spark cannot read {uri}: it skips names that start with _ or a dot. Rename it.")
        escaped.append(re.sub(r"([*?\[\]{}\\])", r"\\\1", uri))
    return escaped


def read_text[Block](
    spark: SparkSession,
    globs: list[str],
    parse: Callable[[tuple[str, int], Iterator[memoryview]], Iterable[Block]],
    longest_line: int | None,
    whole_files: bool = False,
) -> Partitions[Block]:
    """Do what `storage.text.read_text` does, with Spark as the reader. Every line ends in LF."""
    if whole_files:  # the size of splits is a setting of the session, and the caller's must not change
        spark = spark.newSession()
        for key, value in _WHOLE_FILES.items():
            spark.conf.set(key, value)
    line = F.concat(F.col("value").cast("binary"), F.lit(b"\n"))
    if longest_line:
        line = F.when(F.length(line) > longest_line, F.substring(line, -longest_line, longest_line)).otherwise(line)
    reader = spark.read.options(ignoreCorruptFiles="false", recursiveFileLookup="true")
    lines = reader.text(globs).select("_metadata.file_path", "_metadata.file_block_start", line.alias("line"))

    def parse_splits(batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
        for split, chunks in groupby(_chunks(batches), itemgetter(0)):
            yield from parse(split, map(itemgetter(1), chunks))

    engine = Spark(spark)
    return engine.batches(lines, engine.count_partitions(lines)).stream(parse_splits)


def _chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[tuple[str, int], Any]]:
    for files, starts, lines in (batch.columns for batch in batches if len(batch)):
        is_new_split = pc.or_(pc.not_equal(files[1:], files[:-1]), pc.not_equal(starts[1:], starts[:-1]))
        for first, end in pairwise([0, *(np.flatnonzero(is_new_split) + 1).tolist(), len(lines)]):
            yield (unquote(files[first].as_py()), starts[first].as_py()), memoryview(bytes_of(lines[first:end])[0])
