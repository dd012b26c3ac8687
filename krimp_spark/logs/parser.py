"""Lines to requests, in one forward scan of the bytes. Nothing backtracks, so no line can be slow."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.arrays import Bytes, Flags, Ints, Words, starts_of
from krimp_spark.kernel import kernel, step
from krimp_spark.logs.fields import NO_TIME, epoch_seconds, has_at, host, number, viewed_path
from krimp_spark.logs.formats import ADDRESS, AGENT, FIELDS, REFERRER, REQUEST, STATUS, TIME, Grammar

MAX_LINE_BYTES = 65_536

# A line's outcome is one of these, or the number of the field at which it stopped matching.
READ, BLANK, _TOO_LONG, _TRAILING = -1, -2, len(FIELDS), len(FIELDS) + 1
REASONS = (
    *(f"no readable {field.title}" for field in FIELDS.values()),
    f"longer than {MAX_LINE_BYTES:,} bytes",
    "unexpected text after the last field",
)
_N_FIELDS = len(FIELDS)
_SPACE, _QUOTE, _BACKSLASH = b' "\\'


class Requests(NamedTuple):
    """One entry a line. Texts are dictionary-encoded bytes, and null where the format lacks them."""

    outcome: Ints
    time: Ints
    status: Ints
    visitor: Words  # a hash of address and agent, which must never be published
    path: pa.Array  # empty unless it is a GET or a POST
    referrer_host: pa.Array
    agent: pa.Array


class _Scan(NamedTuple):
    outcome: Ints
    time: Ints
    status: Ints
    visitor: Words
    texts: Ints  # [path, referrer's host or agent; line]: a span, which starts at -1 if it is absent


def parse(lines: pa.Array, grammar: Grammar) -> Requests:
    """Each line is read in whichever of the grammar's formats it has, so a format may change anywhere."""
    lines = lines.cast(pa.large_binary())
    _, offsets, values = lines.buffers()
    starts = np.frombuffer(offsets, np.int64)[lines.offset : lines.offset + len(lines) + 1].copy()
    data = np.frombuffer(values or b"", np.uint8)
    data.flags.writeable = False  # one type for the kernels, whoever owns the memory
    size = len(lines)
    scan = _Scan(
        np.empty(size, np.int64),
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
        np.zeros(size, np.uint64),
        np.full((3, size, 2), -1, np.int64),
    )
    _scan(data, starts, grammar, scan)
    return Requests(scan.outcome, scan.time, scan.status, scan.visitor, *(_texts(data, spans) for spans in scan.texts))


def _texts(data: Bytes, spans: Ints) -> pa.Array:
    starts = starts_of(spans[:, 1] - spans[:, 0])
    present = pa.array(spans[:, 0] >= 0).buffers()[1]
    buffers = [present, pa.py_buffer(starts), pa.py_buffer(_gather(data, spans, starts))]
    return pa.Array.from_buffers(pa.large_binary(), len(spans), buffers).dictionary_encode()


@kernel
def _gather(data: Bytes, spans: Ints, starts: Ints) -> Bytes:
    gathered = np.empty(starts[-1], np.uint8)
    for line in range(len(spans)):
        source, target = data[spans[line, 0] : spans[line, 1]], gathered[starts[line] : starts[line + 1]]
        for offset in range(len(target)):
            target[offset] = source[offset]
    return gathered


@kernel
def _scan(data: Bytes, starts: Ints, grammar: Grammar, scan: _Scan) -> None:
    spans = np.empty((_N_FIELDS, 2), np.int64)
    n_formats, likeliest = len(grammar.first_step) - 1, 0
    for line in range(len(starts) - 1):
        start, end = starts[line], starts[line + 1]
        while start < end and data[end - 1] <= _SPACE:
            end -= 1
        if start == end or end - start > MAX_LINE_BYTES:
            scan.outcome[line] = BLANK if start == end else _TOO_LONG
            continue
        # No line fits two formats, so the last line's format can be tried first.
        outcome = _TRAILING
        for attempt in range(n_formats):
            stopped = _match(data, start, end, grammar, (likeliest + attempt) % n_formats, spans)
            if stopped == READ:
                likeliest, outcome = (likeliest + attempt) % n_formats, _decode(data, spans, scan, line)
                break
            outcome = min(outcome, stopped)
        scan.outcome[line] = outcome


@step
def _match(data: Bytes, position: int, end: int, grammar: Grammar, format: int, spans: Ints) -> int:
    """Find the span of each field, and return the line's outcome."""
    spans[:] = -1
    for at in range(grammar.first_step[format], grammar.first_step[format + 1]):
        field, start = grammar.field[at], position
        literal = grammar.literals[grammar.literal_starts[at] : grammar.literal_starts[at + 1]]
        position = _field_end(data, start, end, grammar.alphabets[field], grammar.is_quoted[at], literal)
        if not has_at(data, position, end, literal) or (position == start and not grammar.is_quoted[at]):
            return field
        spans[field, 0], spans[field, 1] = start, position
        position += len(literal)
    if position < end and data[position] > _SPACE:
        return _TRAILING
    if not grammar.allows_more_quotes[format]:
        for byte in data[position:end]:
            if byte == _QUOTE:
                return _TRAILING
    return READ


@step
def _field_end(data: Bytes, position: int, end: int, alphabet: Flags, is_quoted: bool, literal: Bytes) -> int:
    stop = np.int64(literal[0]) if len(literal) else -1
    while position < end:
        byte = data[np.uint64(position)]
        if not alphabet[byte] or (byte == stop and has_at(data, position, end, literal)):
            break
        if byte == _BACKSLASH and is_quoted:
            position += 1
        position += 1
    return min(position, end)


@step
def _decode(data: Bytes, spans: Ints, scan: _Scan, line: int) -> int:
    time = epoch_seconds(data, spans[TIME, 0], spans[TIME, 1])
    if time == NO_TIME:
        return TIME
    if spans[STATUS, 1] - spans[STATUS, 0] != 3:
        return STATUS
    scan.time[line], scan.status[line] = time, number(data, spans[STATUS, 0], spans[STATUS, 1])
    path, referrer, agent = scan.texts[0, line], scan.texts[1, line], scan.texts[2, line]
    path[0], path[1] = viewed_path(data, spans[REQUEST, 0], spans[REQUEST, 1])
    if spans[REFERRER, 0] >= 0:
        referrer[0], referrer[1] = host(data, spans[REFERRER, 0], spans[REFERRER, 1])
    agent[0], agent[1] = spans[AGENT, 0], spans[AGENT, 1]

    digest = np.uint64(0xCBF29CE484222325)  # FNV-1a
    for field in (ADDRESS, AGENT):
        for byte in data[spans[field, 0] : spans[field, 1]]:
            digest = (digest ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        digest *= np.uint64(0x100000001B3)
    scan.visitor[line] = digest
    return READ
