"""Parsing logs: once if all goes as usual, and again where the first pass shows that lines need more context."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.blocks import LineSummary, ParsedBlock, parse_runs
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.masking import masked
from krimp_spark.logs.sessions.views import ParseOptions
from krimp_spark.logs.sources import Logs, open_logs, why_unreadable
from krimp_spark.logs.summaries import LogSummary, copies
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.settings.schema import LogSettings
from krimp_spark.storage.text import SplitName
from krimp_spark.storage.writing import Output

_ERROR_LOG_NAME = re.compile(r"(?i:error)[^/]*$|ELBAccessLogTestFile$")
_REJECTS = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string()})


class Skip(StrEnum):
    """Why all lines of a file are filtered."""

    COPY = "copy of another file"
    ERROR_LOG = "error log"


class ParsedLogs(NamedTuple):
    logs: Logs
    blocks: Partitions[ParsedBlock]  # cached
    summary: LogSummary  # without the copies
    is_mixed: bool  # whether some lines have agents and others have none
    skipped: dict[str, tuple[Skip, int]]  # by file: why, and how many of its lines

    @property
    def n_lines(self) -> int:
        n_copied = sum(n_lines for why, n_lines in self.skipped.values() if why is Skip.COPY)
        return sum(file.n_lines for file in self.summary.files.values()) + n_copied

    @property
    def n_rejected(self) -> int:
        return sum(own.n_rejected for file, own in self.summary.files.items() if file not in self.skipped)

    @property
    def filtered(self) -> Counter[str]:
        """How many lines were filtered, by reason."""
        by_file = (Counter({why.value: n_lines}) for why, n_lines in self.skipped.values())
        return sum(by_file, self.summary.counts.filtered)

    @property
    def logged(self) -> window.Span:
        """The times of the first and the last line, read or not."""
        return self.summary.counts.logged.hull(self.logs.unread)

    def rejects(self) -> Output:
        """Return the table `rejects/`, to be made of the blocks. It has no text, since that could hold an address."""
        shifts = {split: own.n_lines + 1 for split, own in self.summary.before.items() if split[0] not in self.skipped}

        def rows(block: ParsedBlock) -> Iterator[pa.RecordBatch]:
            rejected, reasons = block.classified.rejected, block.classified.reasons
            for split, first_line, place, summary in block.runs:
                if summary.n_rejected and split in shifts:
                    own = slice(first := int(np.searchsorted(rejected, place)), first + summary.n_rejected)
                    lines = rejected[own] - place + first_line + shifts[split]
                    file = split[0].encode(errors="surrogateescape").decode(errors="backslashreplace")
                    yield pa.record_batch(
                        [pa.repeat(file, len(lines)), lines, reasons[own].dictionary_decode()], _REJECTS
                    )

        return Output(_REJECTS, rows)


def parse_logs(engine: Engine, sources: Sequence[Any], settings: LogSettings) -> ParsedLogs:
    """Parse every line, and refuse a file that is no access log. The caller releases the blocks."""
    grammar(settings)  # a fault in the user's format is told before any work
    logs, directives = open_logs(engine, sources, settings), dict[SplitName, str]()
    blocks, summary = _parse(logs, ParseOptions(settings), directives)
    files = summary.files
    if not any(file.n_read or file.n_rejected or file.directive for file in files.values()):
        raise InputError(f"There are no log lines in {', '.join(map(str, sources))}. Give a log that is not empty.")
    skipped = {file: (Skip.ERROR_LOG, files[file].n_rejected) for file in _error_logs(files, logs, settings)}
    skipped |= {file: (Skip.COPY, files[file].n_lines) for file in copies(blocks, summary) if file not in logs.events}
    copied = {file for file, (why, _) in skipped.items() if why is Skip.COPY}
    if (is_mixed := summary.counts.mixes_formats) or copied:
        blocks.release()
        blocks, summary = _parse(logs, ParseOptions(settings, is_mixed=is_mixed), directives, copied)
    return ParsedLogs(logs, blocks, summary, is_mixed, skipped)


def _parse(
    logs: Logs, options: ParseOptions, directives: dict[SplitName, str], skipped: Collection[str] = ()
) -> tuple[Partitions[ParsedBlock], LogSummary]:
    """Parse until each split of a W3C file has started under the directive before it, and add those to `directives`."""
    while True:
        text = logs.read_text(dict(directives)).stream(
            lambda runs: (run for run in runs if run.split[0] not in skipped)
        )
        first, *others = (runs.stream(partial(parse_runs, options=options)) for runs in (text, *logs.events.values()))
        blocks = first.cache(*others)
        summary = LogSummary.gather(blocks)
        needed = {split: own.directive for split, own in summary.before.items() if split[0] not in logs.events}
        if all(directives.get(split, "") == directive for split, directive in needed.items()):
            return blocks, summary
        directives |= needed
        blocks.release()


def _error_logs(files: dict[str, LineSummary], logs: Logs, settings: LogSettings) -> list[str]:
    """Return the error logs. Any other file in which most lines are rejected is refused, unless it has only one."""
    error_logs, has_logs = [], any(file.n_read > file.n_rejected for file in files.values())
    for uri, file in files.items():
        if not file.first_reject or file.n_rejected <= file.n_read:
            continue
        if uri in logs.files and (cause := why_unreadable(logs.files[uri])):
            raise InputError(cause)
        if has_logs and _ERROR_LOG_NAME.search(uri):
            error_logs.append(uri)
        elif file.n_rejected > 1 or not any(other.n_read for other in files.values()):
            line, reason, text = file.first_reject
            remedy = (
                "Name its fields under [logs.fields]"
                if text.startswith(b"{")
                else "Pass the server's own LogFormat or log_format text as --format"
            )
            formats = "known format" if settings.format == ("auto",) else "format that was given"
            raise InputError(
                f"{logs.files.get(uri, uri)} is in no {formats}: "
                f"{file.n_rejected:,} of its {file.n_rejected + file.n_read:,} lines do not match. "
                f"Line {line + 1:,}: {reason}.\n  {masked(text)}\n{remedy}, or leave the file out."
            )
    return error_logs
