"""Lines to requests. Each format is tried in one forward scan; nothing backtracks, so no line can be slow."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Bytes, Flags, Ints, Words, bytes_of, starts_of
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.kernels.intrinsics import find_byte, load_word
from krimp_spark.logs.formats import fields, times, wrappers
from krimp_spark.logs.formats import grammar as g
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.fields import has_at, span_of
from krimp_spark.logs.formats.grammar import Tables
from krimp_spark.logs.formats.json_lines import MAX_DEPTH, closing_quote, find_values, unescape

READ, BLANK, COMMENT = -1, -2, -3  # any other outcome is a place in `Grammar.reasons`
_HOLDS_A_LINE = -4
NO_STATUS = 199  # no server sends it, and it is no error
HAS_OFFSET, LOCAL, UTC_UNLESS_TOLD = range(3)  # what is known of a time's zone

_NEWLINE, _RETURN, _SPACE, _QUOTE, _BACKSLASH, _HASH, _OPEN, _COMMA, _COLON, _MINUS, _P = b'\n\r "\\#{,:-P'
_QUARTER_HOUR = 900_000  # milliseconds


class Requests(NamedTuple):
    """The parsed lines. Each array has an entry a line."""

    outcome: Ints
    time: Ints  # milliseconds since 1970: in UTC if the zone is HAS_OFFSET, and otherwise by the local clock
    zone: Ints
    status: Ints
    is_post: Flags
    hashes: Words  # of the lines' bytes, less any wrapper
    data: Bytes
    spans: Ints  # [role, line]: where that field starts and ends in the data, plus one; zeros if it is absent
    has_role: Flags  # [role]: whether any line has it

    def text(self, role: int, wanted: Flags | bool = True) -> pa.Array:
        """Return a field as dictionary-encoded bytes. It is null in lines that lack it, or are not `wanted`.

        PATH is empty unless the request is a GET or a POST, and REFERRER is only the referrer's host.
        """
        if not self.has_role[role]:
            return pa.nulls(len(self.time), pa.dictionary(pa.int32(), pa.large_binary()))
        spans = self.spans[role]
        starts = starts_of((spans[:, 1] - spans[:, 0]) * wanted)
        is_present = pa.array((spans[:, 0] > 0) & wanted)
        buffers = [is_present.buffers()[1], pa.py_buffer(starts), pa.allocate_buffer(starts[-1])]
        _gather(self.data, spans, starts, np.frombuffer(buffers[-1], np.uint8))
        return pa.Array.from_buffers(pa.large_binary(), len(spans), buffers).dictionary_encode()


class _Line(NamedTuple):
    """The workspace for one line."""

    spans: Ints  # [role]; a span starts at -1 if it is absent
    time: Ints  # [part]
    paths: Words  # of the open JSON objects
    ranks: Ints  # [role]
    wrapper: Ints  # see `wrappers.after_prefix`


def parse(lines: pa.Array, tables: Tables) -> Requests:
    """Each line is read in the first format that it fits, so a format may change anywhere."""
    given, starts = bytes_of(lines)
    data, size = np.frombuffer(pa.allocate_buffer(len(given)), np.uint8), len(lines)  # Arrow's pool reuses its memory
    data[:] = given  # JSON is unescaped in place
    outcome, time, zone, status = np.zeros((4, size), np.int64)
    spans, has_role = np.zeros((v.N_ROLES, size, 2), np.int32), np.zeros(v.N_ROLES, bool)
    hashes, is_post = np.zeros(size, np.uint64), np.zeros(size, bool)
    requests = Requests(outcome, time, zone, status, is_post, hashes, data, spans, has_role)
    _scan(data, starts, tables, requests)
    return requests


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


@kernel
def _gather(data: Bytes, spans: Ints, starts: Ints, gathered: Bytes) -> None:
    for line in range(len(spans)):
        source, target = data[spans[line, 0] - 1 :], gathered[starts[line] : starts[line + 1]]
        for offset in range(len(target)):
            target[offset] = source[offset]


@kernel
def _scan(data: Bytes, starts: Ints, tables: Tables, requests: Requests) -> None:
    line = _Line(
        np.empty((v.N_ROLES, 2), np.int32),
        np.empty(times.N_PARTS, np.int64),
        np.empty(MAX_DEPTH, np.uint64),
        np.empty(v.N_ROLES, np.int64),
        np.empty(wrappers.N_FINDINGS, np.int64),
    )
    for number in range(len(starts) - 1):
        requests.outcome[number] = _unwrap(data, starts[number], starts[number + 1], tables, line, requests, number)


@step
def _unwrap(data: Bytes, start: int, end: int, tables: Tables, line: _Line, requests: Requests, number: int) -> int:
    """Read a line, or else the line that a wrapper holds. What only looks like a wrapper's prefix is tried whole."""
    may_have_prefix, failure = tables.unwraps, READ
    while True:
        while start < end and data[end - 1] <= _SPACE:
            end -= 1
        while start < end and data[start] == 0:  # a log that is truncated while open gains such padding
            start += 1
        if start == end or data[start] == _HASH or end - start > g.MAX_LINE_BYTES:
            return BLANK if start == end else COMMENT if data[start] == _HASH else g.TOO_LONG
        body = wrappers.after_prefix(data, start, end if may_have_prefix else start, line.time, line.wrapper)
        requests.hashes[number] = _hash(data, body, end)
        outcome = _read(data, body, end, tables, line, requests, number)
        if outcome == _HOLDS_A_LINE:
            start, end = span_of(line.spans, v.MESSAGE)
            end = unescape(data, start, end, True)
        elif outcome == READ or body == start:
            return outcome if outcome == READ or failure == READ else failure
        else:
            may_have_prefix, failure = False, outcome


@step
def _hash(data: Bytes, start: int, end: int) -> np.uint64:
    hashed = np.uint64(end - start)
    for position in range(start, end if end - start >= 8 else start, 8):
        hashed = (hashed ^ load_word(data, min(position, end - 8))) * np.uint64(0x9E3779B97F4A7C15)
        hashed ^= hashed >> np.uint64(32)
    return hashed


@step
def _read(data: Bytes, start: int, end: int, tables: Tables, line: _Line, requests: Requests, number: int) -> int:
    """A line that fits no format is rejected for the reason of the one that it followed furthest."""
    furthest, outcome = -1, g.NO_FORMAT
    for format in tables.formats:
        if format[g.IS_JSON] != (data[start] == _OPEN):
            continue
        for role in range(v.N_ROLES):
            line.spans[role, 0] = line.spans[role, 1] = -1
        times.clear(line.time)
        if format[g.IS_KEYED]:
            stopped, position = _match_keys(data, start, end, tables, format, line), end + 1
        else:
            stopped, position = _match_steps(data, start, end, tables, format, line)
        if stopped == READ:
            stopped = _decode(data, format, line, requests, number)
        if stopped == READ:
            return READ
        if position > furthest:
            furthest, outcome = position, stopped
    return outcome


@step
def _match_keys(data: Bytes, start: int, end: int, tables: Tables, format: Ints, line: _Line) -> int:
    spans = line.spans
    if not find_values(data, start, end, tables.keys, spans, line.paths, line.ranks):
        return g.BAD_JSON
    has_request = max(spans[v.REQUEST, 0], spans[v.PATH, 0]) >= 0
    has_visitor = max(spans[v.ADDRESS, 0], spans[v.FORWARDED, 0], spans[v.CLIENT, 0], spans[v.VISITOR, 0]) >= 0
    if spans[v.MESSAGE, 0] >= 0 and not (has_request and has_visitor):
        return _HOLDS_A_LINE
    if spans[v.DATE, 0] >= 0:
        first, last = span_of(spans, v.DATE)
        times.read_time(data, first, last, times.DATE, line.time)
    if spans[v.IN_UTC, 0] >= 0:
        line.time[times.OFFSET] = 0
    first, last = span_of(spans, v.TIME)
    if first < 0 or not times.read_any_time(data, first, last, line.time):
        return g.BAD_TIME
    if not has_visitor or not has_request:
        return g.NO_REQUEST if has_visitor else g.NO_VISITOR
    if (format[g.NEEDS_STATUS] or spans[v.HEADERS, 0] >= 0) and spans[v.STATUS, 0] < 0:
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
def _decode(data: Bytes, format: Ints, line: _Line, requests: Requests, number: int) -> int:
    spans, time, status = line.spans, times.milliseconds(line.time), NO_STATUS
    if time == times.NO_TIME:
        return g.BAD_TIME
    start, end = span_of(spans, v.STATUS)
    if start >= 0:
        stop, status = times.digits(data, start, end)
        is_none = status == 0 and (end <= start + 1 or data[start] == _MINUS)  # some servers log -, -1 or 0
        if not (stop == end == start + 3 or is_none):
            return g.BAD_STATUS
    zone = HAS_OFFSET if line.time[times.OFFSET] != times.NO_TIME else LOCAL + format[g.ASSUMES_UTC]
    if zone == UTC_UNLESS_TOLD and line.wrapper[wrappers.OFFSET] != times.NO_TIME:
        offset = _QUARTER_HOUR * round((time - line.wrapper[wrappers.TIME]) / _QUARTER_HOUR)
        time, zone = time - offset, HAS_OFFSET
    requests.time[number], requests.zone[number], requests.status[number] = time, zone, status

    for role in range(v.ADDRESS, v.CAPTURES if format[g.IS_JSON] else 0):
        if spans[role, 0] >= 0:
            start, end = span_of(spans, role)
            spans[role, 1] = unescape(data, start, end, False)
    if spans[v.SERVER, 0] < 0:
        spans[v.SERVER, 0], spans[v.SERVER, 1] = line.wrapper[wrappers.HOST], line.wrapper[wrappers.HOST_END]
    if spans[v.CAPTURES, 0] >= 0:
        wrappers.name_captures(data, spans)
    requests.is_post[number] = _narrow_request(data, format, spans)
    _narrow_referrer_and_address(data, format, spans)
    for role in range(v.ADDRESS, v.N_ROLES):
        if spans[role, 0] >= 0:
            requests.has_role[role] = True
            requests.spans[role, number, 0], requests.spans[role, number, 1] = spans[role, 0] + 1, spans[role, 1] + 1
    return READ


@step
def _narrow_request(data: Bytes, format: Ints, spans: Ints) -> bool:
    """Find the path of a GET or a POST, its query and its host. Returns whether it is a POST."""
    (start, end), (request, request_end) = span_of(spans, v.PATH), span_of(spans, v.REQUEST)
    method, method_end = span_of(spans, v.METHOD)
    if request >= 0:
        after_method = fields.after_viewing_method(data, request, request_end)
        if after_method >= 0:
            start, end = after_method, request_end
        elif method < 0 and find_byte(data, _SPACE, request, request_end) < request_end:
            start = end = 0
        elif start < 0 and format[g.IS_JSON]:  # some call the bare path the request
            start, end = request, request_end
    if start < 0 or (method >= 0 and fields.after_viewing_method(data, method, method_end) < 0):
        start = end = 0
    if spans[v.HOST, 0] < 0 and (format[g.HAS_URLS] or request < 0):
        first, last = fields.host(data, start, end)
        spans[v.HOST, 0], spans[v.HOST, 1] = (first, last) if first < last else (-1, -1)
    if spans[v.QUERY, 1] - spans[v.QUERY, 0] <= 1:
        spans[v.QUERY, 0], spans[v.QUERY, 1] = fields.query(data, start, end)
    spans[v.PATH, 0], spans[v.PATH, 1] = fields.path(data, start, end)
    spans[v.REQUEST, 0] = spans[v.METHOD, 0] = -1
    return bool(start < end and max(method, request) >= 0 and data[method if method >= 0 else request] == _P)


@step
def _narrow_referrer_and_address(data: Bytes, format: Ints, spans: Ints) -> None:
    """Split the referrer into its host, path and query, and drop the address's port."""
    start, end = span_of(spans, v.REFERRER)
    if start >= 0:
        first, last = fields.host(data, start, end)
        spans[v.REFERRER, 0], spans[v.REFERRER, 1] = first, last
        if first < last:
            spans[v.REFERRER_PATH, 0], spans[v.REFERRER_PATH, 1] = fields.path_after_host(data, first, last, end)
            spans[v.REFERRER_QUERY, 0], spans[v.REFERRER_QUERY, 1] = fields.query(data, last, end)
    if format[g.HAS_PORTS]:
        for position in range(spans[v.ADDRESS, 0], spans[v.ADDRESS, 1]):
            spans[v.ADDRESS, 1] = position if data[position] == _COLON else spans[v.ADDRESS, 1]
