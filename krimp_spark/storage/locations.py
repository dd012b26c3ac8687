"""Files and folders on any file system, and globs over them."""

import ctypes
import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import IO, Any, NamedTuple

from fsspec import AbstractFileSystem

from krimp_spark.errors import InputError, OutputDiskFull
from krimp_spark.storage.filesystems import LOCAL, resolve

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's constants


@dataclass(frozen=True)
class Location:
    uri: str  # absolute, with its scheme, and not percent-encoded
    system: AbstractFileSystem = field(compare=False, repr=False)

    @classmethod
    def of(cls, path: str, spark: Any = None) -> Location:
        return cls(*resolve(path, spark))

    def __str__(self) -> str:
        return self.uri.removeprefix(LOCAL)

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.uri.rstrip('/')}/{name}", self.system)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        if re.fullmatch(r"\w+:(//[^/]*)?/?", self.uri):
            raise InputError(f"{self} is the root of its file system. Give a folder within it.")
        folder = self.uri.rpartition("/")[0]
        return Location(folder if "/" in folder.replace("//", "") else f"{folder}/", self.system)

    @property
    def is_local(self) -> bool:
        return self.uri.startswith(LOCAL)

    @property
    def needs_hadoop(self) -> bool:
        """Whether the workers' Python cannot reach it, so that Spark must do the reading and writing."""
        return self.system.protocol == "hadoop"

    @property
    def renames_atomically(self) -> bool:
        return self.uri.startswith((LOCAL, "hdfs:"))

    def contains(self, other: Location) -> bool:
        return f"{other.uri}/".startswith(f"{self.uri.rstrip('/')}/")

    def exists(self) -> bool:
        return bool(self.system.exists(str(self)))

    def is_folder(self) -> bool:
        return bool(self.system.isdir(str(self)))

    def children(self) -> list[Location]:
        return [self / name for name in sorted(map(os.path.basename, self.system.ls(str(self), detail=False)))]

    def matches(self) -> list[Location]:
        """Return itself if it exists, or else what it matches as a glob with `*`, `?`, `[a-z]` and `{a,b}`."""
        if found := list(self._matches()):
            return found
        raise InputError(f"Nothing was found at {self}. Check the path.")

    def _matches(self) -> Iterator[Location]:
        if self.exists():
            yield self
        elif choice := _ALTERNATIVES.search(self.uri):
            for text in choice[1].split(","):
                yield from Location(self.uri.replace(choice[0], text, 1), self.system)._matches()
        elif re.search(r"[*?\[]", self.uri):
            pattern = self.name.replace("[^", "[!")
            for folder in filter(Location.is_folder, self.parent._matches()):
                yield from (child for child in folder._visible_children() if fnmatchcase(child.name, pattern))

    def fixed_part(self) -> Location:
        """Return itself, or for a glob the deepest folder that all its matches share."""
        return self if self.exists() else self.parent.fixed_part()

    def files(self) -> Iterator[File]:
        """List the files at or below it, less hidden ones and Hadoop's markers."""
        status = self.system.info(str(self))
        if status["type"] != "directory":
            yield File(self, status["size"], status["mtime"], status.get("ino"))
            return
        for child in self._visible_children():
            yield from child.files()

    def _visible_children(self) -> list[Location]:
        return [each for each in self.children() if not re.fullmatch(r"\..*|_SUCCESS|_temporary", each.name)]

    def open(self) -> IO[bytes]:
        return self.system.open(str(self))

    def read(self, n_bytes: int | None = None) -> bytes:
        return self.system.cat_file(str(self), 0, n_bytes)

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """Open it for writing. Its folder must exist."""
        with self._naming_a_full_disk(), self.system.open(str(self), "wb") as stream:
            yield stream

    def write(self, content: bytes) -> None:
        self.parent.make_folder()
        with self._naming_a_full_disk():
            self.system.pipe_file(str(self), content)

    def make_folder(self) -> None:
        with self._naming_a_full_disk():
            self.system.makedirs(str(self), exist_ok=True)

    def rename(self, target: Location) -> None:
        self.system.mv(str(self), str(target))

    def exchange(self, other: Location) -> bool:
        """Swap two local folders in one step. Returns whether the operating system could do that."""
        swap = getattr(ctypes.CDLL(None), "renameat2", lambda *_: -1)
        return swap(_AT_FDCWD, os.fsencode(str(self)), _AT_FDCWD, os.fsencode(str(other)), _RENAME_EXCHANGE) == 0

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.system.rm(str(self), recursive=True)

    @contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OutputDiskFull(f"There is no room for {self}.") from None
            raise


class File(NamedTuple):
    location: Location
    size: int  # in bytes, when it was listed
    modified: float  # in seconds since 1970
    inode: int | None = None  # it stays when a local log is renamed in rotation

    @property
    def version(self) -> str:
        """A text that changes whenever the file's content does."""
        return f"{self.inode or self.location.uri} {self.size} {self.modified}"


def matching(paths: Iterable[str], spark: Any) -> list[Location]:
    return [match for path in paths for match in Location.of(path, spark).matches()]


def distinct_files(places: Iterable[Location]) -> list[File]:
    """List the files in some places by name. Each comes once, though it may be named twice or have a link."""
    files = (file for place in places for file in place.files())
    by_target = {os.path.realpath(str(file.location)): file for file in files}
    return sorted(by_target.values(), key=lambda file: file.location.uri)
