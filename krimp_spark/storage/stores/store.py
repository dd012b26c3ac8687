"""The few requests that the product makes of an object store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import IO, NamedTuple


class Entry(NamedTuple):
    """An object in a listing or, if its key ends in a slash, a prefix that stands for a folder."""

    key: str
    size: int = 0
    modified: float = 0.0  # in seconds since 1970
    version: str = ""  # its ETag or generation


class Fault(Enum):
    """Why a request failed, in words that follow "cannot be used:". None of them names an endpoint or a credential."""

    NO_BUCKET = "its bucket or container does not exist. Check the name"
    NO_OBJECT = "it has disappeared. Run again"
    CHANGED = "it changed or disappeared while it was read. Run again"
    NO_CREDENTIALS = "no credentials were found. Set them in the environment of the driver and of any executors"
    REFUSED = "the store refused the credentials, or they do not allow this. Check them and their permissions"
    UNREACHABLE = "the store cannot be reached. Check the endpoint and the network"
    BUSY = "the store keeps failing or throttling requests. Run again later"
    OTHER = "the store refused the request"

    @classmethod
    def of_status(cls, status: int) -> Fault:
        by_status = {401: cls.REFUSED, 403: cls.REFUSED, 404: cls.NO_OBJECT, 412: cls.CHANGED, 416: cls.CHANGED}
        is_passing = status in (408, 429) or (status >= 500 and status != 501)  # 501 means "not implemented"
        return by_status.get(status, cls.BUSY if is_passing else cls.OTHER)


class Store(ABC):
    """One bucket. Each method may be called again if it fails, and its library makes no retries of its own."""

    TIMEOUTS = 5, 60  # seconds to connect, and to wait for more bytes

    @abstractmethod
    def page(self, prefix: str, token: str | None) -> tuple[list[Entry], str | None]:
        """List a page of what starts with `prefix`, down to the next slash. Also return the next page's token."""

    @abstractmethod
    def get(self, key: str, start: int, end: int | None, version: str) -> bytes:
        """Return a range of an object's bytes. Unless `version` is empty, the object must still have it."""

    @abstractmethod
    def put(self, key: str, content: IO[bytes], only_if_absent: bool) -> None:
        """Write an object in one step. A failed condition is `Fault.CHANGED`."""

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None:
        """Delete up to 1,000 objects. One that is absent is no error."""

    @staticmethod
    @abstractmethod
    def fault(error: Exception) -> tuple[Fault, str] | None:
        """Explain an error of the store's library, with the store's own code for it. None if it is no such error."""

    def start_upload(self, key: str, content: IO[bytes]) -> str:
        """Write an object, if possible so that nobody sees it yet. Returns what `finish_upload` needs to show it."""
        self.put(key, content, only_if_absent=False)
        return ""

    def finish_upload(self, key: str, upload: str) -> None:  # noqa: B027
        """Make an object visible. Its bytes are not sent or copied again."""

    def abandon_uploads(self, prefix: str, mark: str) -> None:  # noqa: B027
        """Free the unfinished uploads whose keys start with `prefix` and contain `mark`."""


def blocks_of(content: IO[bytes]) -> Iterator[bytes]:
    """Cut an upload into the pieces that are sent in one request each."""
    return iter(lambda: content.read(32 << 20), b"")
