"""Runs of lines, gathered into batches of a good size and sifted. A summary of each run is kept beside the views."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import starts_of
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.parser import READ, parse
from krimp_spark.logs.sessions.views import Reading, Sifted, sift, span_of, utc_times
from krimp_spark.logs.window import NEVER, Span
from krimp_spark.settings.schema import LogSettings

Split = tuple[str, int]  # a file, and an offset in it
ANY_SPLIT = -1

_DIRECTIVE = b"#Fields:"
_SHOWN_BYTES = 400
_LEAST_LINES = 20_000  # a batch costs as much as some thousands of lines do


class Reject(NamedTuple):
    line: int
    reason: str
    text: bytes


class Stretch(NamedTuple):
    """A summary of consecutive lines."""

    n_lines: int = 0
    n_read: int = 0
    n_rejected: int = 0
    first_reject: Reject | None = None
    opening: int = 0  # the digest of the first request
    n_through: int = 0  # lines up to the last request
    directive: str = ""  # in force at the end

    def then(self, later: "Stretch") -> "Stretch":
        reject = later.first_reject and later.first_reject._replace(line=self.n_lines + later.first_reject.line)
        return Stretch(
            self.n_lines + later.n_lines,
            self.n_read + later.n_read,
            self.n_rejected + later.n_rejected,
            self.first_reject or reject,
            self.opening or later.opening,
            self.n_lines + later.n_through if later.n_through else self.n_through,
            later.directive or self.directive,
        )


class Part(NamedTuple):
    split: Split
    first_line: int  # from 0, within the split
    place: int  # of that line in its piece
    stretch: Stretch


class Piece(NamedTuple):
    parts: list[Part]
    sifted: Sifted


class _Run(NamedTuple):
    split: Split
    first_line: int
    directive: str
    lines: pa.Array


def pieces_of(
    runs: Iterable[tuple[Split, pa.Array]], reading: Reading, inherited: Mapping[Split, str]
) -> Iterator[Piece]:
    """The runs of each split must come together and in order. `inherited` gives their first directives."""
    for directive, alike in groupby(_under_directives(runs, inherited), lambda run: run.directive):
        waiting, n_waiting = [], 0
        for run in alike:
            waiting.append(run)
            if (n_waiting := n_waiting + len(run.lines)) >= _LEAST_LINES:
                yield _piece(waiting, reading._replace(directive=directive))
                waiting, n_waiting = [], 0
        if waiting:
            yield _piece(waiting, reading._replace(directive=directive))


def times_of(lines: pa.Array, settings: LogSettings) -> Span:
    """The times that some lines of one file span."""
    span = NEVER
    for directive, part in _by_directive(lines, ""):
        requests = parse(part, grammar(settings, directive).tables)
        span = span.hull(span_of(utc_times(requests, settings)[requests.outcome == READ]))
    return span


def _under_directives(runs: Iterable[tuple[Split, pa.Array]], inherited: Mapping[Split, str]) -> Iterator[_Run]:
    for split, own in groupby(runs, lambda run: run[0]):
        first_line, in_force = 0, inherited.get(split) or inherited.get((split[0], ANY_SPLIT), "")
        for _, lines in own:
            for directive, part in _by_directive(lines, in_force):
                yield _Run(split, first_line, directive, part)
                first_line, in_force = first_line + len(part), directive


def _by_directive(lines: pa.Array, directive: str) -> Iterator[tuple[str, pa.Array]]:
    """The comments before a directive go with it."""
    first = 0
    for place in pc.indices_nonzero(pc.starts_with(lines, _DIRECTIVE)).to_pylist():
        fields = " ".join(lines[place].as_py()[len(_DIRECTIVE) :].decode(errors="replace").split())
        if fields != directive:
            while place > first and lines[place - 1].as_py().startswith(b"#"):
                place -= 1
            yield from [(directive, lines[first:place])] if place > first else []
            first, directive = place, fields
    yield directive, lines[first:]


def _piece(runs: list[_Run], reading: Reading) -> Piece:
    lines = pa.concat_arrays([run.lines for run in runs]) if runs[1:] else runs[0].lines
    sifted, places = sift(lines, reading), starts_of(np.array([len(run.lines) for run in runs])).tolist()
    rejects, parts = np.searchsorted(sifted.rejected, places).tolist(), []
    for at, (run, place) in enumerate(zip(runs, places, strict=False)):
        digests, n_rejected, reject = sifted.digests[place : places[at + 1]], rejects[at + 1] - rejects[at], None
        if n_rejected:
            line = int(sifted.rejected[rejects[at]])
            reject = Reject(line - place, sifted.reasons[rejects[at]].as_py(), lines[line].as_py()[:_SHOWN_BYTES])
        read = np.flatnonzero(digests)
        opening, n_through = (int(digests[read[0]]), int(read[-1]) + 1) if len(read) else (0, 0)
        stretch = Stretch(len(digests), len(read), n_rejected, reject, opening, n_through, run.directive)
        parts.append(Part(run.split, run.first_line, place, stretch))
    return Piece(parts, sifted)
