"""Parsing runs of lines into blocks of page views. Beside its views, a block keeps a summary of each run."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import starts_of
from krimp_spark.logs import clocks
from krimp_spark.logs.formats import keys
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.known import IIS
from krimp_spark.logs.formats.parser import as_lines
from krimp_spark.logs.profiles import LogProfile
from krimp_spark.logs.sessions.views import Classified, ParseOptions, RunPlace, classify_lines
from krimp_spark.storage.text import SplitName

_DIRECTIVE = b"#Fields:"
_OF_IIS = re.compile(rb"#Software: Microsoft|sc-substatus|sc-win32-status|s-sitename")
_SHOWN_BYTES = 400
_LEAST_LINES = 20_000  # in a block, since its fixed cost is that of some thousands of lines


class Run(NamedTuple):
    """Consecutive lines of one split, under one W3C `#Fields` directive or none."""

    split: SplitName
    first_line: int  # from 0, within the split
    directive: str
    lines: pa.Array
    columns: Mapping[int, str] = {}  # by role, those of the table that the lines were made of


class Reject(NamedTuple):
    line: int
    reason: str
    text: bytes


class LineSummary(NamedTuple):
    """What is remembered of consecutive lines once they are parsed."""

    n_lines: int = 0
    n_rejected: int = 0
    first_reject: Reject | None = None
    directive: str = ""  # the one in force at the end
    profile: LogProfile = LogProfile()
    quarters: clocks.Quarters = frozendict()  # of any hour that a local clock repeated

    def then(self, later: LineSummary) -> LineSummary:
        """Return the summary of these lines followed by the later ones."""
        reject = later.first_reject and later.first_reject._replace(line=self.n_lines + later.first_reject.line)
        return LineSummary(
            self.n_lines + later.n_lines,
            self.n_rejected + later.n_rejected,
            self.first_reject or reject,
            later.directive or self.directive,
            self.profile.merge(later.profile),
            clocks.joined_quarters(self.quarters, later.quarters, self.n_lines),
        )


class ParsedRun(NamedTuple):
    split: SplitName
    first_line: int  # from 0, within the split
    place: int  # of that line in its block
    summary: LineSummary


class ParsedBlock(NamedTuple):
    runs: list[ParsedRun]
    classified: Classified
    names: set[tuple[int, str]]  # the JSON keys or the columns that were used, each with its role


def runs_of(directives: Mapping[SplitName, str], split: SplitName, chunks: Iterator[memoryview]) -> Iterator[Run]:
    """Cut a split into runs. `directives` has the directive in force at the start of each split that has one."""
    first_line, directive = 0, directives.get(split, "")
    for lines in map(as_lines, chunks):
        first = 0
        for place in pc.indices_nonzero(pc.starts_with(lines, _DIRECTIVE)).to_pylist():
            fields = " ".join(lines[place].as_py()[len(_DIRECTIVE) :].decode(errors="replace").split())
            top = place
            while top > first and lines[top - 1].as_py().startswith(b"#"):  # its comments go with it
                top -= 1
            is_iis = directive.startswith(IIS) or _OF_IIS.search(b"".join(lines[top : place + 1].to_pylist()))
            if (declared := IIS * bool(is_iis) + fields) != directive:
                if top > first:
                    yield Run(split, first_line + first, directive, lines[first:top])
                first, directive = top, declared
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
    places = starts_of(np.array([len(run.lines) for run in runs]))
    run_places = [
        RunPlace(
            slice(*places[at : at + 2]),
            run.split[1] + run.first_line,
            clocks.counted_from(run.first_line, options.second_passes.get(run.split, {})),
        )
        for at, run in enumerate(runs)
    ]
    classified, parsed = classify_lines(lines, options, run_places), []
    rejects = np.searchsorted(classified.rejected, places).tolist()
    for at, (run, place, profile) in enumerate(zip(runs, places.tolist(), classified.profiles, strict=False)):
        n_rejected, reject = rejects[at + 1] - rejects[at], None
        if n_rejected:
            line = int(classified.rejected[rejects[at]])
            reject = Reject(line - place, classified.reasons[rejects[at]].as_py(), lines[line].as_py()[:_SHOWN_BYTES])
        summary = LineSummary(len(run.lines), n_rejected, reject, run.directive, profile, classified.quarters[at])
        parsed.append(ParsedRun(run.split, run.first_line, place, summary))
    names = {pair for run in runs for pair in (run.columns or _json_keys(run, options)).items()}
    return ParsedBlock(parsed, classified, names)


def _json_keys(run: Run, options: ParseOptions) -> dict[int, str]:
    """Return the keys that the parser takes from a run's first line, as that line spells them."""

    def leaves(record: Any, prefix: str) -> list[str]:
        if not isinstance(record, dict):
            return [prefix[:-1]]
        return [leaf for key, value in record.items() for leaf in leaves(value, f"{prefix}{key}.")]

    try:
        record = json.loads(run.lines[0].as_py())
    except ValueError, IndexError, RecursionError:
        return {}
    found = keys.best_names(leaves(record, ""), grammar(options.settings, options.directive).keys)
    return found if found.keys() & {keys.ROLES["path"], keys.ROLES["request"]} else {}
