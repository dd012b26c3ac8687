"""Paths on any file system that Spark can reach, through Hadoop."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession

from krimp_spark.errors import InputError

_GLOB_CHARACTER = re.compile(r"([*?\[\]{}\\])")


@dataclass(frozen=True)
class Location:
    spark: SparkSession = field(compare=False, repr=False)
    uri: str  # absolute, with its scheme, and not percent-encoded

    @classmethod
    def of(cls, spark: SparkSession, path: str) -> "Location":
        if not path:
            raise InputError("A path is empty. Give a file or a folder.")
        given = cls(spark, path)
        return cls(spark, _resolved(given._system.makeQualified(given._path).toString()))

    @classmethod
    def reported(cls, spark: SparkSession, url: str) -> "Location":
        """A file as Spark names it in metadata and in errors."""
        return cls.of(spark, unquote(url))

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    def __truediv__(self, name: str) -> "Location":
        return Location(self.spark, f"{self.uri.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.spark, self._path.getParent().toString())

    @property
    def for_reader(self) -> str:
        """Spark's readers take every path for a glob."""
        return _GLOB_CHARACTER.sub(r"\\\1", self.uri)

    @property
    def is_on_driver(self) -> bool:
        """Whether it is on a disk that the driver shares with all workers, as in local mode."""
        return self.uri.startswith("file:") and bool(
            re.fullmatch(r"local(\[.*\])?", str(self.spark.sparkContext.master))
        )

    def fixed_part(self) -> "Location":
        """Itself, or for a glob the deepest folder that all its matches share."""
        return self if self.exists() else self.parent.fixed_part()

    def contains(self, other: "Location") -> bool:
        return f"{other.uri}/".startswith(f"{self.uri.rstrip('/')}/")

    def exists(self) -> bool:
        return bool(self._system.exists(self._path))

    def is_folder(self) -> bool:
        return bool(self._system.isDirectory(self._path))

    def children(self) -> list["Location"]:
        return self._sorted(self._system.listStatus(self._path))

    def matches(self) -> list["Location"]:
        """Itself if it exists, or else what it matches as a glob."""
        found = [self] if self.exists() else self._sorted(self._system.globStatus(self._path) or [])
        if not found:
            raise InputError(f"Nothing was found at {self}. Check the path.")
        return found

    def files(self) -> Iterator["Location"]:
        """The files at or below it, less hidden ones and Hadoop's markers."""
        if not self.is_folder():
            yield self
            return
        for child in self.children():
            if not child.name.startswith(".") and child.name not in ("_SUCCESS", "_temporary"):
                yield from child.files()

    def read(self, most: int = 2**31 - 16) -> bytes:
        stream = self._system.open(self._path)
        try:
            return bytes(stream.readNBytes(most))
        finally:
            stream.close()

    @property
    def is_compressed(self) -> bool:
        return self._codec is not None

    def status(self) -> tuple[int, float]:
        """Its size, and when it last changed, in seconds since 1970."""
        status = self._system.getFileStatus(self._path)
        return status.getLen(), status.getModificationTime() / 1000

    def excerpts(self, offsets: Sequence[int], size: int) -> list[bytes]:
        """Of what it holds once unpacked. A compressed file can only be read from its start."""
        stream = self._system.open(self._path)
        try:
            if self._codec:
                stream = self._codec.createInputStream(stream)
                return [bytes(stream.readNBytes(size))]
            return [bytes(stream.seek(offset) or stream.readNBytes(size)) for offset in offsets]
        finally:
            stream.close()

    def write(self, content: bytes) -> None:
        stream = self._system.create(self._path, False)
        try:
            stream.write(bytearray(content))
        finally:
            stream.close()

    def make_folder(self) -> None:
        if not self._system.mkdirs(self._path):
            raise InputError(f"Could not create {self}. Check the path and its permissions.")

    def rename(self, target: "Location") -> None:
        if not self._system.rename(self._path, target._path):
            raise InputError(f"Could not move {self} to {target}. Check the permissions of both.")

    def delete(self) -> None:
        self._system.delete(self._path, True)

    def _sorted(self, statuses: Any) -> list["Location"]:
        return [Location(self.spark, uri) for uri in sorted(status.getPath().toString() for status in statuses)]

    @cached_property
    def _path(self) -> Any:
        return _hadoop_path(self.spark)(self.uri)

    @cached_property
    def _codec(self) -> Any:
        return _codecs(self.spark).getCodec(self._path)

    @cached_property
    def _system(self) -> Any:
        system = self._path.getFileSystem(self.spark._jsc.hadoopConfiguration())
        # Locally, skip the layer that keeps checksum files and refuses a file edited by hand.
        return system.getRawFileSystem() if system.getScheme() == "file" else system


@cache
def _hadoop_path(spark: SparkSession) -> Any:
    return getattr(spark._jvm, "org.apache.hadoop.fs.Path")


@cache
def _codecs(spark: SparkSession) -> Any:
    factory = getattr(spark._jvm, "org.apache.hadoop.io.compress.CompressionCodecFactory")
    return factory(spark._jsc.hadoopConfiguration())


def matching(spark: SparkSession, paths: Iterable[str]) -> list[Location]:
    return [match for path in paths for match in Location.of(spark, path).matches()]


def distinct_files(places: Iterable[Location]) -> list[Location]:
    """Each file once, though it may be named twice or have a link beside it."""
    files = (file for place in places for file in place.files())
    by_target = {_resolved(file.uri): file for file in files}
    return sorted(by_target.values(), key=lambda file: file.uri)


def _resolved(uri: str) -> str:
    return "file:" + os.path.realpath(uri.removeprefix("file:")) if uri.startswith("file:") else uri


def refuse_skipped(files: list[Location]) -> None:
    """Spark passes over some names without a word."""
    for file in files:
        if file.name.startswith(("_", ".")) or file.name.endswith("._COPYING_"):
            raise InputError(f"Spark cannot read {file}: it skips names that start with _ or a dot. Rename it.")
