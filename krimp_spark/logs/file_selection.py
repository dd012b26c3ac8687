"""Choosing the files that can hold lines of a window, from a few lines of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.blocks import runs_of
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.parser import READ, parse
from krimp_spark.logs.sessions.views import span_of, utc_times
from krimp_spark.logs.window import Span
from krimp_spark.partitions.interface import Engine
from krimp_spark.settings.schema import LogSettings
from krimp_spark.storage.locations import File
from krimp_spark.storage.text import SplitName, codec_of, read_text, unpacked

_EXCERPTS, _EXCERPT_BYTES = 8, 16_384
_THREADS = 16


class _FileTimes(NamedTuple):
    possible: Span  # the times that its lines can have
    seen: Span  # the times of the lines that were looked at
    directives: bytes = b""  # the comments at its top, which may say what its fields are
    needs_scan: bool = False


def files_within(engine: Engine, files: Sequence[File], settings: LogSettings) -> tuple[list[File], Span]:
    """Return the files to parse, and the span of the others. If none meets the window, the nearest is chosen."""
    needed = window.needed(settings)
    if needed == window.ALWAYS or len(files) < 2:
        return list(files), window.NEVER
    with ThreadPoolExecutor(_THREADS) as pool:
        times = dict(zip(files, pool.map(partial(_sampled, settings=settings), files), strict=True))
    if unsure := {file: own for file, own in times.items() if own.needs_scan}:
        times |= _scanned(engine, unsure, settings)
    chosen = [file for file in files if times[file].possible.may_meet(needed)]
    dated = [file for file in files if times[file].seen != window.NEVER]
    if not set(dated) & set(chosen) and (dated or not chosen):
        chosen.append(min(dated or files, key=lambda file: abs(times[file].seen.start - needed.start)))
    unread = (times[file].seen for file in set(files) - set(chosen))
    return chosen, reduce(Span.hull, unread, window.NEVER)


def _sampled(file: File, settings: LogSettings) -> _FileTimes:
    """Judge a plain file by evenly spaced excerpts, and a compressed one by its start and its time of change."""
    is_compressed, others = codec_of(file.location), []
    offsets = np.unique(np.linspace(0, max(file.size - _EXCERPT_BYTES, 0), _EXCERPTS).astype(int))[1:]
    try:
        with unpacked(file.location) as stream:
            head = stream.read(_EXCERPT_BYTES)
            for offset in () if is_compressed else offsets.tolist():
                stream.seek(offset)
                others.append(stream.read(_EXCERPT_BYTES).partition(b"\n")[2])
    except InputError:  # parsing it will name the fault
        return _FileTimes(window.ALWAYS, window.NEVER)
    directives = b"".join(line for line in head.splitlines(keepends=True) if line.startswith(b"#"))
    spans = [_span(head, settings), *(_span(directives + text, settings) for text in others)]
    seen = reduce(Span.hull, spans)
    if not file.size or window.NEVER in spans or not _are_in_order(spans):
        return _FileTimes(window.ALWAYS if file.size else window.NEVER, seen)
    if not is_compressed or len(head) < _EXCERPT_BYTES:
        return _FileTimes(seen, seen)
    needed, possible = window.needed(settings), Span(seen.start, file.modified if file.modified >= seen.end else np.inf)
    return _FileTimes(possible, seen, directives, possible.may_meet(needed) and not seen.may_meet(needed))


def _scanned(engine: Engine, unsure: dict[File, _FileTimes], settings: LogSettings) -> dict[File, _FileTimes]:
    """Only unpacking shows where a compressed file ends. The workers do that, and keep the last line of each chunk."""

    def last_lines(split: SplitName, chunks: Iterator[memoryview]) -> list[tuple[SplitName, list[bytes]]]:
        return [(split, [bytes(chunk[-_EXCERPT_BYTES:]).rstrip().rpartition(b"\n")[2] for chunk in chunks])]

    samples = defaultdict[str, list[bytes]](list)
    for (uri, _), lines in sorted(read_text(engine, list(unsure), last_lines, _EXCERPT_BYTES).collect()):
        samples[uri] += lines
    scanned = {}
    for file, (_, seen, directives, _) in unsure.items():
        lines = samples[file.location.uri]
        seen = seen.hull(_span(directives + b"\n".join(lines), settings))
        has_end = _span(directives + lines[-1], settings) != window.NEVER
        scanned[file] = _FileTimes(seen if has_end else window.ALWAYS, seen)
    return scanned


def _span(text: bytes, settings: LogSettings) -> Span:
    """Return the times that some lines of one file span."""
    span = window.NEVER
    try:
        for run in runs_of({}, ("", 0), iter([memoryview(bytearray(text))])):
            requests = parse(run.lines, grammar(settings, run.directive).tables)
            span = span.hull(span_of(utc_times(requests, settings)[requests.outcome == READ]))
    except InputError:
        return window.NEVER
    return span


def _are_in_order(spans: list[Span]) -> bool:
    """Files that were joined newest first are not, and may hold anything between their excerpts."""
    return all(Span(earlier.start, np.inf).may_meet(later) for earlier, later in pairwise(spans))
