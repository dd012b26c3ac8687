"""The things that a server can log, under nginx's names, and the part that each plays here."""

import string
from typing import NamedTuple

# What a field is read for. HEADERS only shows that a JSON line lists the request's headers.
OTHER, TIME, ADDRESS, FORWARDED, VISITOR, COOKIES, HOST, REQUEST, METHOD, PATH, STATUS, REFERRER, AGENT, HEADERS = (
    range(14)
)
N_ROLES = HEADERS + 1

ANYTHING = bytes(range(256))
_VISIBLE = bytes(range(33, 256))
_NUMBER = (string.digits + "-").encode()

# As for strftime, but %f and %z may be absent, %s may be in any unit, and %K says that the time is UTC.
COMMON_TIME, ISO_TIME, EPOCH_TIME = "%d/%b/%Y:%H:%M:%S%f%z", "%Y-%m-%dT%H:%M:%S%f%z", "%s"


class Variable(NamedTuple):
    role: int
    title: str
    alphabet: bytes = ANYTHING
    is_list: bool = False  # whether ", " and " : " continue it
    time_pattern: str = ""


def time_variable(pattern: str) -> Variable:
    return Variable(TIME, "time", time_pattern=pattern)


_ADDRESS = Variable(ADDRESS, "client address", _VISIBLE + b" ", is_list=True)
_FORWARDED = Variable(FORWARDED, "forwarded-for", is_list=True)
_HOST = Variable(HOST, "host", _VISIBLE.translate(None, b',"/'))
_PATH = Variable(PATH, "path")
_SIZE = Variable(OTHER, "size", _NUMBER)

# Of the variables that play one part, a format's first in this order counts.
VARIABLES = {
    "time_local": time_variable(COMMON_TIME),
    "time_iso8601": time_variable(ISO_TIME),
    "msec": time_variable(EPOCH_TIME),
    "remote_addr": _ADDRESS,
    "realip_remote_addr": _ADDRESS,
    "proxy_protocol_addr": _FORWARDED,
    "http_cf_connecting_ip": _FORWARDED,
    "http_true_client_ip": _FORWARDED,
    "http_x_forwarded_for": _FORWARDED,
    "proxy_add_x_forwarded_for": _FORWARDED,
    "http_x_real_ip": _FORWARDED,
    "http_cookie": Variable(COOKIES, "cookies"),
    "host": _HOST,
    "http_host": _HOST,
    "server_name": _HOST,
    "request": Variable(REQUEST, "request"),
    "request_method": Variable(METHOD, "method", _VISIBLE),
    "request_uri": _PATH,
    "uri": _PATH,
    "document_uri": _PATH,
    "status": Variable(STATUS, "status", _NUMBER),
    "http_referer": Variable(REFERRER, "referrer"),
    "http_referrer": Variable(REFERRER, "referrer"),
    "http_user_agent": Variable(AGENT, "user agent"),
    # The alphabet keeps a line with one more leading field, such as a virtual host, from being misread.
    "remote_ident": Variable(OTHER, "identity", _VISIBLE.translate(None, b'.:"')),
    "one_word": Variable(OTHER, "user", _VISIBLE),
    "remote_user": Variable(OTHER, "user"),
    "body_bytes_sent": _SIZE,
    "bytes_sent": _SIZE,
}


def variable(name: str) -> Variable:
    return VARIABLES.get(name) or Variable(OTHER, f"${name}", is_list=name.startswith("upstream_"))


def visitor_names(setting: str) -> list[str]:
    """The variables, keys or columns that hold the visitor key that `logs.visitor` names."""
    kind, _, name = setting.partition(":")
    names = {"user": ["remote_user"], "cookie": [f"cookie_{name}"], "field": [name, nginx_name(name.lstrip("$"))]}
    return names.get(kind, [])


def nginx_name(header: str) -> str:
    return header.lower().replace("-", "_")
