"""Reading the inside of a request, a path or a URL. Spans are [start, end) in bytes."""

import numpy as np

from krimp_spark.kernels.arrays import Bytes, Ints
from krimp_spark.kernels.decorators import step
from krimp_spark.kernels.intrinsics import find_byte

_GET, _POST, _PROTOCOL, _SCHEME_END = (np.array(list(text), np.uint8) for text in (b"GET", b"POST", b" HTTP/", b"://"))
_SPACE, _SLASH, _QUERY, _FRAGMENT, _AT = b" /?#@"


@step
def has_at(data: Bytes, position: int, end: int, text: Bytes) -> bool:
    matched = 0
    while matched < len(text) and position + matched < end and data[position + matched] == text[matched]:
        matched += 1
    return matched == len(text)


@step
def after_viewing_method(data: Bytes, start: int, end: int) -> int:
    """Where the text goes on after a leading GET or POST, or -1 if it starts otherwise."""
    stop = start + (
        len(_GET) if has_at(data, start, end, _GET) else len(_POST) if has_at(data, start, end, _POST) else 0
    )
    if stop == start or (stop < end and data[stop] != _SPACE):
        return -1
    while stop < end and data[stop] == _SPACE:
        stop += 1
    return stop


@step
def query(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return a target's query, without its question mark. It starts at -1 if there is none."""
    mark = find_byte(data, _QUERY, start, end)
    if mark == end:
        return -1, -1
    return mark + 1, find_byte(data, _FRAGMENT, mark, find_byte(data, _SPACE, mark, end))


@step
def path(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The path of a target, without its query. It is empty if the text is neither a path nor a URL.

    A protocol may follow, and the path may hold spaces.
    """
    if start < end and data[start] != _SLASH:
        host_start, host_end = host(data, start, end)
        return (start, start) if host_start == host_end else path_after_host(data, host_start, host_end, end)
    return _bare_path(data, start, end)


@step
def path_after_host(data: Bytes, host_start: int, host_end: int, end: int) -> tuple[int, int]:
    if host_end < end and data[host_end] == _SLASH:
        return _bare_path(data, host_end, end)
    while data[host_start] != _SLASH:
        host_start -= 1
    return host_start, host_start + 1  # the root, borrowed from "://"


@step
def _bare_path(data: Bytes, start: int, end: int) -> tuple[int, int]:
    end = find_byte(data, _FRAGMENT, start, find_byte(data, _QUERY, start, end))
    stop = find_byte(data, _SPACE, start, end)
    while stop < end and not has_at(data, stop, end, _PROTOCOL):
        stop = find_byte(data, _SPACE, stop + 1, end)
    while stop > start and data[stop - 1] == _SPACE:
        stop -= 1
    return start, stop


@step
def host(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The host and port of a URL, without any user name. It is empty if the text is no URL."""
    while start < end and data[start] not in (_SLASH, _QUERY) and not has_at(data, start, end, _SCHEME_END):
        start += 1
    if not has_at(data, start, end, _SCHEME_END):
        return start, start
    start = stop = start + len(_SCHEME_END)
    while stop < end and data[stop] not in (_SLASH, _QUERY, _FRAGMENT, _SPACE):
        stop += 1
        if data[stop - 1] == _AT:
            start = stop
    return start, stop


@step
def span_of(spans: Ints, role: int) -> tuple[int, int]:
    """Return where a field starts and ends. Widening both to 64 bits keeps numba from compiling each callee twice."""
    return np.int64(spans[role, 0]), np.int64(spans[role, 1])  # type: ignore[return-value]
