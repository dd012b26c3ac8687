"""What log shippers put before a line: the headers of syslog and of container runtimes. Also HAProxy's captures."""

import numpy as np

from krimp_spark.kernels.arrays import Bytes, Ints
from krimp_spark.kernels.decorators import step
from krimp_spark.kernels.intrinsics import find_byte
from krimp_spark.logs.formats import times
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.fields import has_at, span_of

# What a prefix may tell: its time in UTC with the offset that it came with, and the span of the server's name.
TIME, OFFSET, HOST, HOST_END = range(4)
N_FINDINGS = 4

_LESS, _GREATER, _SPACE, _COLON, _MINUS, _OPEN, _CLOSE, _BACKSLASH, _BAR, _SLASH, _DOT, _UPPER_A = b"<> :-[]\\|/.A"
_VERSION, _STDOUT, _STDERR, _BOM, _HTTP, _APP = (
    np.array(list(text), np.uint8)
    for text in (b"1 ", b" stdout F ", b" stderr F ", b"\xef\xbb\xbf", b"http", b"android-app:")
)


@step
def after_prefix(data: Bytes, start: int, end: int, parts: Ints, findings: Ints) -> int:
    """Return where a line goes on after a wrapper's prefix, or `start` if it has none. `parts` is workspace.

    CRI         2024-05-01T10:00:00.1Z stdout F LINE
    RFC 5424    <165>1 2024-05-01T10:00:00Z web1 nginx 7 - [meta a="b"] LINE
    RFC 3164    <165>May  1 10:00:00 web1 nginx[7]: LINE      The priority and the host may be absent.
    """
    findings[OFFSET], findings[HOST], findings[HOST_END] = times.NO_TIME, -1, -1
    if end - start < 20:
        return start
    body = min(find_byte(data, _GREATER, start, start + 5) + 1, start + 5) if data[start] == _LESS else start
    is_5424 = body > start and has_at(data, body, end, _VERSION)
    position = body + 2 * is_5424
    is_iso = data[position + 4] == _MINUS
    if not is_iso and (data[position + 3] != _SPACE or data[position] < _UPPER_A):
        return body
    times.clear(parts)
    position = times.read_time(data, position, end, times.ISO if is_iso else times.SYSLOG, parts)
    if position < 0:
        return body
    if has_at(data, position, end, _STDOUT) or has_at(data, position, end, _STDERR):
        inner = position + len(_STDOUT)
    elif (inner := _after_fields(data, position, end) if is_5424 else _after_tag(data, position, end)) < end:
        host_end = find_byte(data, _SPACE, position + 1, end)
        if data[host_end - 1] != _COLON:
            findings[HOST], findings[HOST_END] = position + 1, host_end
    if inner >= end:
        return body
    findings[TIME], findings[OFFSET] = times.milliseconds(parts), parts[times.OFFSET]
    return inner


@step
def _after_tag(data: Bytes, position: int, end: int) -> int:
    """The tag is the first or the second word, and ends in a colon."""
    for _ in range(2):
        position = find_byte(data, _SPACE, position + 1, end)
        if data[position - 1] == _COLON:
            return position + 1
    return end


@step
def _after_fields(data: Bytes, position: int, end: int) -> int:
    """Skip the host, the program, the process, the message's id, and the structured data."""
    for _ in range(4):
        position = find_byte(data, _SPACE, position + 1, end)
    position += 1
    while position < end and data[position] == _OPEN:
        while position < end and data[position] != _CLOSE:
            position += 1 + (data[position] == _BACKSLASH)
        position += 1
    position = find_byte(data, _SPACE, position, end) + 1
    return position + len(_BOM) * has_at(data, position, end, _BOM)


@step
def name_captures(data: Bytes, spans: Ints) -> None:
    """HAProxy logs captured headers as `a|b|c`, without their names. Tell the usual ones by their looks."""
    (start, end), blank = span_of(spans, v.CAPTURES), -1
    while start <= end:
        stop = find_byte(data, _BAR, start, end)
        has_slash, has_dot = find_byte(data, _SLASH, start, stop) < stop, find_byte(data, _DOT, start, stop) < stop
        if has_slash:
            is_url = has_at(data, start, stop, _HTTP) or has_at(data, start, stop, _APP)
            role = v.REFERRER if is_url else v.AGENT
        else:
            role = v.OTHER if not has_dot else v.HOST if data[start] >= _UPPER_A else v.FORWARDED
        if spans[role, 0] < 0:
            spans[role, 0], spans[role, 1] = start, stop
        blank, start = start if start == stop else blank, stop + 1
    if spans[v.REFERRER, 0] < 0 <= spans[v.AGENT, 0]:  # a header that was not sent is captured as nothing
        spans[v.REFERRER, 0] = spans[v.REFERRER, 1] = blank
