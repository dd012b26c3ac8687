"""Progress on stderr: a live line on a terminal, and a line now and then in a log."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event
from rich.console import Console
from rich.text import Text

from krimp_spark.partitions.interface import Engine
from krimp_spark.partitions.progress import log, passes

_SECONDS_BETWEEN_LINES = 10


class _Display(logging.Handler):
    """Debug records say what is being done, and the others are printed."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.status = self.console.status("")
        self.tracker = engine.spark and engine.spark.sparkContext.statusTracker()
        self.doing, self.since = "Starting", time.monotonic()
        self.last_line = self.since
        self.done, self.compiler = threading.Event(), _Compiler()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.DEBUG:
            self.doing, self.since = record.getMessage(), time.monotonic()
        else:
            self._print(record.getMessage())

    def follow(self) -> None:
        while not self.done.wait(0.5):
            if self.console.is_terminal:
                self.status.update(Text(self._state()))
            elif time.monotonic() - self.last_line >= _SECONDS_BETWEEN_LINES:
                self._print(self._state())

    def _print(self, line: str) -> None:
        self.console.print(line)
        self.last_line = time.monotonic()

    def _state(self) -> str:
        details = [f"{time.monotonic() - self.since:.0f} s"]
        if self.compiler.is_busy:
            details.append("compiling kernels, which only a first run does")
        if self.tracker:
            stages = filter(None, map(self.tracker.getStageInfo, self.tracker.getActiveStageIds()))
            details += [f"{own.numTasks - own.numCompletedTasks} of {own.numTasks} tasks left" for own in stages]
        details += [f"{own.n_parts - own.n_done} of {own.n_parts} parts left" for own in passes[:1] if own.n_parts > 1]
        return f"{self.doing} ({', '.join(details)})"


class _Compiler(event.Listener):
    """numba tells this whenever it compiles a function that its cache lacks."""

    depth = 0

    @property
    def is_busy(self) -> bool:
        return self.depth > 0

    def on_start(self, _event: object) -> None:
        self.depth += 1

    def on_end(self, _event: object) -> None:
        self.depth -= 1


@contextmanager
def showing_progress(engine: Engine) -> Iterator[None]:
    display = _Display(engine)
    follower = threading.Thread(target=display.follow, daemon=True)
    log.setLevel(logging.DEBUG)
    log.addHandler(display)
    follower.start()
    try:
        with display.status, event.install_listener("numba:compile", display.compiler):
            yield
    finally:
        display.done.set()
        follower.join()
        log.removeHandler(display)
