"""Parsing logs: once if all goes as usual, and again where the first pass shows that lines need more context."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from krimp_spark.engine.cluster import has_jvm
from krimp_spark.engine.files import Location
from krimp_spark.engine.log_files import Logs, no_lines, open_logs, why_unreadable
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.thread_partitions import ThreadPartitions
from krimp_spark.engine.writing import Derived
from krimp_spark.errors import InputError
from krimp_spark.logs.census import Census, copies
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.known import EVENTS
from krimp_spark.logs.formats.masking import masked
from krimp_spark.logs.pieces import ANY_SPLIT, Piece, Split, Stretch, pieces_of
from krimp_spark.logs.sessions.views import Reading
from krimp_spark.settings.schema import LogSettings

COPY, ERROR_LOG = "copy of another file", "error log"
_ERROR_LOG_NAME = re.compile(r"(?i:error)[^/]*$|ELBAccessLogTestFile$")
_REJECTS = pa.schema([("file", pa.string()), ("line", pa.int64()), ("reason", pa.string())])

Pieces = SparkPartitions[Piece] | ThreadPartitions[Piece]


class Parsed(NamedTuple):
    logs: Logs
    pieces: Pieces  # persisted
    census: Census  # without the copies
    is_mixed: bool
    skipped: dict[str, tuple[str, int]]  # file -> why, and how many of its lines

    @property
    def n_rejected(self) -> int:
        return sum(own.n_rejected for file, own in self.census.files.items() if file not in self.skipped)

    @property
    def filtered(self) -> Counter[str]:
        return sum((Counter({why: n_lines}) for why, n_lines in self.skipped.values()), self.census.tally.filtered)

    def rejects(self) -> Derived:
        """Of the pieces. They give file, line and reason, but no text: that could hold an address."""
        shifts = {split: own.n_lines + 1 for split, own in self.census.before.items() if split[0] not in self.skipped}

        def rows(piece: Piece) -> Iterator[pa.RecordBatch]:
            rejected, reasons = piece.sifted.rejected, piece.sifted.reasons
            for split, first_line, place, stretch in piece.parts:
                if stretch.n_rejected and split in shifts:
                    own = slice(first := int(np.searchsorted(rejected, place)), first + stretch.n_rejected)
                    lines = rejected[own] - place + first_line + shifts[split]
                    cells = pa.repeat(unquote(split[0]), len(lines)), lines, reasons[own].dictionary_decode()
                    yield pa.record_batch(list(cells), _REJECTS)

        return Derived(from_arrow_schema(_REJECTS), rows)


def parse_logs(
    spark: SparkSession, sources: Sequence[str | DataFrame], settings: LogSettings, stay_here: bool = False
) -> Parsed:
    grammar(settings)  # a fault in the user's format is told before any work
    logs, reading = open_logs(spark, sources, settings, stay_here), Reading(settings)
    inherited = {(table, ANY_SPLIT): EVENTS for table in logs.tables}
    pieces, census = _pass(logs, reading, inherited)
    if later := {split: own.directive for split, own in census.before.items() if own.directive not in ("", EVENTS)}:
        inherited |= later
        pieces.release()
        pieces, census = _pass(logs, reading, inherited)

    files = census.files
    if not any(file.n_read or file.n_rejected or file.directive for file in files.values()):
        raise no_lines(sources)
    skipped = {file: (ERROR_LOG, files[file].n_rejected) for file in _other_files(spark, files, logs, settings)}
    copied = {file for file in copies(pieces, census) if file not in logs.tables}
    if (is_mixed := census.tally.mixes_formats) or copied:
        pieces.release()
        pieces, census = _pass(logs, reading._replace(is_mixed=is_mixed), inherited, copied)
    return Parsed(logs, pieces, census, is_mixed, skipped | {file: (COPY, files[file].n_lines) for file in copied})


def _pass(
    logs: Logs, reading: Reading, inherited: Mapping[Split, str], skipped: Collection[str] = ()
) -> tuple[Pieces, Census]:
    runs = logs.runs.stream(lambda runs: (run for run in runs if run[0][0] not in skipped))
    pieces = runs.stream(partial(pieces_of, reading=reading, inherited=inherited)).persisted()
    return pieces, Census.gather(pieces)


def _other_files(spark: SparkSession, files: dict[str, Stretch], logs: Logs, settings: LogSettings) -> list[str]:
    """The error logs. Any other file in which most lines are rejected is refused, unless one line is half written."""
    error_logs, has_logs = [], any(file.n_read > file.n_rejected for file in files.values())
    for url, file in files.items():
        if not file.first_reject or file.n_rejected <= file.n_read:
            continue
        place = url if url in logs.tables or not has_jvm(spark) else Location.reported(spark, url)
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
