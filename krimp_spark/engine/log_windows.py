"""Choosing the files that can hold lines of a window, from a few lines of each."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.sql import functions as F

from krimp_spark.engine.files import Location
from krimp_spark.engine.text_lines import text_lines
from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.pieces import times_of
from krimp_spark.logs.window import Span
from krimp_spark.settings.schema import LogSettings

_EXCERPTS, _EXCERPT_BYTES = 8, 16_384
_SKIMMED_LINES = 50_000
_THREADS = 16


class _Glance(NamedTuple):
    span: Span  # that its lines keep to
    seen: Span  # of the lines that were looked at
    head: list[bytes]
    needs_skim: bool = False


def files_within(files: Sequence[Location], settings: LogSettings) -> tuple[list[Location], Span]:
    """Also gives the span of the others. If no file meets the window, one is chosen all the same."""
    reach = window.needed(settings)
    if reach == window.ALWAYS or len(files) < 2:
        return list(files), window.NEVER
    with ThreadPoolExecutor(_THREADS) as pool:
        glances = dict(zip(files, pool.map(partial(_glance, settings=settings), files), strict=True))
    if unsure := {file: glance for file, glance in glances.items() if glance.needs_skim}:
        glances |= _skimmed(unsure, settings)
    chosen = [file for file in files if glances[file].span.may_meet(reach)]
    dated = [file for file in files if glances[file].seen != window.NEVER]
    if not set(dated) & set(chosen) and (dated or not chosen):
        chosen.append(min(dated or files, key=lambda file: abs(glances[file].seen.start - reach.start)))
    unread = (glances[file].seen for file in set(files) - set(chosen))
    return chosen, reduce(Span.hull, unread, window.NEVER)


def _glance(file: Location, settings: LogSettings) -> _Glance:
    try:
        size, changed = file.status()
        offsets = np.linspace(0, max(size - _EXCERPT_BYTES, 0), _EXCERPTS).astype(int)
        head, *others = file.excerpts(sorted(set(offsets.tolist())), _EXCERPT_BYTES)
    except Py4JJavaError:  # reading it in earnest will name the fault
        return _Glance(window.ALWAYS, window.NEVER, [])
    lines = head.splitlines()
    spans = [_span(lines, settings), *(_span(_directives(lines) + text.splitlines()[1:], settings) for text in others)]
    seen = reduce(Span.hull, spans)
    if not size or window.NEVER in spans or not _are_in_order(spans):
        return _Glance(window.ALWAYS if size else window.NEVER, seen, lines)
    if not file.is_compressed or len(head) < _EXCERPT_BYTES:
        return _Glance(seen, seen, lines)
    reach, span = window.needed(settings), Span(seen.start, changed if changed >= seen.end else np.inf)
    return _Glance(span, seen, lines, span.may_meet(reach) and not seen.may_meet(reach))


def _skimmed(glances: dict[Location, _Glance], settings: LogSettings) -> dict[Location, _Glance]:
    """Only unpacking shows where a compressed file ends. The JVM does that, and hands over one line in thousands."""
    spark = next(iter(glances)).spark
    columns = {"line": F.col("line").cast("binary"), "at": F.monotonically_increasing_id()}
    lines = text_lines(spark, [file.for_reader for file in glances]).withColumns(columns)
    blocks = lines.where(F.length("line") > 0).groupBy("file", "split", F.floor(F.col("at") / _SKIMMED_LINES))
    samples = defaultdict[str, list[bytes]](list)
    for row in sorted(blocks.agg(F.min_by("line", "at"), F.max_by("line", "at")).collect(), key=lambda row: row[:3]):
        samples[row.file] += map(bytes, row[3:])
    skimmed = {}
    for url, own in samples.items():
        file = Location.reported(spark, url)
        _, seen, head, _ = glances[file]
        last = _span(_directives(head) + own[-1:], settings)
        seen = seen.hull(_span(_directives(head) + own, settings))
        skimmed[file] = _Glance(seen if last != window.NEVER else window.ALWAYS, seen, head)
    return skimmed


def _span(lines: list[bytes], settings: LogSettings) -> Span:
    try:
        return times_of(pa.array(lines, pa.binary()), settings)
    except InputError:
        return window.NEVER


def _directives(lines: list[bytes]) -> list[bytes]:
    return [line for line in lines if line.startswith(b"#")]


def _are_in_order(spans: list[Span]) -> bool:
    """Files that were joined newest first are not, and may hold anything between their excerpts."""
    return all(Span(earlier.start, np.inf).may_meet(later) for earlier, later in pairwise(spans))
