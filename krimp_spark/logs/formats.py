"""Log formats, declared as nginx `log_format` text and compiled to tables for the one parser."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from krimp_spark.arrays import Bytes, Flags, Ints, starts_of

_COMMON = '$remote_addr $remote_ident $remote_user [$time_local] "$request" $status $body_bytes_sent'
FORMATS = {"combined": _COMMON + ' "$http_referer" "$http_user_agent"', "common": _COMMON}

_ANYTHING = bytes(range(256))
_VISIBLE = bytes(range(33, 256))


class Field(NamedTuple):
    title: str
    alphabet: bytes


# The alphabets keep a line with one more leading field, such as a virtual host, from being misread.
FIELDS = {
    "remote_addr": Field("client address", _VISIBLE.translate(None, b',"')),
    "remote_ident": Field("identity", _VISIBLE.translate(None, b'.:"')),
    "remote_user": Field("user", _ANYTHING),
    "time_local": Field("time", (string.ascii_letters + string.digits + "/:+- ").encode()),
    "request": Field("request", _ANYTHING),
    "status": Field("status", string.digits.encode()),
    "body_bytes_sent": Field("size", (string.digits + "-").encode()),
    "http_referer": Field("referrer", _ANYTHING),
    "http_user_agent": Field("user agent", _ANYTHING),
}
ADDRESS, _, _, TIME, REQUEST, STATUS, _, REFERRER, AGENT = range(len(FIELDS))


class Grammar(NamedTuple):
    """Formats as runs of steps. A step reads one field, up to the literal text that follows it."""

    first_step: Ints  # [format]
    allows_more_quotes: Flags  # [format]: whether fields appended to its lines may be quoted
    field: Ints  # [step]
    is_quoted: Flags  # [step]
    literal_starts: Ints  # [step]
    literals: Bytes
    alphabets: Flags  # [field, byte]


def grammar(names: Sequence[str]) -> Grammar:
    formats = [re.findall(r"\$(\w+)([^$]*)", FORMATS[name]) for name in names]
    steps = [step for steps in formats for step in steps]
    return Grammar(
        starts_of(np.array([len(steps) for steps in formats])),
        # A quote after a common line starts a referrer or an agent, which must not be ignored.
        np.array(["$http_user_agent" in FORMATS[name] for name in names]),
        np.array([list(FIELDS).index(field) for field, _ in steps]),
        np.array([literal.startswith('"') for _, literal in steps]),
        starts_of(np.array([len(literal) for _, literal in steps])),
        np.array(list("".join(literal for _, literal in steps).encode()), np.uint8),
        np.array([np.isin(np.arange(256), list(field.alphabet)) for field in FIELDS.values()]),
    )
