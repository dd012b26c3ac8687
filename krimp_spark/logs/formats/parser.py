"""Lines to requests. Each format is tried in one forward scan; nothing backtracks, so no line can be slow."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Bytes, Flags, Ints, Words, bytes_of, starts_of
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.kernels.intrinsics import find_byte
from krimp_spark.logs.formats import fields, times
from krimp_spark.logs.formats import grammar as g
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.fields import has_at
from krimp_spark.logs.formats.grammar import Tables
from krimp_spark.logs.formats.json_lines import MAX_DEPTH, closing_quote, find_values, unescape

READ, BLANK, COMMENT = -1, -2, -3  # any other outcome is a place in `Grammar.reasons`
NO_STATUS = 199  # no server sends it, and it is no error

_TEXTS = (v.ADDRESS, v.FORWARDED, v.VISITOR, v.COOKIES, v.HOST, v.PATH, v.REFERRER, v.AGENT)
_NEWLINE, _RETURN, _SPACE, _QUOTE, _BACKSLASH, _HASH, _OPEN, _COMMA, _COLON = b'\n\r "\\#{,:'


class Requests(NamedTuple):
    """One entry a line. Texts are dictionary-encoded bytes, and null where the format lacks them."""

    outcome: Ints
    time: Ints  # milliseconds
    is_local: Flags  # whether the time came without an offset, and so is not yet UTC
    status: Ints
    address: pa.Array
    forwarded: pa.Array
    visitor: pa.Array
    cookies: pa.Array
    host: pa.Array
    path: pa.Array  # empty unless it is a GET or a POST
    referrer_host: pa.Array
    agent: pa.Array


class _Scan(NamedTuple):
    outcome: Ints
    time: Ints
    is_local: Flags
    status: Ints
    texts: Ints  # [text, line]: a span, which starts at -1 if it is absent


class _Line(NamedTuple):
    spans: Ints  # [role]
    time: Ints  # [part]
    paths: Words  # of the open JSON objects
    ranks: Ints  # [role]


def parse(lines: pa.Array, tables: Tables) -> Requests:
    """Each line is read in the first format that it fits, so a format may change anywhere."""
    data, starts = bytes_of(lines)
    own, size = np.frombuffer(pa.allocate_buffer(len(data)), np.uint8), len(lines)  # Arrow's pool reuses its memory
    own[:], data = data, own  # JSON is unescaped in place
    spans = np.full((len(_TEXTS), size, 2), -1, np.int64)
    scan = _Scan(np.empty(size, np.int64), np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(size, int), spans)
    _scan(data, starts, tables, scan)
    return Requests(*scan[:-1], *(_texts(data, own) for own in spans))


def as_lines(text: memoryview) -> pa.Array:
    """Each with its ending, which is LF, CR or both."""
    starts = _line_starts(np.frombuffer(text, np.uint8))
    return pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, [None, pa.py_buffer(starts), pa.py_buffer(text)])


@kernel
def _line_starts(data: Bytes) -> Ints:
    starts, end = [0], len(data)
    feed, back = find_byte(data, _NEWLINE, 0, end), find_byte(data, _RETURN, 0, end)
    while starts[-1] < end:
        starts.append(min(end, 1 + (feed if feed <= back + 1 else back)))
        feed = feed if feed >= starts[-1] else find_byte(data, _NEWLINE, starts[-1], end)
        back = back if back >= starts[-1] else find_byte(data, _RETURN, starts[-1], end)
    return np.array(starts)


def _texts(data: Bytes, spans: Ints) -> pa.Array:
    is_present = spans[:, 0] >= 0
    if not is_present.any():
        return pa.nulls(len(spans), pa.dictionary(pa.int32(), pa.large_binary()))
    starts = starts_of(spans[:, 1] - spans[:, 0])
    buffers = [pa.array(is_present).buffers()[1], pa.py_buffer(starts), pa.allocate_buffer(starts[-1])]
    _gather(data, spans, starts, np.frombuffer(buffers[-1], np.uint8))
    return pa.Array.from_buffers(pa.large_binary(), len(spans), buffers).dictionary_encode()


@kernel
def _gather(data: Bytes, spans: Ints, starts: Ints, gathered: Bytes) -> None:
    for line in range(len(spans)):
        source, target = data[spans[line, 0] : spans[line, 1]], gathered[starts[line] : starts[line + 1]]
        for offset in range(len(target)):
            target[offset] = source[offset]


@kernel
def _scan(data: Bytes, starts: Ints, tables: Tables, scan: _Scan) -> None:
    line = _Line(
        np.empty((v.N_ROLES, 2), np.int64),
        np.empty(times.N_PARTS, np.int64),
        np.empty(MAX_DEPTH, np.uint64),
        np.empty(v.N_ROLES, np.int64),
    )
    for number in range(len(starts) - 1):
        start, end = starts[number], starts[number + 1]
        while start < end and data[end - 1] <= _SPACE:
            end -= 1
        while start < end and data[start] == 0:  # a log that is truncated while open gains such padding
            start += 1
        if start == end or data[start] == _HASH or end - start > g.MAX_LINE_BYTES:
            scan.outcome[number] = BLANK if start == end else COMMENT if data[start] == _HASH else g.TOO_LONG
        else:
            scan.outcome[number] = _read(data, start, end, tables, line, scan, number)


@step
def _read(data: Bytes, start: int, end: int, tables: Tables, line: _Line, scan: _Scan, number: int) -> int:
    """A line that fits no format is rejected for the reason of the one that it followed furthest."""
    furthest, outcome = -1, g.NO_FORMAT
    for format in tables.formats:
        if format[g.IS_JSON] != (data[start] == _OPEN):
            continue
        line.spans[:] = -1
        times.clear(line.time)
        if format[g.IS_KEYED]:
            stopped, position = _match_keys(data, start, end, tables, format, line), end + 1
        else:
            stopped, position = _match_steps(data, start, end, tables, format, line)
        if stopped == READ:
            stopped = _decode(data, format, line, scan, number)
        if stopped == READ:
            return READ
        if position > furthest or format[g.IS_KEYED]:
            furthest, outcome = position, stopped
    return outcome


@step
def _match_keys(data: Bytes, start: int, end: int, tables: Tables, format: Ints, line: _Line) -> int:
    hashes = tables.key_hashes[format[g.FIRST] : format[g.END]]
    roles = tables.key_roles[format[g.FIRST] : format[g.END]]
    spans = line.spans
    if not find_values(data, start, end, hashes, roles, spans, line.paths, line.ranks):
        return g.BAD_JSON
    if spans[v.TIME, 0] < 0 or not times.read_any_time(data, spans[v.TIME, 0], spans[v.TIME, 1], line.time):
        return g.BAD_TIME
    if max(spans[v.ADDRESS, 0], spans[v.FORWARDED, 0], spans[v.VISITOR, 0]) < 0:
        return g.NO_VISITOR
    if max(spans[v.REQUEST, 0], spans[v.PATH, 0]) < 0:
        return g.NO_REQUEST
    if format[g.NEEDS_STATUS] and spans[v.STATUS, 0] < 0:
        return g.BAD_STATUS
    for role in (v.REFERRER, v.AGENT):  # where headers are listed, one that is left out was not sent
        if spans[v.HEADERS, 0] >= 0 and spans[role, 0] < 0:
            spans[role, 0] = spans[role, 1] = start
    return READ


@step
def _match_steps(data: Bytes, position: int, end: int, tables: Tables, format: Ints, line: _Line) -> tuple[int, int]:
    """Find the span of each field. Returns the outcome, and how far the line was followed."""
    for at in range(format[g.FIRST], format[g.END]):
        literal = tables.literals[tables.literal_starts[at] : tables.literal_starts[at + 1]]
        role, start = tables.steps[at, g.ROLE], position
        if role == v.TIME:
            pattern = tables.patterns[tables.pattern_starts[at] : tables.pattern_starts[at + 1]]
            stop = after = times.read_time(data, start, end, pattern, line.time)
        elif (
            start < end and data[start] == _QUOTE and not tables.steps[at, g.IN_QUOTES] and tables.alphabets[at, _QUOTE]
        ):
            start, stop = start + 1, closing_quote(data, start + 1, end)
            after = stop + 1
        elif tables.steps[at, g.ENDS_AT_QUOTE]:
            stop = after = closing_quote(data, start, end)
            while stop < end and not has_at(data, stop, end, literal):  # some servers do not escape quotes
                stop = after = closing_quote(data, stop + 1, end)
        else:
            stop = after = _field_end(data, start, end, tables.alphabets[at], tables.steps[at], literal)
        is_missing = stop < 0 or (stop == position and not tables.steps[at, g.MAY_BE_EMPTY])
        if is_missing or not has_at(data, after, end, literal):
            return (g.FIRST_STEP + at if at < format[g.FIRST_OPTIONAL] else READ), position
        line.spans[role, 0], line.spans[role, 1] = start, stop
        position = after + len(literal)
    if position < end and data[position] > _SPACE:
        return g.TRAILING, position
    if not format[g.ENDS_IN_QUOTES] and closing_quote(data, position, end) < end:
        return g.TRAILING, position
    return READ, position


@step
def _field_end(data: Bytes, position: int, end: int, alphabet: Flags, options: Ints, literal: Bytes) -> int:
    """At the literal, or at a byte outside the alphabet. A last field other than the agent ends at a space too."""
    stop = np.int64(literal[0]) if len(literal) else -1 if options[g.ROLE] == v.AGENT else _SPACE
    start, escape = position, _BACKSLASH if options[g.IN_QUOTES] else -1
    is_bare_list = options[g.IS_LIST] and not options[g.IN_QUOTES]
    while position < end:
        byte = data[np.uint64(position)]
        if not alphabet[byte]:
            break
        if byte == _SPACE and is_bare_list:
            if not _list_goes_on(data, start, position, end):
                break
        elif byte == stop and has_at(data, position, end, literal):
            break
        elif byte == escape:
            position += 1
        position += 1
    return min(position, end)


@step
def _list_goes_on(data: Bytes, start: int, space: int, end: int) -> bool:
    """As in `-, 1.394` and `502 : 200`."""
    if space + 2 < end and data[space + 1] == _COLON and data[space + 2] == _SPACE:
        return True
    follows_colon = space - 2 > start and data[space - 1] == _COLON and data[space - 2] == _SPACE
    return bool(follows_colon or (space > start and data[space - 1] == _COMMA))


@step
def _decode(data: Bytes, format: Ints, line: _Line, scan: _Scan, number: int) -> int:
    spans, time, status = line.spans, times.milliseconds(line.time), NO_STATUS
    if time == times.NO_TIME:
        return g.BAD_TIME
    start, end = spans[v.STATUS, 0], spans[v.STATUS, 1]
    if start >= 0:
        stop, status = times.digits(data, start, end)
        if not (stop == end == start + 3 or (status == 0 and end <= start + 1)):  # some servers log - or 0 for none
            return g.BAD_STATUS
    scan.time[number], scan.is_local[number] = time, line.time[times.OFFSET] == times.NO_TIME
    scan.status[number] = status

    if format[g.IS_JSON]:
        for role in range(v.ADDRESS, v.HEADERS):
            spans[role, 1] = unescape(data, spans[role, 0], spans[role, 1])
    _narrow(data, format, spans)
    for text, role in enumerate(_TEXTS):
        scan.texts[text, number, 0], scan.texts[text, number, 1] = spans[role, 0], spans[role, 1]
    return READ


@step
def _narrow(data: Bytes, format: Ints, spans: Ints) -> None:
    """Leave the viewed path, the referrer's host, and the address without its port."""
    start, end = spans[v.PATH, 0], spans[v.PATH, 1]
    request, request_end, method = spans[v.REQUEST, 0], spans[v.REQUEST, 1], spans[v.METHOD, 0]
    if request >= 0:
        after_method = fields.after_viewing_method(data, request, request_end)
        if after_method >= 0:
            start, end = after_method, request_end
        elif method < 0 and find_byte(data, _SPACE, request, request_end) < request_end:
            start = end = 0
        elif start < 0 and format[g.IS_JSON]:  # some call the bare path the request
            start, end = request, request_end
    if start < 0 or (method >= 0 and fields.after_viewing_method(data, method, spans[v.METHOD, 1]) < 0):
        start = end = 0
    if spans[v.HOST, 0] < 0 and (format[g.HAS_URLS] or request < 0):
        spans[v.HOST, 0], spans[v.HOST, 1] = fields.host(data, start, end)
    spans[v.PATH, 0], spans[v.PATH, 1] = fields.path(data, start, end)
    if spans[v.REFERRER, 0] >= 0:
        spans[v.REFERRER, 0], spans[v.REFERRER, 1] = fields.host(data, spans[v.REFERRER, 0], spans[v.REFERRER, 1])
    if format[g.HAS_PORTS]:
        for position in range(spans[v.ADDRESS, 0], spans[v.ADDRESS, 1]):
            spans[v.ADDRESS, 1] = position if data[position] == _COLON else spans[v.ADDRESS, 1]
