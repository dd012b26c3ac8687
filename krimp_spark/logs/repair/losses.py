"""Declared gaps as losses. Gaps may overlap, so time is cut wherever one starts or ends.

A `Loss` is one combination of gaps, with all the stretches of time in which just those were in force.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.randomness import uniforms
from krimp_spark.logs.repair.records import Records
from krimp_spark.logs.sessions.rows import VIEW
from krimp_spark.logs.window import Span
from krimp_spark.settings.logs import Gap

MOST_SECTIONS, MOST_LOSSES = 64, 200
WHOLE_SITE = -1
FOR_EVER = 2**40  # seconds


class Cause(NamedTuple):
    """A gap without its times."""

    section: int  # the bit of its paths in the records, or WHOLE_SITE
    lost: float
    takes_visitors: bool  # and not single lines

    def hits(self, records: Records) -> Flags:
        if self.section == WHOLE_SITE:
            return np.ones(len(records), bool)
        return (records["sections"] >> np.uint64(self.section) & np.uint64(1)).astype(bool)


class Stretches(NamedTuple):
    """Stretches of time that do not overlap, in order. Times are in seconds since 1970, and ends are exclusive."""

    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, spans: Sequence[tuple[float, float]]) -> Stretches:
        """Join spans that overlap or touch."""
        edges: list[list[float]] = []
        for start, end in sorted(spans):
            if edges and start <= edges[-1][1]:
                edges[-1][1] = max(edges[-1][1], end)
            else:
                edges.append([start, end])
        return cls(*np.clip(np.reshape(edges, (-1, 2)), -FOR_EVER, FOR_EVER).astype(np.int64).T)

    def distance_to_next(self, times: Ints) -> Ints:
        """Return the seconds until a stretch starts, or 0 within one."""
        return np.maximum(np.append(self.starts, 2 * FOR_EVER)[np.searchsorted(self.ends, times, "right")] - times, 0)

    def distance_from_last(self, times: Ints) -> Ints:
        """Return the seconds since the last second of a stretch, or 0 within one."""
        return np.maximum(
            times + 1 - np.append(-2 * FOR_EVER, self.ends)[np.searchsorted(self.starts, times, "right")], 0
        )

    def hold(self, times: Ints) -> Flags:
        return self.distance_to_next(times) == 0

    def distance(self, times: Ints) -> Ints:
        return np.minimum(self.distance_to_next(times), self.distance_from_last(times))


ALWAYS = Stretches.of([(-FOR_EVER, FOR_EVER)])


class Loss(NamedTuple):
    causes: tuple[Cause, ...]
    stretches: Stretches
    doubt: float = 0.0  # the standard error of what was lost, relative to it, where that share is only estimated

    @property
    def is_total(self) -> bool:
        """Whether nothing at all was logged."""
        return any(cause.section == WHOLE_SITE and cause.lost == 1 for cause in self.causes)

    def chances_to_survive(self, records: Records) -> Floats:
        """Return each line's chance to be logged, were it within a stretch."""
        chances = np.ones(len(records))
        for cause in self.causes:
            chances[cause.hits(records)] *= 1 - cause.lost
        return chances

    def chances_to_vanish(self, views: Records, firsts: Ints) -> Floats:
        """Return, for the sessions that start at `firsts`, the chance that none of their views is logged."""
        by_line = Loss(tuple(cause for cause in self.causes if not cause.takes_visitors), self.stretches)
        chances = np.multiply.reduceat(1 - by_line.chances_to_survive(views), firsts)
        for cause in (cause for cause in self.causes if cause.takes_visitors):
            chances += (1 - chances) * cause.lost * np.logical_and.reduceat(cause.hits(views), firsts)
        return chances

    def survivors(self, records: Records, random: np.random.Generator) -> Flags:
        """Ampute: draw which records would still be logged. A trace survives if any of its lines does."""
        chances = np.ones(len(records))
        for cause in self.causes:
            if cause.takes_visitors:
                draws = uniforms(np.array(records["stream"]).view(np.uint64), int(random.integers(2**31)))
                chances[cause.hits(records) & (draws < cause.lost)] = 0
            else:
                chances[cause.hits(records)] *= 1 - cause.lost
        traces = np.flatnonzero(records["kind"] != VIEW)
        chances[traces] = 1 - (1 - chances[traces]) ** records["count"][traces]
        return (random.random(len(records)) < chances) | ~self.stretches.hold(records["time"])


def sections_of(gaps: Sequence[Gap]) -> list[tuple[str, ...]]:
    """Return the distinct lists of paths. A list's place is its bit in the records."""
    sections = sorted({gap.paths for gap in gaps if not gap.whole_site})
    if len(sections) > MOST_SECTIONS:
        raise InputError(f"The gaps have over {MOST_SECTIONS} different lists of paths. Repair fewer days at a time.")
    return sections


def losses_of(gaps: Sequence[Gap], doubts: Sequence[float], within: Span) -> list[Loss]:
    """Each gap's `lost` must be a number. `doubts` has the relative standard error of each."""
    sections, spans = sections_of(gaps), [gap.seconds for gap in gaps]
    edges = sorted({min(max(edge, within.start), within.end) for span in spans for edge in span})
    stretches, doubt_of = defaultdict(list), defaultdict[tuple[Cause, ...], float](float)
    for start, end in pairwise(edges):
        active = [at for at, (since, until) in enumerate(spans) if since <= start and end <= until]
        causes = {_cause(gaps[at], sections) for at in active}
        key = (total,) if (total := Cause(WHOLE_SITE, 1.0, False)) in causes else tuple(sorted(causes))
        if active:
            stretches[key].append((start, end))
            doubt_of[key] = max(doubt_of[key], *(doubts[at] for at in active))
    if len(stretches) > MOST_LOSSES:
        raise InputError(f"The gaps make over {MOST_LOSSES} different losses. Repair fewer days at a time.")
    return [Loss(causes, Stretches.of(own), doubt_of[causes]) for causes, own in stretches.items()]


def _cause(gap: Gap, sections: list[tuple[str, ...]]) -> Cause:
    section = WHOLE_SITE if gap.whole_site else sections.index(gap.paths)
    return Cause(section, gap.share, gap.unit == "visitor" and gap.share < 1)
