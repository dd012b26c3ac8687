"""Finding the wanted values in a line of JSON, in one forward scan that builds nothing.

A reader of whole documents would fail a batch for one half-written line, or for a status that is now text.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Bytes, Ints, Words
from krimp_spark.kernels.decorators import step
from krimp_spark.kernels.intrinsics import find_byte
from krimp_spark.logs.formats.variables import HEADERS

MAX_DEPTH = 32
_LOW_BITS = 52
_SEED, _PRIME = 0xCBF29CE484222325, 0x100000001B3  # FNV-1a
_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST, _COLON, _COMMA, _SPACE, _N, _U = b'"\\{}[]:, nu'
_SLASH, _ZERO, _A, _T, _TAB = b"/0at\t"
_COUNTS_IN_KEY = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)], np.uint8)


@lru_cache(maxsize=10_000)
def key_hash(key: str) -> int:
    """Hash a key by its letters and digits alone, so that `Client IP`, `clientIp` and `client.ip` are one."""
    hashed = _SEED
    for byte in re.sub(rb"[^a-z0-9\x80-\xff]", b"", key.encode().lower()):
        hashed = (hashed ^ (byte | 0x20)) * _PRIME % 2**64
    return hashed


class Keys(NamedTuple):
    """The keys that are looked for, in the order of their hashes."""

    hashes: Words
    roles: Ints  # [key, role or rank]; of the keys of one role, the lowest rank counts
    firsts: Ints  # for each value of a hash's top bits, the first key that has them or higher ones

    @classmethod
    def of(cls, by_role: Mapping[int, Sequence[str]]) -> Keys:
        keys = sorted((key_hash(key), role, rank) for role, own in by_role.items() for rank, key in enumerate(own))
        hashes = np.array([key[0] for key in keys], np.uint64)
        firsts = np.searchsorted(hashes >> np.uint64(_LOW_BITS), np.arange(2 ** (64 - _LOW_BITS) + 1, dtype=np.uint64))
        return cls(hashes, np.array([key[1:] for key in keys], np.int64).reshape(-1, 2), firsts)


@step
def find_values(data: Bytes, position: int, end: int, keys: Keys, spans: Ints, paths: Words, ranks: Ints) -> bool:
    """Give each role the span of its best key's value: empty for null or an object, and the first of a list.

    Returns whether the line is one whole object.
    """
    ranks[:] = len(keys.hashes)
    depth, path, is_named = 0, np.uint64(_SEED), False
    while position < end:
        byte, start, stop = data[position], position, position
        position += 1
        if byte <= _SPACE or byte in (_COLON, _COMMA, _OPEN_LIST):
            continue
        if byte in (_CLOSE, _CLOSE_LIST):
            depth, is_named = depth - (byte == _CLOSE), False
            if depth <= 0:
                return position == end
            continue
        if byte == _QUOTE:
            start, stop = position, closing_quote(data, position, end)
            position = stop + 1
            while position < end and data[position] <= _SPACE:
                position += 1
            if position < end and data[position] == _COLON:
                path, is_named = _extended(paths[depth - 1], data, start, stop), True
                continue
        elif byte == _OPEN:
            if depth == MAX_DEPTH:
                return False
            paths[depth] = path
            depth += 1
        else:
            while position < end and data[position] > _SPACE and data[position] not in (_COMMA, _CLOSE, _CLOSE_LIST):
                position += 1
            stop = start if byte == _N else position
        if is_named:
            _keep(path, start, stop, byte == _OPEN, keys, spans, ranks)
            is_named = False
    return False


@step
def closing_quote(data: Bytes, position: int, end: int) -> int:
    """The first that an even number of backslashes precede, or `end`."""
    while True:
        quote = before = find_byte(data, _QUOTE, position, end)
        while position < before < end and data[before - 1] == _BACKSLASH:
            before -= 1
        if (quote - before) % 2 == 0:
            return int(quote)
        position = quote + 1


@step
def _extended(path: np.uint64, data: Bytes, start: int, end: int) -> np.uint64:
    for position in range(start, end):
        byte = data[np.uint64(position)]
        if _COUNTS_IN_KEY[byte]:
            path = (path ^ np.uint64(byte | 0x20)) * np.uint64(_PRIME)
    return path


@step
def _keep(path: np.uint64, start: int, stop: int, is_object: bool, keys: Keys, spans: Ints, ranks: Ints) -> None:
    top = np.int64(path >> np.uint64(_LOW_BITS))
    for key in range(keys.firsts[top], keys.firsts[top + 1]):
        role, rank = keys.roles[key, 0], keys.roles[key, 1]
        if keys.hashes[key] == path and rank < ranks[role] and (not is_object or role == HEADERS):
            ranks[role], spans[role, 0], spans[role, 1] = rank, start, stop


@step
def unescape(data: Bytes, start: int, end: int, is_line: bool) -> int:
    """Undo a value's escapes in place, and return its new end.

    In a field, those of quotes, backslashes and control characters stay, as they do in logs of plain text. In a
    whole line they are undone too, and a line break becomes a space.
    """
    source = target = find_byte(data, _BACKSLASH, start, end)
    while source < end:
        code, length = _escaped(data, source, end)
        if code < 0 and is_line and length == 2:
            letter = data[source + 1]
            code = int(np.int64(letter)) if letter in (_QUOTE, _BACKSLASH) else _TAB if letter == _T else _SPACE
        if code < 0:
            for _ in range(length):
                data[target] = data[source]
                source, target = source + 1, target + 1
            continue
        n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        data[target] = code >> 6 * n_more | (0xFF00 >> n_more + 1 & 0xFF if n_more else 0)
        for later in range(1, n_more + 1):
            data[target + later] = 0x80 | code >> 6 * (n_more - later) & 0x3F
        source, target = source + length, target + n_more + 1
    return target


@step
def _escaped(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The character that stands escaped at a place, or -1 for bytes to keep; and their number."""
    if data[at] != _BACKSLASH or at + 1 == end:
        return -1, 1
    if data[at + 1] == _SLASH:
        return _SLASH, 2
    code = _code_unit(data, at, end)
    if 0xD800 <= code < 0xDC00 and 0xDC00 <= _code_unit(data, at + 6, end) < 0xE000:
        return 0x10000 + (code - 0xD800 << 10) + _code_unit(data, at + 6, end) - 0xDC00, 12
    return (code, 6) if code >= _SPACE else (-1, 2)


@step
def _code_unit(data: Bytes, at: int, end: int) -> int:
    if at + 6 > end or data[at] != _BACKSLASH or data[at + 1] != _U:
        return -1
    code = 0
    for position in range(at + 2, at + 6):
        byte = int(np.int64(data[position])) | 0x20
        code = 16 * code + ((byte - _A + 10 if byte >= _A else byte - _ZERO) & 15)
    return code
