"""Paths on any file system that Spark can reach: through Hadoop, or directly if they are on this machine."""

import ctypes
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession

from krimp_spark.engine.cluster import has_jvm, is_local_mode
from krimp_spark.errors import InputError
from krimp_spark.settings.schema import SparkSettings

_GLOB_CHARACTER = re.compile(r"([*?\[\]{}\\])")
_COMPRESSED = (".gz", ".gzip", ".bz2", ".deflate", ".snappy")
_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


@dataclass(frozen=True)
class Location:
    spark: SparkSession = field(compare=False, repr=False)
    uri: str  # absolute, with its scheme, and not percent-encoded

    @staticmethod
    def of(spark: Any, path: str) -> "Location":
        """Without a session, or over Spark Connect, only this machine's paths can be reached."""
        if not path:
            raise InputError("A path is empty. Give a file or a folder.")
        if has_jvm(spark):
            given = Location(spark, path)
            path = given._system.makeQualified(given._path).toString()
        elif "://" in path and not path.startswith("file:"):
            raise InputError(f"Only a SparkSession with its own JVM can reach {path}. Give a local path.")
        if path.startswith("file:") or not has_jvm(spark):
            return _LocalLocation(spark, "file:" + os.path.realpath(path.removeprefix("file:")))
        return Location(spark, path)

    @staticmethod
    def reported(spark: SparkSession, url: str) -> "Location":
        """A file as Spark names it in metadata and in errors."""
        return Location.of(spark, unquote(url))

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    def __truediv__(self, name: str) -> "Location":
        return type(self)(self.spark, f"{self.uri.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        if (parent := self._path.getParent()) is None:
            raise InputError(f"{self} is the root of its file system. Give a folder within it.")
        return Location(self.spark, parent.toString())

    @property
    def for_reader(self) -> str:
        """Spark's readers take every path for a glob."""
        return _GLOB_CHARACTER.sub(r"\\\1", self.uri)

    @property
    def is_on_driver(self) -> bool:
        """Whether it is on a disk that the driver shares with all workers, as in local mode."""
        return self.uri.startswith("file:") and is_local_mode(self.spark)

    def spares_spark(self, settings: SparkSettings) -> bool:
        """Whether the driver's threads may do all the work that ends here."""
        return self.is_on_driver and not settings.partitions

    @property
    def is_compressed(self) -> bool:
        return self.name.endswith(_COMPRESSED)

    @property
    def renames_atomically(self) -> bool:
        return self.uri.startswith(("file:", "hdfs:"))

    def fixed_part(self) -> "Location":
        """Itself, or for a glob the deepest folder that all its matches share."""
        return self if self.exists() else self.parent.fixed_part()

    def contains(self, other: "Location") -> bool:
        return f"{other.uri}/".startswith(f"{self.uri.rstrip('/')}/")

    def exists(self) -> bool:
        return bool(self._system.exists(self._path))

    def is_folder(self) -> bool:
        return bool(self._system.isDirectory(self._path))

    def status(self) -> tuple[int, float]:
        """Its size, and when it last changed, in seconds since 1970."""
        status = self._system.getFileStatus(self._path)
        return status.getLen(), status.getModificationTime() / 1000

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

    def excerpts(self, offsets: Sequence[int], size: int) -> list[bytes]:
        """Of what it holds once unpacked. A compressed file can only be read from its start."""
        stream = self._system.open(self._path)
        try:
            if self.is_compressed:
                stream = _codecs(self.spark).getCodec(self._path).createInputStream(stream)
                return [bytes(stream.readNBytes(size))]
            return [bytes(stream.seek(offset) or stream.readNBytes(size)) for offset in offsets]
        finally:
            stream.close()

    def write(self, content: bytes) -> None:
        stream = self._system.create(self._path, True)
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

    def exchange(self, other: "Location") -> bool:
        """Swap two folders in one step, if the file system can."""
        return False

    def delete(self, recursively: bool = True) -> None:
        self._system.delete(self._path, recursively)

    def _sorted(self, statuses: Any) -> list["Location"]:
        return [type(self)(self.spark, uri) for uri in sorted(status.getPath().toString() for status in statuses)]

    @cached_property
    def _path(self) -> Any:
        return _hadoop_path(self.spark)(self.uri)

    @cached_property
    def _system(self) -> Any:
        system = self._path.getFileSystem(self.spark._jsc.hadoopConfiguration())
        # Locally, skip the layer that keeps checksum files and refuses a file edited by hand.
        return system.getRawFileSystem() if system.getScheme() == "file" else system


class _LocalLocation(Location):
    """A hundred times as fast as asking the JVM, and it works without one."""

    @property
    def parent(self) -> Location:
        return _LocalLocation(self.spark, f"file:{os.path.dirname(str(self))}")

    def exists(self) -> bool:
        return os.path.exists(str(self))

    def is_folder(self) -> bool:
        return os.path.isdir(str(self))

    def status(self) -> tuple[int, float]:
        status = os.stat(str(self))
        return status.st_size, status.st_mtime

    def children(self) -> list[Location]:
        return [self / name for name in sorted(os.listdir(str(self)))]

    def read(self, most: int = -1) -> bytes:
        with open(str(self), "rb") as file:
            return file.read(most)

    def write(self, content: bytes) -> None:
        self.parent.make_folder()
        Path(str(self)).write_bytes(content)

    def make_folder(self) -> None:
        os.makedirs(str(self), exist_ok=True)

    def rename(self, target: Location) -> None:
        os.rename(str(self), str(target))

    def exchange(self, other: Location) -> bool:
        swap = getattr(ctypes.CDLL(None), "renameat2", None)
        return bool(swap) and swap(_HERE, os.fsencode(str(self)), _HERE, os.fsencode(str(other)), _EXCHANGE) == 0  # type: ignore[misc]

    def delete(self, recursively: bool = True) -> None:
        with suppress(FileNotFoundError):
            (os.remove if not self.is_folder() else shutil.rmtree if recursively else os.rmdir)(str(self))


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
    by_target = {os.path.realpath(str(file)) if file.uri.startswith("file:") else file.uri: file for file in files}
    return sorted(by_target.values(), key=lambda file: file.uri)


def refuse_skipped(files: list[Location]) -> None:
    """Spark passes over some names without a word."""
    for file in files:
        if file.name.startswith(("_", ".")) or file.name.endswith("._COPYING_"):
            raise InputError(f"Spark cannot read {file}: it skips names that start with _ or a dot. Rename it.")
