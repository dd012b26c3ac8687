"""Named stages of work: how long each took, which one is running, and how far it has come."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

log = logging.getLogger("krimp_spark")

_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@dataclass(eq=False)
class Pass:
    """A pass of the threads over a known number of blocks or splits."""

    n_parts: int
    n_done: int = 0


passes: list[Pass] = []  # those that are running, the outermost first


@contextmanager
def counting(n_parts: int) -> Iterator[Pass]:
    passes.append(own := Pass(n_parts))
    try:
        yield own
    finally:
        passes.remove(own)


@contextmanager
def timing(is_apart: bool = False) -> Iterator[dict[str, float]]:
    """Collect the wall time of each stage that runs inside, and their `total`.

    The stages also count in any timing around this one, unless it `is_apart`.
    """
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        with stage("total"):
            yield seconds
    finally:
        _seconds.reset(token)
    for name, elapsed in seconds.items():
        if name != "total" and not is_apart:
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
