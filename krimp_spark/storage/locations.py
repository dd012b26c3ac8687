"""Files and folders on any file system, and globs over them."""

import ctypes
import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import IO, Any, NamedTuple, Self

from krimp_spark.errors import InputError, OutputDiskFull
from krimp_spark.storage.filesystems import LOCAL, is_in_store, resolve
lazy from krimp_spark.storage.stores.locations import StoreLocation

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's constants

type IsWanted = Callable[[Location], bool]


@dataclass(frozen=True)
class Location:
    uri: str  # absolute, with its scheme, and not percent-encoded
    system: Any = field(compare=False, repr=False)  # an fsspec file system; a StoreLocation has none

    @classmethod
    def of(cls, path: str, spark: Any = None) -> Location:
        return StoreLocation.at(path) if is_in_store(path) else Location(*resolve(path, spark))

    def _at(self, uri: str) -> Self:
        return type(self)(uri, self.system)

    def __str__(self) -> str:
        return self.uri.removeprefix(LOCAL)

    def __truediv__(self, name: str) -> Self:
        return self._at(f"{self.uri.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        if re.fullmatch(r"\w+:(//[^/]*)?/?", self.uri):
            raise InputError(f"{self} is the root of its file system. Give a folder within it.")
        folder = self.uri.rpartition("/")[0]
        return self._at(folder if "/" in folder.replace("//", "") else f"{folder}/")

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

    def overlaps(self, other: Location) -> bool:
        return self.contains(other) or other.contains(self)

    def exists(self) -> bool:
        return bool(self.system.exists(str(self)))

    def is_folder(self) -> bool:
        return bool(self.system.isdir(str(self)))

    def children(self) -> Sequence[Location]:
        return [self / name for name in sorted(map(os.path.basename, self.system.ls(str(self), detail=False)))]

    def matches(self, is_wanted: IsWanted = bool) -> list[Location]:
        """Return itself if it exists, or else what it matches as a glob with `*`, `?`, `[a-z]` and `{a,b}`.

        A folder on the way that fails `is_wanted` is not looked into. It is returned in place of its matches.
        """
        if found := list(self._matches(is_wanted)):
            return found
        raise InputError(f"Nothing was found at {self}. Check the path.")

    def _matches(self, is_wanted: IsWanted) -> Iterator[Location]:
        if self.exists():
            yield self
        elif choice := _ALTERNATIVES.search(self.uri):
            for text in choice[1].split(","):
                yield from self._at(self.uri.replace(choice[0], text, 1))._matches(is_wanted)
        elif re.search(r"[*?\[]", self.uri):
            pattern = self.name.replace("[^", "[!")
            for folder in (each for each in self.parent._matches(is_wanted) if each.is_folder()):
                if is_wanted(folder):
                    yield from (child for child in folder._visible_children() if fnmatchcase(child.name, pattern))
                else:
                    yield folder

    def fixed_part(self) -> Location:
        """Return itself, or for a glob the deepest folder that all its matches share."""
        return self if self.exists() else self.parent.fixed_part()

    def files(self, is_wanted: IsWanted = bool) -> Iterator[File]:
        """List the files at or below it, less hidden ones and those in a folder that fails `is_wanted`."""
        status = self.system.info(str(self))
        if status["type"] != "directory":
            yield File(self, status["size"], status["mtime"], status.get("ino"))
        elif is_wanted(self):
            for child in self._visible_children():
                yield from child.files(is_wanted)

    def _visible_children(self) -> Sequence[Location]:
        return [each for each in self.children() if not is_hidden(each.name)]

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

    def delete_if_empty(self) -> None:
        with suppress(OSError):
            self.system.rmdir(str(self))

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


def is_hidden(name: str) -> bool:
    """Whether a name starts with a dot, or is one of Hadoop's markers."""
    return bool(re.fullmatch(r"\..*|_SUCCESS|_temporary|.*_\$folder\$", name))


def matching(paths: Iterable[str], spark: Any, is_wanted: IsWanted = bool) -> list[Location]:
    return [match for path in paths for match in Location.of(path, spark).matches(is_wanted)]


def distinct_files(places: Iterable[Location], is_wanted: IsWanted = bool) -> list[File]:
    """List the files in some places by name. Each comes once, though it may be named twice or have a link."""
    files = (file for place in places for file in place.files(is_wanted))
    by_target = {os.path.realpath(str(f.location)) if f.location.is_local else f.location.uri: f for f in files}
    return sorted(by_target.values(), key=lambda file: file.location.uri)
