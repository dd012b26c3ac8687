"""The stretch of time whose sessions are wanted, and the margins that must be read to know them."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.settings.schema import LogSettings

_DISORDER = 3600  # how far out of order a file's lines may be, in seconds


class Span(NamedTuple):
    """In seconds since 1970 UTC."""

    start: float = -np.inf
    end: float = np.inf

    def holds(self, times: Ints) -> Flags:
        return (times >= self.start) & (times < self.end)

    def widened(self, seconds: float) -> "Span":
        return Span(self.start - seconds, self.end + seconds)

    def hull(self, other: "Span") -> "Span":
        return Span(min(self.start, other.start), max(self.end, other.end))

    def may_meet(self, other: "Span") -> bool:
        return self.start - _DISORDER < other.end and other.start < self.end + _DISORDER


ALWAYS, NEVER = Span(), Span(np.inf, -np.inf)


def wanted(settings: LogSettings) -> Span:
    since, until = settings.since, settings.until
    return Span(settings.seconds(since) if since else -np.inf, settings.seconds(until) if until else np.inf)


def needed(settings: LogSettings) -> Span:
    """Whether activity is cut depends on its whole length, but only up to the longest session and one pause."""
    pauses = 60 * settings.idle_minutes * (1 + settings.has_own_keys)  # a view may take its key from a later one
    return wanted(settings).widened(3600 * settings.max_session_hours + pauses + 1)
