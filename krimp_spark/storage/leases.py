"""One writer at a time, on any file system, and nothing that a killed run leaves behind stops the next.

Each contender writes a file of its own and keeps changing it. It goes ahead once no other file is there, so two
cannot. A file that stops changing has expired: that takes no clock but the watcher's own.
"""

import os
import socket
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from krimp_spark.errors import InputError, OutputDiskFull
from krimp_spark.partitions.progress import log
from krimp_spark.storage.locations import Location

RENEWAL_SECONDS, EXPIRY_SECONDS = 1.0, 60.0
_STORE_ERRORS = OSError, OutputDiskFull
_PREFIX, _HELD = "lease-", b"held"


class Lease:
    def __init__(self, folder: Location, subject: object) -> None:
        self.token, self._folder, self._subject = uuid.uuid4().hex[:12], folder, subject
        self._file, self._state = folder / f"{_PREFIX}{self.token}-{_machine()}-{os.getpid()}", b"wanted"
        self._turn, self._is_released, self._is_lost = threading.Lock(), threading.Event(), False

    def check(self) -> None:
        """Fail if another run has taken the lease over. Call it before a step that cannot be undone."""
        self._renew()
        if self._is_lost:
            raise InputError(f"This run stood still for so long that another took over {self._subject}. Run it again.")

    def _renew(self) -> None:
        with self._turn:
            self._is_lost = self._is_lost or not self._file.exists()
            if not self._is_lost:
                self._file.write(b"%b %d" % (self._state, time.monotonic_ns()))

    def _keep_renewing(self) -> None:
        while not self._is_released.wait(RENEWAL_SECONDS):
            with suppress(*_STORE_ERRORS):
                self._renew()

    def _await_turn(self) -> None:
        """Wait until other contenders' files have gone or expired. Of two that start at once, the lower token wins."""
        last_changes: dict[Location, tuple[bytes, float]] = {}
        while others := [f for f in self._folder.children() if f.name.startswith(_PREFIX) and f != self._file]:
            for other in others:
                with suppress(*_STORE_ERRORS):  # it may just have been released
                    content = other.read()
                    earlier, since = last_changes.setdefault(other, (content, time.monotonic()))
                    if content != earlier and (content.startswith(_HELD) or other.name < self._file.name):
                        raise InputError(
                            f"Another run is writing {self._subject}. Wait for it, or choose another folder."
                        )
                    if content != earlier:
                        last_changes[other] = content, time.monotonic()
                    elif _has_ended(other) or time.monotonic() - since > EXPIRY_SECONDS:
                        other.delete()
            log.debug("Waiting to see whether an earlier run has ended")
            time.sleep(RENEWAL_SECONDS / 4)
        self._state = _HELD
        self.check()


@contextmanager
def leased(folder: Location, subject: object) -> Iterator[Lease]:
    """Hold the lease that lives in `folder`. Messages call what it guards `subject`. An empty folder is removed."""
    lease = Lease(folder, subject)
    renewer = threading.Thread(target=lease._keep_renewing, daemon=True)
    lease._file.write(b"")
    renewer.start()
    try:
        lease._await_turn()
        yield lease
    finally:
        lease._is_released.set()
        renewer.join()
        with suppress(*_STORE_ERRORS):
            lease._file.delete()
            folder.system.rmdir(str(folder))


def _machine() -> int:
    """Return a number that is the same for all processes that can see each other."""
    namespace = "/proc/self/ns/pid"
    return zlib.crc32(f"{socket.gethostname()} {os.path.exists(namespace) and os.readlink(namespace)}".encode())


def _has_ended(lease: Location) -> bool:
    """Whether the holder was a process of this machine that no longer runs, so that it need not be waited for."""
    *_, machine, process = lease.name.split("-")
    try:
        if machine == str(_machine()):
            os.kill(int(process), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False
