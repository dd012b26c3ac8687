"""Parsing logs: once if all goes as usual, and again where the first pass shows that lines need more context."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from krimp_spark.engine.files import Location
from krimp_spark.engine.log_files import Logs, no_lines, open_logs, why_unreadable
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.errors import InputError
from krimp_spark.logs.census import ANY_SPLIT, Census, Piece, Split, Stretch, copies, pieces_of
from krimp_spark.logs.formats import EVENTS
from krimp_spark.logs.grammar import grammar
from krimp_spark.logs.masking import masked
from krimp_spark.logs.views import Reading
from krimp_spark.settings import LogSettings

COPY, ERROR_LOG = "copy of another file", "error log"
_ERROR_LOG_NAME = re.compile(r"(?i:error)[^/]*$|ELBAccessLogTestFile$")


class Parsed(NamedTuple):
    logs: Logs
    pieces: SparkPartitions[Piece]  # persisted
    census: Census
    is_mixed: bool
    skipped: dict[str, str]  # file -> why

    def rejects(self) -> DataFrame:
        """File, line and reason, but no text: that could hold an address."""
        lines_before = {split: stretch.n_lines for split, stretch in self.census.outline()[0].items()}

        def rows(piece: Piece) -> pa.RecordBatch:
            numbers = piece.sifted.rejected + piece.first_line + lines_before[piece.split] + 1
            file = pa.repeat(unquote(piece.split[0]), len(numbers))
            return pa.record_batch({"file": file, "line": numbers, "reason": piece.sifted.reasons.dictionary_decode()})

        return self.pieces.map(rows).to_frame("file string, line long, reason string")


def parse_logs(spark: SparkSession, sources: Sequence[str], settings: LogSettings) -> Parsed:
    grammar(settings)  # a fault in the user's format is told before any work
    logs, reading = open_logs(spark, sources, settings), Reading(settings)
    inherited = {(table, ANY_SPLIT): EVENTS for table in logs.tables}
    pieces, census = _pass(logs, reading, inherited)
    if later := {
        split: own.directive for split, own in census.outline()[0].items() if own.directive not in ("", EVENTS)
    }:
        inherited |= later
        pieces.source.unpersist()
        pieces, census = _pass(logs, reading, inherited)

    files = census.outline()[1]
    if not any(file.n_read or file.n_rejected or file.directive for file in files.values()):
        raise no_lines(sources)
    skipped = dict.fromkeys(_other_files(spark, files, logs, settings), ERROR_LOG)
    skipped |= {file: COPY for file in copies(pieces, census) if file not in logs.tables}
    if is_mixed := census.tally.mixes_formats:
        pieces.source.unpersist()
        pieces, census = _pass(logs, reading._replace(is_mixed=True), inherited)
    if skipped:
        pieces = pieces.map(lambda piece: piece.skipped(why) if (why := skipped.get(piece.split[0])) else piece)
        census = Census.gather(pieces)
    return Parsed(logs, pieces, census, is_mixed, {unquote(file): why for file, why in sorted(skipped.items())})


def _pass(logs: Logs, reading: Reading, inherited: Mapping[Split, str]) -> tuple[SparkPartitions[Piece], Census]:
    pieces = logs.runs.stream(lambda runs: pieces_of(runs, reading, inherited)).persisted()
    return pieces, Census.gather(pieces)


def _other_files(spark: SparkSession, files: dict[str, Stretch], logs: Logs, settings: LogSettings) -> list[str]:
    """The error logs. Any other file in which most lines are rejected is refused, unless one line is half written."""
    error_logs, has_logs = [], any(file.n_read > file.n_rejected for file in files.values())
    for url, file in files.items():
        if not file.first_reject or file.n_rejected <= file.n_read:
            continue
        place = url if url in logs.tables else Location.reported(spark, url)
        if isinstance(place, Location) and (cause := why_unreadable(place)):
            raise InputError(cause)
        if has_logs and _ERROR_LOG_NAME.search(url):
            error_logs.append(url)
        elif file.n_rejected > 1 or not any(other.n_read for other in files.values()):
            line, reason, text = file.first_reject
            remedy = (
                "Name its fields under [logs.fields]"
                if text.startswith(b"{")
                else "Pass the server's own LogFormat or log_format text as --format"
            )
            raise InputError(
                f"{place} is in no {'known format' if settings.format == ('auto',) else 'format that was given'}: "
                f"{file.n_rejected:,} of its {file.n_rejected + file.n_read:,} lines do not match. "
                f"Line {line + 1:,}: {reason}.\n  {masked(text)}\n{remedy}, or leave the file out."
            )
    return error_logs
