"""Parsing runs of lines into blocks of page views. Beside its views, a block keeps a summary of each run."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import starts_of
from krimp_spark.logs.formats.parser import as_lines
from krimp_spark.logs.sessions.views import Classified, ParseOptions, classify_lines
from krimp_spark.storage.text import SplitName

_DIRECTIVE = b"#Fields:"
_SHOWN_BYTES = 400
_LEAST_LINES = 20_000  # in a block, since its fixed cost is that of some thousands of lines


class Run(NamedTuple):
    """Consecutive lines of one split, under one W3C `#Fields` directive or none."""

    split: SplitName
    first_line: int  # from 0, within the split
    directive: str
    lines: pa.Array


class Reject(NamedTuple):
    line: int
    reason: str
    text: bytes


class LineSummary(NamedTuple):
    """What is remembered of consecutive lines once they are parsed."""

    n_lines: int = 0
    n_read: int = 0
    n_rejected: int = 0
    first_reject: Reject | None = None
    first_hash: int = 0  # of the first request
    n_to_last_request: int = 0  # the lines up to and including the last request
    directive: str = ""  # the one in force at the end

    def then(self, later: "LineSummary") -> "LineSummary":
        """Return the summary of these lines followed by the later ones."""
        reject = later.first_reject and later.first_reject._replace(line=self.n_lines + later.first_reject.line)
        return LineSummary(
            self.n_lines + later.n_lines,
            self.n_read + later.n_read,
            self.n_rejected + later.n_rejected,
            self.first_reject or reject,
            self.first_hash or later.first_hash,
            self.n_lines + later.n_to_last_request if later.n_to_last_request else self.n_to_last_request,
            later.directive or self.directive,
        )


class ParsedRun(NamedTuple):
    split: SplitName
    first_line: int  # from 0, within the split
    place: int  # of that line in its block
    summary: LineSummary


class ParsedBlock(NamedTuple):
    runs: list[ParsedRun]
    classified: Classified


def runs_of(directives: Mapping[SplitName, str], split: SplitName, chunks: Iterator[memoryview]) -> Iterator[Run]:
    """Cut a split into runs. `directives` has the directive in force at the start of each split that has one."""
    first_line, directive = 0, directives.get(split, "")
    for lines in map(as_lines, chunks):
        first = 0
        for place in pc.indices_nonzero(pc.starts_with(lines, _DIRECTIVE)).to_pylist():
            fields = " ".join(lines[place].as_py()[len(_DIRECTIVE) :].decode(errors="replace").split())
            if fields != directive:
                while place > first and lines[place - 1].as_py().startswith(b"#"):  # its comments go with it
                    place -= 1
                if place > first:
                    yield Run(split, first_line + first, directive, lines[first:place])
                first, directive = place, fields
        yield Run(split, first_line + first, directive, lines[first:])
        first_line += len(lines)


def parse_runs(runs: Iterable[Run], options: ParseOptions) -> Iterator[ParsedBlock]:
    """Parse runs in any order. Short ones, as from many small files, are parsed together."""
    for directive, alike in groupby(runs, lambda run: run.directive):
        waiting, n_waiting = [], 0
        for run in alike:
            waiting.append(run)
            if (n_waiting := n_waiting + len(run.lines)) >= _LEAST_LINES:
                yield _block(waiting, options._replace(directive=directive))
                waiting, n_waiting = [], 0
        if waiting:
            yield _block(waiting, options._replace(directive=directive))


def _block(runs: list[Run], options: ParseOptions) -> ParsedBlock:
    lines = pa.concat_arrays([run.lines for run in runs]) if runs[1:] else runs[0].lines
    classified, places = classify_lines(lines, options), starts_of(np.array([len(run.lines) for run in runs])).tolist()
    rejects, parsed = np.searchsorted(classified.rejected, places).tolist(), []
    for at, (run, place) in enumerate(zip(runs, places, strict=False)):
        hashes, n_rejected, reject = classified.hashes[place : places[at + 1]], rejects[at + 1] - rejects[at], None
        if n_rejected:
            line = int(classified.rejected[rejects[at]])
            reject = Reject(line - place, classified.reasons[rejects[at]].as_py(), lines[line].as_py()[:_SHOWN_BYTES])
        read = np.flatnonzero(hashes)
        first_hash, n_to_last = (int(hashes[read[0]]), int(read[-1]) + 1) if len(read) else (0, 0)
        summary = LineSummary(len(hashes), len(read), n_rejected, reject, first_hash, n_to_last, run.directive)
        parsed.append(ParsedRun(run.split, run.first_line, place, summary))
    return ParsedBlock(parsed, classified)
