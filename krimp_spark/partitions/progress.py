"""Named stages of work: how long each took, and which one is running."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("krimp_spark")

_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def timing() -> Iterator[dict[str, float]]:
    """Collect the wall time of each stage that runs inside, and their `total`. Timings may nest."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        with stage("total"):
            yield seconds
    finally:
        _seconds.reset(token)
    for name, elapsed in seconds.items():
        if name != "total":
            _add(name, elapsed)


@contextmanager
def stage(name: str, doing: str = "") -> Iterator[None]:
    """Time a stage. `doing` is what a progress display shows meanwhile."""
    if doing:
        log.debug(doing)
    started = time.perf_counter()
    yield
    _add(name, time.perf_counter() - started)


def _add(name: str, elapsed: float) -> None:
    if (seconds := _seconds.get()) is not None:
        seconds[name] = round(seconds.get(name, 0.0) + elapsed, 3)
