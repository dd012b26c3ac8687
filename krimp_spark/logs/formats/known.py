"""The formats that are recognised unasked. A line is read in the first one that it fits."""

from collections.abc import Mapping
from typing import Any

from krimp_spark.logs.formats import keys
from krimp_spark.logs.formats.keys import JsonKeys
from krimp_spark.logs.formats.templates import Template, from_nginx, from_user, from_w3c

EVENTS = "\nevents"  # in place of a directive, it marks the lines that were made of a table's rows
IIS = "iis "  # before a directive, it says that the server ignores the letter case of paths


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
    required, optional = from_nginx(start + fields).steps, from_nginx(' $word $word $word "$request_id"').steps
    return Template(required + optional, len(optional), has_ports=True, has_urls=True)


def _haproxy(captures: str) -> Template:
    """`option httplog`. Its times name no zone."""
    fields = f'$remote_addr [$time_local] {_words(3)} $status {_words(6)} {captures}"$request"'
    return from_nginx(fields)._replace(has_ports=True, has_urls=True, assumes_utc=True)


def _envoy(details: str, end: str) -> Template:
    headers = '"$http_x_forwarded_for" "$http_user_agent" "$request_id" "$host" "$upstream"'
    return from_nginx(f'[$time_iso8601] "$request" $status $word {details}{_words(4)} {headers}{end}')


def _words(count: int) -> str:
    return " ".join(["$word"] * count)


# A user's name may hold spaces, so it must follow a dash. Or it would swallow the end of any longer start.
_PLAIN = "$remote_addr - $remote_user", "$remote_addr $remote_ident $one_word"
_HOSTED = (
    "$host $remote_addr - $remote_user",
    "$http_x_forwarded_for $remote_addr - $remote_user",
    "$host $http_x_forwarded_for $remote_addr - $remote_user",
)
_CLOUDFRONT = (
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent) "
    "cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header cs-protocol"
)
_S3 = f"$word $word [$time_local] $remote_addr {_words(4)} $request $status {_words(5)} $http_referer $http_user_agent"
_ISTIO_DETAILS, _ISTIO_END = '$word $word "$failure" ', f" {_words(3)} $remote_addr"
_TAGGED = "$syslog_header: $remote_addr - $remote_user"

FORMATS: dict[str, list[Template | JsonKeys]] = {
    "combined": list(map(_combined, _PLAIN)),
    "common": list(map(_common, _PLAIN)),
    "vhost": [declare(start) for start in _HOSTED for declare in (_combined, _common)],
    "alb": [_balancer("$type ")],
    "elb": [_balancer("")],
    "caddy": [keys.CADDY],
    "cloudfront": [from_w3c(_CLOUDFRONT, "\t"), keys.CLOUDFRONT],
    "haproxy": list(map(_haproxy, ["", "{$captured_headers} ", "{$captured_headers} {$response_headers} "])),
    "envoy": [
        _envoy(_ISTIO_DETAILS, _ISTIO_END)._replace(has_ports=True),
        _envoy('"$mixer" "$failure" ', _ISTIO_END)._replace(has_ports=True),  # Istio before 1.9
        _envoy("", ""),
        keys.ENVOY,
    ],
    "s3": [from_nginx(_S3)],
    "traefik": [from_nginx(f'{_common_text(_PLAIN[0])} $no_referer "$http_user_agent"'), keys.TRAEFIK],
    "cloudflare": [keys.CLOUDFLARE],
    "fastly": [keys.FASTLY],
    "google": [keys.GOOGLE],
    "azure": [keys.AZURE],
    "json": [keys.USUAL],
    "wrapped": [_combined(_TAGGED), _common(_TAGGED), keys.WRAPPER],
    "w3c": [],  # each file declares its own
    "csv": [],  # tables of events
    "parquet": [],
}


def chosen(given: tuple[str, ...], fields: Mapping[str, str], directive: str) -> tuple[list[Template], JsonKeys | None]:
    """Return the templates to try in turn, and the keys of all chosen JSON formats as one.

    `given` holds names and users' own texts. `directive` is the W3C `#Fields` in force, if any.
    """
    if directive == EVENTS:
        return [], keys.EVENT
    names = [name for text in given for name in (FORMATS if text == "auto" else [text])]
    names += ["combined", "common"] if names == ["wrapped"] else []
    formats = [each for name in names for each in (FORMATS[name] if name in FORMATS else [from_user(name)])]
    declared = [from_w3c(directive.removeprefix(IIS), separator) for separator in " \t"] if directive else []
    keyed = [each for each in formats if isinstance(each, JsonKeys)]
    templates = [each for each in formats if isinstance(each, Template)]
    return declared + templates, keys.merged(keyed, fields) if keyed else None


def event_keys(fields: Mapping[Any, str]) -> JsonKeys:
    """Return the names by which the columns of a table of events are known."""
    return keys.merged([each for own in FORMATS.values() for each in own if isinstance(each, JsonKeys)], fields)
