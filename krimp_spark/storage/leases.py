"""One writer at a time, on any file system, and nothing that a killed run leaves behind stops the next.

Each contender writes a file of its own and keeps changing it. It goes ahead once no other file is there, so two
cannot. A file that stops changing has expired: that takes no clock but the watcher's own.

In an object store the files are numbered, and a contender takes the next number by a conditional write. Of several
that start at once, all but one are then refused by the store itself.
"""

import json
import os
import socket
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from krimp_spark.errors import InputError, OutputDiskFull, StoreError
from krimp_spark.partitions.progress import log
from krimp_spark.storage.locations import Location
from krimp_spark.storage.stores.locations import StoreLocation

RENEWAL_SECONDS, EXPIRY_SECONDS = 2.0, 60.0  # Google's store takes one write a second to a key
_ERRORS = OSError, OutputDiskFull, StoreError
_PREFIX = "lease-"


class Lease:
    def __init__(self, folder: Location, subject: object) -> None:
        self.token, self._folder, self._subject = uuid.uuid4().hex[:12], folder, subject
        self._file, self._is_held = folder / f"{_PREFIX}by-{self.token}", False
        self._turn, self._is_released, self._is_lost = threading.Lock(), threading.Event(), False

    def check(self) -> None:
        """Fail if another run has taken the lease over. Call it before a step that cannot be undone."""
        self._renew()
        if self._is_lost:
            raise InputError(f"This run stood still for so long that another took over {self._subject}. Run it again.")

    def _content(self) -> bytes:
        holder = {"token": self.token, "machine": _machine(), "process": os.getpid()}
        return json.dumps(holder | {"is_held": self._is_held, "renewed": time.monotonic_ns()}).encode()

    def _contenders(self) -> list[Location]:
        return [each for each in self._folder.children() if each.name.startswith(_PREFIX)]

    def _refusal(self) -> InputError:
        return InputError(f"Another run is writing {self._subject}. Wait for it, or choose another folder.")

    def _create(self) -> None:
        if isinstance(self._folder, StoreLocation):
            numbers = [int(number) for each in self._contenders() if (number := each.name[len(_PREFIX) :]).isdigit()]
            numbered = self._folder / f"{_PREFIX}{max(numbers, default=0) + 1:09}"
            with suppress(StoreError):  # a store without conditional writes gets a file named by the token
                if not numbered.write_if_absent(self._content()):
                    raise self._refusal()
                self._file = numbered
                return
        self._file.write(self._content())

    def _is_own(self) -> bool:
        """A number can be taken again once its file has expired, so the name alone does not tell."""
        with suppress(FileNotFoundError):
            return self.token.encode() in self._file.read()
        return False

    def _renew(self) -> None:
        with self._turn:
            self._is_lost = self._is_lost or not self._is_own()
            if not self._is_lost:
                self._file.write(self._content())

    def _keep_renewing(self) -> None:
        while not self._is_released.wait(RENEWAL_SECONDS):
            with suppress(*_ERRORS):
                self._renew()

    def _await_turn(self) -> None:
        """Wait until other contenders' files have gone or expired. Of two that both wait, the first by name wins."""
        last_changes: dict[Location, tuple[bytes, float]] = {}
        while others := [each for each in self._contenders() if each != self._file]:
            for other in others:
                with suppress(OSError):  # it may just have been released
                    content = other.read()
                    earlier, since = last_changes.setdefault(other, (content, time.monotonic()))
                    if content != earlier and (_parsed(content).get("is_held") or other.name < self._file.name):
                        raise self._refusal()
                    if content != earlier:
                        last_changes[other] = content, time.monotonic()
                    elif _has_ended(_parsed(content)) or time.monotonic() - since > EXPIRY_SECONDS:
                        other.delete()
            log.debug("Waiting to see whether an earlier run has ended")
            time.sleep(RENEWAL_SECONDS / 8)
        self._is_held = True
        self._renew()
        if self._is_lost:
            raise self._refusal()


@contextmanager
def leased(folder: Location, subject: object) -> Iterator[Lease]:
    """Hold the lease that lives in `folder`. Messages call what it guards `subject`. An empty folder is removed."""
    lease = Lease(folder, subject)
    renewer = threading.Thread(target=lease._keep_renewing, daemon=True)
    lease._create()
    renewer.start()
    try:
        lease._await_turn()
        yield lease
    finally:
        lease._is_released.set()
        renewer.join()
        with suppress(*_ERRORS):
            if lease._is_own():
                lease._file.delete()
            folder.delete_if_empty()


def _parsed(content: bytes) -> dict[str, int]:
    """A file that is just being written may be empty."""
    with suppress(ValueError):
        return json.loads(content)
    return {}


def _machine() -> int:
    """Return a number that is the same for all processes that can see each other."""
    namespace = "/proc/self/ns/pid"
    return zlib.crc32(f"{socket.gethostname()} {os.path.exists(namespace) and os.readlink(namespace)}".encode())


def _has_ended(holder: dict[str, int]) -> bool:
    """Whether the holder was a process of this machine that no longer runs, so that it need not be waited for."""
    try:
        if holder.get("machine") == _machine():
            os.kill(holder["process"], 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False
