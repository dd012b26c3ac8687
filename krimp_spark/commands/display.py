"""Progress on stderr: a live line on a terminal, and a line now and then in a log."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from krimp_spark.partitions.interface import Engine
from krimp_spark.partitions.progress import log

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
        self.done = threading.Event()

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
        stages = filter(None, map(self.tracker.getStageInfo, self.tracker.getActiveStageIds())) if self.tracker else ()
        tasks = "".join(f", {stage.numCompletedTasks} of {stage.numTasks} tasks" for stage in stages)
        return f"{self.doing} ({time.monotonic() - self.since:.0f} s{tasks})"


@contextmanager
def showing_progress(engine: Engine) -> Iterator[None]:
    display = _Display(engine)
    follower = threading.Thread(target=display.follow, daemon=True)
    log.setLevel(logging.DEBUG)
    log.addHandler(display)
    follower.start()
    try:
        with display.status:
            yield
    finally:
        display.done.set()
        follower.join()
        log.removeHandler(display)
