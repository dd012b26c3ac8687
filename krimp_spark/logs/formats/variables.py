"""The things that a server can log, under nginx's names, and the part that each plays here."""

import string
from typing import NamedTuple

# What a field is read for: its role. These are logged as text.
OTHER, TIME, DATE, STATUS, ADDRESS, FORWARDED, CLIENT, VISITOR, COOKIES, HOST, SERVER = range(11)
REQUEST, METHOD, PATH, QUERY, REFERRER, AGENT, REQUEST_ID, SAMPLE_RATE = range(11, 19)
FETCH_DEST, FETCH_MODE, PURPOSE, REQUESTED_WITH, CONTENT_TYPE, IS_EDGE, IS_SUBREQUEST = range(19, 26)
# These only steer the parser: HAProxy's captured headers, a line within a line of JSON, a sign that times
# are UTC, and a sign that the line lists all of the request's headers.
CAPTURES, MESSAGE, IN_UTC, HEADERS = range(26, 30)
# The parser leaves only the host in REFERRER, and the rest in these.
REFERRER_PATH, REFERRER_QUERY = range(30, 32)
N_ROLES = 32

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

CLIENT_HEADERS = "http_cf_connecting_ip", "http_true_client_ip", "http_fastly_client_ip", "http_x_azure_clientip"
PURPOSE_HEADERS = "http_sec_purpose", "http_purpose", "http_x_moz", "http_x_purpose", "http_next_router_prefetch"
ID_HEADERS = "http_cf_ray", "http_x_amz_cf_id", "http_x_azure_ref", "http_x_amzn_trace_id", "http_x_request_id"

# Of the variables that play one part, a format's first in this order counts.
VARIABLES = {
    "time_local": time_variable(COMMON_TIME),
    "time_iso8601": time_variable(ISO_TIME),
    "msec": time_variable(EPOCH_TIME),
    "remote_addr": _ADDRESS,
    "realip_remote_addr": _ADDRESS,
    "proxy_protocol_addr": _FORWARDED,
    **dict.fromkeys(CLIENT_HEADERS, Variable(CLIENT, "client's address")),
    "http_x_forwarded_for": _FORWARDED,
    "proxy_add_x_forwarded_for": _FORWARDED,
    "http_forwarded": _FORWARDED,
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
    **dict.fromkeys(["args", "query_string"], Variable(QUERY, "query")),
    "status": Variable(STATUS, "status", _NUMBER),
    "http_referer": Variable(REFERRER, "referrer"),
    "http_referrer": Variable(REFERRER, "referrer"),
    "http_user_agent": Variable(AGENT, "user agent"),
    "http_sec_fetch_dest": Variable(FETCH_DEST, "Sec-Fetch-Dest"),
    "http_sec_fetch_mode": Variable(FETCH_MODE, "Sec-Fetch-Mode"),
    **dict.fromkeys(PURPOSE_HEADERS, Variable(PURPOSE, "purpose")),
    "http_x_requested_with": Variable(REQUESTED_WITH, "X-Requested-With"),
    **dict.fromkeys(["sent_http_content_type", "upstream_http_content_type"], Variable(CONTENT_TYPE, "content type")),
    **dict.fromkeys([*ID_HEADERS, "request_id", "req_id"], Variable(REQUEST_ID, "request id")),
    "hostname": Variable(SERVER, "server's name"),
    "server_addr": Variable(SERVER, "server's address"),
    "captured_headers": Variable(CAPTURES, "captured headers"),
    "no_referer": Variable(REFERRER, "referrer", b"-"),
    # The alphabet keeps a line with one more leading field, such as a virtual host, from being misread.
    "remote_ident": Variable(OTHER, "identity", _VISIBLE.translate(None, b'.:"')),
    "one_word": Variable(OTHER, "user", _VISIBLE),
    "word": Variable(OTHER, "field", _VISIBLE),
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
