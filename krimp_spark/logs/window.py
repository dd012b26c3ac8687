"""The stretch of time whose sessions are wanted, and the margins that must be read to know them."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.settings.logs import LogSettings

HOUR, DAY = 3600, 86_400


class Span(NamedTuple):
    """In seconds since 1970 UTC."""

    start: float = -np.inf
    end: float = np.inf

    @classmethod
    def of_hour(cls, hour: int) -> Span:
        """Return the span of an hour that is counted from 1970."""
        return cls(hour * HOUR, (hour + 1) * HOUR)

    def holds(self, times: Ints) -> Flags:
        return (times >= self.start) & (times < self.end)

    def widened(self, seconds: float) -> Span:
        return Span(self.start - seconds, self.end + seconds)

    def hull(self, other: Span) -> Span:
        return Span(min(self.start, other.start), max(self.end, other.end))

    def covers(self, other: Span) -> bool:
        return self.start <= other.start and other.end <= self.end

    def meets(self, other: Span) -> bool:
        return self.start <= other.end and other.start <= self.end


ALWAYS, NEVER = Span(), Span(np.inf, -np.inf)


def wanted(settings: LogSettings) -> Span:
    since, until = settings.since, settings.until
    return Span(settings.seconds(since) if since else -np.inf, settings.seconds(until) if until else np.inf)


def needed(settings: LogSettings, history_days: int = 0) -> Span:
    """Whether activity is cut depends on its whole length, but only up to the longest session and one pause.

    Whether a request is a view rests on those within one more pause, and so does a key that it takes from another.
    """
    pauses = 60 * settings.idle_minutes * (2 + settings.has_own_keys)
    start, end = wanted(settings).widened(HOUR * settings.max_session_hours + pauses + 1)
    return Span(start - DAY * history_days, end)
