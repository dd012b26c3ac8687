"""Parsing logs: once if all goes as usual, and again where the first pass shows that lines need more context."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.blocks import LineSummary, ParsedBlock, parse_runs
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.known import EVENTS
from krimp_spark.logs.formats.masking import is_header, masked
from krimp_spark.logs.profiles import Index, LogProfile
from krimp_spark.logs.sessions.views import ParseOptions
from krimp_spark.logs.sources import Logs, why_unreadable
from krimp_spark.logs.summaries import LogSummary
from krimp_spark.partitions.interface import Partitions
from krimp_spark.storage.text import SplitName
from krimp_spark.storage.writing import Output

_ERROR_LOG_NAME = re.compile(r"(?i:error)[^/]*$|ELBAccessLogTestFile$")
_REJECTS = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string()})


class MisleadingDates(Exception):
    """Files were passed over for the dates in their paths, but those do not tell when the lines were logged."""


class ParsedLogs(NamedTuple):
    logs: Logs
    blocks: Partitions[ParsedBlock]  # cached
    summary: LogSummary  # of what was read
    profiles: dict[str, LogProfile]  # of every file and table, read or not
    whole: LogProfile  # of all those together
    error_logs: list[str]

    @property
    def n_lines(self) -> int:
        return sum(file.n_lines for file in self.summary.files.values())

    @property
    def n_rejected(self) -> int:
        return sum(own.n_rejected for file, own in self.summary.files.items() if file not in self.error_logs)

    @property
    def n_unread_files(self) -> int:
        return len(self.profiles.keys() - self.summary.files.keys())

    def rejects(self) -> Output:
        """Return the table `rejects/`, to be made of the blocks. It has no text, since that could hold an address."""
        shifts = {
            split: own.n_lines + 1 for split, own in self.summary.before.items() if split[0] not in self.error_logs
        }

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


def parse_logs(logs: Logs, whole: LogProfile | None = None) -> ParsedLogs:
    """Parse the files that may meet the window, and refuse one that is no access log. The caller releases the blocks.

    A file is passed over only if the index shows that none of its lines is needed. `whole` is the profile of a
    larger log, where these files are but a part of one.
    """
    settings, listing, directives = logs.settings, logs.listing, dict[SplitName, str]()
    grammar(settings)  # a fault in the user's format is told before any work
    index = Index(listing.files.values(), listing.root, settings, logs.engine.spark)
    profiles = index.profiles()

    def plan() -> tuple[set[str], bool]:
        spans = {uri: profiles.get(uri, LogProfile()).span for uri in listing.files}
        uris = {uri for uri, span in spans.items() if span == window.NEVER or span.meets(logs.needed)}
        uris = uris if listing.skipped == window.NEVER else set(spans)  # few are spare, and none is then fetched twice
        return uris, (whole or LogProfile.of_all(profiles.values())).is_mixed

    planned = plan()
    blocks, summary, skipped = _parse(logs, *planned, directives)
    profiles |= {name: file.profile for name, file in summary.files.items()}
    if listing.is_misleading(profiles):
        blocks.release()
        raise MisleadingDates
    n_read = sum(profile.n_read for profile in profiles.values())
    if not n_read and not any(file.n_rejected or file.directive for file in summary.files.values()):
        raise InputError("There are no log lines in the input. Give a log that is not empty.")
    error_logs = _error_logs(summary.files, n_read, logs)
    index.remember(profiles)
    if plan() != planned:  # so the first run over some files gives what any later one will
        blocks.release()
        blocks, summary, skipped = _parse(logs, *plan(), directives)
    whole = whole or LogProfile.of_all([*profiles.values(), LogProfile(skipped.hull(listing.skipped))])
    return ParsedLogs(logs, blocks, summary, profiles, whole, error_logs)


def _parse(
    logs: Logs, uris: set[str], is_mixed: bool, directives: dict[SplitName, str]
) -> tuple[Partitions[ParsedBlock], LogSummary, window.Span]:
    """Parse until each split has had the context that the rest of its file gives it.

    That is the W3C directive before it, which is added to `directives`, and the second pass of any repeated hour.
    """
    options = ParseOptions(logs.settings, "", is_mixed, logs.history_days, logs.sections)
    while True:
        parse = partial(parse_runs, options=options)
        (first, *others), skipped = logs.runs(uris, dict(directives))
        blocks = first.stream(parse).cache(*(runs.stream(parse) for runs in others))
        summary = LogSummary.gather(blocks)
        needed = {split: own.directive for split, own in summary.before.items() if own.directive != EVENTS}
        had_directives = all(directives.get(split, "") == directive for split, directive in needed.items())
        second_passes = summary.second_passes()
        if had_directives and options.second_passes == second_passes:
            return blocks, summary, skipped
        directives |= needed
        options = options._replace(second_passes=second_passes)
        blocks.release()


def _error_logs(files: dict[str, LineSummary], n_read: int, logs: Logs) -> list[str]:
    """Return the error logs. Any other file in which most lines are rejected is refused, unless it has only one."""
    error_logs = []
    for uri, file in files.items():
        if not file.first_reject or file.n_rejected <= file.profile.n_read:
            continue
        place = logs.listing.files[uri].location if uri in logs.listing.files else None
        if place and file.directive != EVENTS and (cause := why_unreadable(place)):
            raise InputError(cause)
        if n_read > file.profile.n_read and _ERROR_LOG_NAME.search(uri):
            error_logs.append(uri)
        elif file.n_rejected > 1 or not n_read:
            line, reason, text = file.first_reject
            formats = "known format" if logs.settings.format == ("auto",) else "format that was given"
            raise InputError(
                f"{place or uri} is in no {formats}: "
                f"{file.n_rejected:,} of its {file.n_rejected + file.profile.n_read:,} lines do not match. "
                f"Line {line + 1:,}: {reason}.\n  {masked(text)}\n{_remedy(text)}, or leave the file out."
            )
    return error_logs


def _remedy(line: bytes) -> str:
    if line.strip() in (b"{", b"[") or line.startswith((b"[{", b'{"records"')):
        return "Write one JSON object a line, as jq -c does"
    if line.startswith(b"{"):
        return "Name its fields under [logs.fields]"
    if is_header(line):
        return "If it is a table of requests with a header, pass --format csv"
    return "Pass the server's own LogFormat or log_format text as --format"
