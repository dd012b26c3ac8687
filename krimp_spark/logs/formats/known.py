"""The formats that are recognised unasked. A line is read in the first one that it fits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.templates import Template, from_nginx, from_user, from_w3c


class JsonKeys(NamedTuple):
    """A format of JSON lines: for each part, the keys that may hold it, best first. A dot leads into an object."""

    by_role: Mapping[int, list[str]]
    users: tuple[str, ...] = ()  # the keys of the user's name
    needs_status: bool = False

    def with_visitor(self, setting: str) -> dict[int, list[str]]:
        return {v.VISITOR: list(self.users) if setting == "user" else v.visitor_names(setting), **self.by_role}


Format = Template | JsonKeys

# The names by which `logs.fields` maps keys and columns.
ROLES = {
    "time": v.TIME,
    "address": v.ADDRESS,
    "forwarded_for": v.FORWARDED,
    "cookies": v.COOKIES,
    "host": v.HOST,
    "request": v.REQUEST,
    "method": v.METHOD,
    "path": v.PATH,
    "status": v.STATUS,
    "referrer": v.REFERRER,
    "agent": v.AGENT,
}


def _combined(start: str) -> Template:
    """nginx's stock configuration appends forwarded-for."""
    required = from_nginx(f'{_common_text(start)} "$http_referer" "$http_user_agent"').steps
    optional = from_nginx(' "$http_x_forwarded_for"').steps
    return Template(required + optional, len(optional))


def _common(start: str) -> Template:
    # A quote after a common line starts a referrer or an agent, which must not be ignored.
    return from_nginx(_common_text(start))._replace(ends_in_quotes=False)


def _common_text(start: str) -> str:
    return f'{start} [$time_local] "$request" $status $body_bytes_sent'


def _balancer(start: str) -> Template:
    fields = (
        "$time_iso8601 $balancer $remote_addr $target $request_time $target_time $response_time "
        '$status $target_status $received_bytes $bytes_sent "$request" "$http_user_agent"'
    )
    return from_nginx(start + fields)._replace(has_ports=True, has_urls=True)


def _keys(users: str = "", **by_name: str) -> JsonKeys:
    roles = ROLES | {"headers": v.HEADERS}
    return JsonKeys({roles[name]: keys.split() for name, keys in by_name.items()}, tuple(users.split()))


# A user's name may hold spaces, so it must follow a dash. Or it would swallow the end of any longer start.
_PLAIN = "$remote_addr - $remote_user", "$remote_addr $remote_ident $one_word"
_HOSTED = (
    "$host $remote_addr - $remote_user",
    "$http_x_forwarded_for $remote_addr - $remote_user",
    "$host $http_x_forwarded_for $remote_addr - $remote_user",
)
_WRAPPED = "$one_word stdout F $remote_addr - $remote_user", "$syslog_header: $remote_addr - $remote_user"
_CLOUDFRONT = (
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent) "
    "cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header cs-protocol"
)
USUAL_KEYS = _keys(
    time="time_iso8601 @timestamp timestamp time_local msec ts time datetime date event_time",
    address="remote_addr client_ip remote_ip ip ip_address client address",
    forwarded_for="http_x_forwarded_for x_forwarded_for forwarded_for xff",
    cookies="http_cookie cookies cookie",
    host="http_host host vhost server_name",
    request="request",
    method="request_method method",
    path="request_uri uri path url page",
    status="status status_code response_status response_code code",
    referrer="http_referer http_referrer referer referrer",
    agent="http_user_agent user_agent useragent agent",
    users="remote_user user user_id",
)

# Rows of events reach the parser as JSON under these keys, with this in place of a directive.
EVENTS = "\nevents"
EVENT_KEYS = JsonKeys({role: [f"part {role}"] for role in range(v.TIME, v.HEADERS)})

FORMATS: dict[str, list[Format]] = {
    "combined": list(map(_combined, _PLAIN)),
    "common": list(map(_common, _PLAIN)),
    "vhost": [declare(start) for start in _HOSTED for declare in (_combined, _common)],
    "alb": [_balancer("$type ")],
    "elb": [_balancer("")],
    "cloudfront": [from_w3c(_CLOUDFRONT, "\t")],
    "wrapped": [declare(start) for start in _WRAPPED for declare in (_combined, _common)],
    "w3c": [],  # each file declares its own
    "caddy": [
        _keys(
            time="ts",
            address="request.client_ip request.remote_ip request.remote_addr",
            forwarded_for="request.headers.X-Forwarded-For",
            cookies="request.headers.Cookie",
            host="request.host",
            method="request.method",
            path="request.uri",
            status="status",
            referrer="request.headers.Referer",
            agent="request.headers.User-Agent",
            headers="request.headers",
            users="user_id",
        )._replace(needs_status=True)
    ],
    "traefik": [
        _keys(
            time="StartUTC StartLocal",
            address="ClientHost",
            forwarded_for="request_X-Forwarded-For",
            cookies="request_Cookie",
            host="RequestHost",
            method="RequestMethod",
            path="RequestPath",
            status="DownstreamStatus",
            referrer="request_Referer",
            agent="request_User-Agent",
            headers="request_User-Agent request_Referer",
            users="ClientUsername",
        )
    ],
    "json": [USUAL_KEYS],
    "parquet": [],
}


def chosen(given: tuple[str, ...], fields: Mapping[str, str], directive: str) -> list[Format]:
    """`given` holds names and users' own texts. `directive` is the W3C `#Fields` in force, if any."""
    if directive == EVENTS:
        return [EVENT_KEYS]
    formats: list[Format] = [from_w3c(directive, separator) for separator in " \t"] if directive else []
    known = FORMATS | {"json": [mapped(fields)]}
    for text in given:
        names = list(known) if text == "auto" else [text]
        formats += [each for name in names for each in (known[name] if name in known else [from_user(name)])]
    return formats


def mapped(fields: Mapping[Any, str]) -> JsonKeys:
    """The usual keys, but for those that the user names."""
    by_role = {**USUAL_KEYS.by_role, **{ROLES[name]: [key] for name, key in fields.items()}}
    return JsonKeys(by_role, USUAL_KEYS.users, "status" in fields)
