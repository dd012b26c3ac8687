"""Objects and prefixes as files and folders. A folder exists if some key lies below it."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import IO, Any

from krimp_spark.errors import InputError, ObjectChanged
from krimp_spark.storage.locations import File, IsWanted, Location, is_hidden
from krimp_spark.storage.stores.requests import CONCURRENCY, request
from krimp_spark.storage.stores.store import Entry

PARTS = "_parts.json"  # in a table's folder: the files that belong to it, among any that another run has put there
SMALL_BYTES = 4 << 20  # an object up to this size is fetched whole
_DRAFT = re.compile(r"/\.([^/]+)\.work/draft-(\w+)")


@dataclass(frozen=True)
class StoreLocation(Location):
    """One that comes from a listing has its `entry`, and can be read only as long as the object stays as it was."""

    entry: Entry | None = field(default=None, compare=False, repr=False)
    content: bytes | None = field(default=None, compare=False, repr=False)  # if it was fetched ahead

    @classmethod
    def at(cls, url: str) -> StoreLocation:
        if re.match(r"\w+://[^/]*:|.*\?.*sig(nature)?=", url, re.IGNORECASE):
            raise InputError(
                "A URL holds a port or a secret. Give the endpoint and the credentials in the environment."
            )
        if not re.match(r"\w+://[^/]", url):
            raise InputError(f"{url} names no bucket. Write it as {url.partition(':')[0]}://bucket/folder.")
        return cls(url.rstrip("/"), None)

    @property
    def key(self) -> str:
        return self.uri.partition("://")[2].partition("/")[2]

    @property
    def needs_hadoop(self) -> bool:
        return False

    @property
    def published(self) -> StoreLocation:
        """Where a place in a draft will be once that is published. Any other place is itself."""
        return self._at(_DRAFT.sub(r"/\1", self.uri))

    @property
    def draft_token(self) -> str:
        return next((found[2] for found in _DRAFT.finditer(self.uri)), "")

    def exists(self) -> bool:
        return self._found() is not None

    def is_folder(self) -> bool:
        return (entry := self._found()) is not None and entry.key.endswith("/")

    def children(self) -> Sequence[StoreLocation]:
        return [self / each.name for each in self._listed()]

    def _visible_children(self) -> Sequence[StoreLocation]:
        children = self._listed()
        if PARTS in (each.name for each in children):
            folder, listed = self.published, json.loads((self / PARTS).read())
            return [replace(folder / name, entry=Entry(name, size)) for name, size, _ in listed]
        return [each for each in children if not is_hidden(each.name)]

    def files(self, is_wanted: IsWanted = bool) -> Iterator[File]:
        for each in self._walk(lambda folder: folder._visible_children() if is_wanted(folder) else ()):
            assert each.entry
            yield File(each, each.entry.size, each.entry.modified)

    def objects(self) -> Iterator[StoreLocation]:
        """List every object at or below it, hidden or not."""
        return self._walk(StoreLocation._listed)

    def fetched(self) -> StoreLocation:
        return replace(self, content=self.read())

    def open(self) -> IO[bytes]:
        if (entry := self._found()) is None:
            raise FileNotFoundError(None, "it does not exist, or has disappeared", self.uri)
        if entry.size <= SMALL_BYTES:
            return io.BytesIO(self.read())
        return io.BufferedReader(_Ranges(self.uri, entry), SMALL_BYTES // 2)

    def read(self, n_bytes: int | None = None) -> bytes:
        if self.content is not None or (self.entry and not self.entry.size):  # a range of nothing would be refused
            return (self.content or b"")[:n_bytes]
        return request(
            self.uri, lambda store, key: store.get(key, 0, n_bytes, self.entry.version if self.entry else "")
        )

    def write(self, content: bytes) -> None:
        request(self.uri, lambda store, key: store.put(key, io.BytesIO(content), only_if_absent=False))

    def write_if_absent(self, content: bytes) -> bool:
        """Return whether it now holds this content. A try whose answer was lost may have written it already."""
        try:
            request(self.uri, lambda store, key: store.put(key, io.BytesIO(content), only_if_absent=True))
        except ObjectChanged:
            return self.exists() and self.read() == content
        return True

    def make_folder(self) -> None:
        """A store has none to make."""

    def delete_if_empty(self) -> None:
        """A store keeps no empty folder."""

    def delete(self) -> None:
        delete_objects(list(self.objects()))

    def _found(self) -> Entry | None:
        """A listing tells of an object, a folder and a missing bucket alike, in one request."""
        if self.entry:
            return self.entry
        if not self.key:  # the bucket itself
            return Entry("/") if any(self._entries("")) else None
        return next((entry for entry in self._entries(self.key) if entry.key in (self.key, f"{self.key}/")), None)

    def _entries(self, prefix: str) -> Iterator[Entry]:
        token: str | None = None
        while True:
            entries, token = request(self.uri, lambda store, _: store.page(prefix, token))  # noqa: B023
            yield from sorted(entries, key=lambda entry: not entry.key.endswith("/"))  # a folder outranks its marker
            if not token:
                return

    def _listed(self) -> list[StoreLocation]:
        """Return its children with their entries. Some tools mark a folder with an empty object, which is left out."""
        bucket, prefix = self.uri.removesuffix(self.key).rstrip("/"), f"{self.key}/" if self.key else ""
        entries = {entry.key: entry for entry in self._entries(prefix) if entry.key != prefix}
        return [
            StoreLocation(f"{bucket}/{key.removesuffix('/')}", None, entry)
            for key, entry in sorted(entries.items())
            if entry.size or f"{key}/" not in entries or key.endswith("/")
        ]

    def _walk(self, children_of: Callable[[StoreLocation], Sequence[StoreLocation]]) -> Iterator[StoreLocation]:
        """Yield the objects level by level. The folders of a level are listed at once."""
        level = [replace(self, entry=entry)] if (entry := self._found()) else []
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            while level:
                yield from (each for each in level if not each.is_folder())
                level = [
                    child for own in pool.map(children_of, filter(StoreLocation.is_folder, level)) for child in own
                ]


def delete_objects(objects: Iterable[StoreLocation]) -> None:
    """Delete objects of one bucket, a thousand to a request."""
    for batch in batched(objects, 1000, strict=False):
        keys = [each.key for each in batch]
        request(batch[0].uri, lambda store, _: store.delete(keys))  # noqa: B023


class _Ranges(io.RawIOBase):
    """A large object as a stream. Each read is a request."""

    def __init__(self, uri: str, entry: Entry) -> None:
        self._uri, self._entry, self._position = uri, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._entry.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._entry.size)
        if start >= end:
            return 0
        content = request(self._uri, lambda store, key: store.get(key, start, end, self._entry.version))
        buffer[: len(content)], self._position = content, start + len(content)
        return len(content)
