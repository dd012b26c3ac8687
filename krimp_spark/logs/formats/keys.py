"""The names under which JSON logs and tables of events hold each field, best first.

Names are compared by their letters and digits alone, and a dot leads into an object.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.json_lines import key_hash

# The names by which `logs.fields` maps keys and columns, and by which a run says which ones it used.
ROLES = {
    "time": v.TIME,
    "address": v.ADDRESS,
    "forwarded_for": v.FORWARDED,
    "client": v.CLIENT,
    "cookies": v.COOKIES,
    "host": v.HOST,
    "server": v.SERVER,
    "request": v.REQUEST,
    "method": v.METHOD,
    "path": v.PATH,
    "query": v.QUERY,
    "status": v.STATUS,
    "referrer": v.REFERRER,
    "agent": v.AGENT,
    "request_id": v.REQUEST_ID,
    "fetch_dest": v.FETCH_DEST,
    "purpose": v.PURPOSE,
    "content_type": v.CONTENT_TYPE,
    "sample_rate": v.SAMPLE_RATE,
}
_HEADERS = {
    v.FORWARDED: ["x_forwarded_for", "forwarded", "x_real_ip"],
    v.COOKIES: ["cookie"],
    v.REFERRER: ["referer", "referrer"],
    v.AGENT: ["user_agent"],
    v.FETCH_DEST: ["sec_fetch_dest"],
    v.FETCH_MODE: ["sec_fetch_mode"],
    v.REQUESTED_WITH: ["x_requested_with"],
    v.CLIENT: v.CLIENT_HEADERS,
    v.PURPOSE: v.PURPOSE_HEADERS,
    v.REQUEST_ID: v.ID_HEADERS,
}


class JsonKeys(NamedTuple):
    by_role: Mapping[int, list[str]]
    users: Sequence[str] = ()  # the keys of the user's name

    def with_visitor(self, setting: str) -> dict[int, list[str]]:
        return {v.VISITOR: list(self.users) if setting == "user" else v.visitor_names(setting), **self.by_role}


def _keys(header_prefixes: Sequence[str] = (), users: str = "", **by_name: str) -> JsonKeys:
    """Beside the named keys, a format has each request header under each of the prefixes."""
    by_role = {ROLES.get(name) or getattr(v, name.upper()): keys.split() for name, keys in by_name.items()}
    for role, headers in _HEADERS.items():
        names = [prefix + header.removeprefix("http_") for header in headers for prefix in header_prefixes]
        by_role[role] = by_role.get(role, []) + names
    return JsonKeys(by_role, users.split())


def merged(formats: Sequence[JsonKeys], fields: Mapping[Any, str]) -> JsonKeys:
    """Join formats, so that one scan reads any of them. The user's `fields` replace all keys of their roles."""
    by_role = {role: [key for each in formats for key in each.by_role.get(role, ())] for role in range(v.N_ROLES)}
    by_role[v.TIME] += ["time", "date"]  # these say least: a format may keep only a part of its time in each
    by_role = {role: own for role, own in by_role.items() if own} | {ROLES[name]: [key] for name, key in fields.items()}
    return JsonKeys(by_role, [key for each in formats for key in each.users])


def best_names(names: Iterable[str], keys: Mapping[int, list[str]]) -> dict[int, str]:
    """Return, for each role, the one among a record's dotted names that the parser would take."""
    by_hash = {key_hash(name): name for name in reversed(list(names))}
    found = {role: [by_hash[own] for own in map(key_hash, wanted) if own in by_hash] for role, wanted in keys.items()}
    return {role: own[0] for role, own in found.items() if own}


CADDY = _keys(
    ["request.headers."],
    time="ts",
    address="request.client_ip request.remote_ip request.remote_addr",
    host="request.host",
    method="request.method",
    path="request.uri",
    status="status",
    content_type="resp_headers.Content-Type",
    headers="request.headers",
    users="user_id",
)
TRAEFIK = _keys(
    ["request_"],
    time="StartUTC StartLocal",
    address="ClientHost",
    host="RequestHost",
    method="RequestMethod",
    path="RequestPath",
    status="DownstreamStatus",
    content_type="downstream_Content-Type",
    headers="request_User-Agent request_Referer",
    users="ClientUsername",
)
CLOUDFRONT = _keys(
    ["cs-", ""],
    time="timestamp(ms) timestamp",
    date="date",
    in_utc="c-ip x-edge-location",
    address="c-ip",
    host="x-host-header cs-host",
    method="cs-method",
    path="cs-uri-stem",
    query="cs-uri-query",
    status="sc-status",
    content_type="sc-content-type",
    request_id="x-edge-request-id",
)
CLOUDFLARE = _keys(
    ["ClientRequest", "RequestHeaders."],
    time="EdgeStartTimestamp EdgeEndTimestamp",
    address="ClientIP",
    host="ClientRequestHost",
    method="ClientRequestMethod",
    path="ClientRequestURI ClientRequestPath",
    status="EdgeResponseStatus",
    content_type="EdgeResponseContentType",
    requested_with="ClientXRequestedWith",
    request_id="RayID",
    is_subrequest="WorkerSubrequest",
)
FASTLY = _keys(
    ["request_"],
    time="timestamp",
    address="client_ip",
    host="host",
    method="request_method",
    path="url",
    status="response_status",
    is_edge="fastly_is_edge",
)
GOOGLE = _keys(
    ["httpRequest."],
    time="timestamp",
    address="httpRequest.remoteIp",
    method="httpRequest.requestMethod",
    path="httpRequest.requestUrl",
    status="httpRequest.status",
    headers="httpRequest.userAgent",
    is_subrequest="jsonPayload.parentInsertId",
)
AZURE = _keys(  # Front Door and Application Gateway
    ["properties."],
    time="timeStamp TimeGenerated",
    address="properties.clientIp",
    host="properties.originalHost properties.hostName properties.host",
    method="properties.httpMethod",
    path="properties.originalRequestUriWithArgs properties.requestUri",
    query="properties.requestQuery",
    status="properties.httpStatusCode properties.httpStatus",
    request_id="properties.trackingReference properties.transactionId",
    is_edge="properties.isReceivedFromClient",
)
ENVOY = _keys(
    [""],
    time="start_time",
    address="downstream_remote_address",
    host="authority",
    method="method",
    path="path",
    status="response_code",
    request_id="request_id",
)
USUAL = _keys(
    ["http_", "", "headers.", "req.headers.", "http.request."],
    time="time_iso8601 timestamp time_local msec datetime event_time event_timestamp ts",
    address="remote_addr client_ip remote_ip remote_address client_address source_ip src_ip ip ip_address "
    "remote_host client address",
    forwarded_for="forwarded_for xff",
    cookies="cookies",
    host="http_host host vhost server_name domain url.domain",
    server="server hostname server_id instance pod node",
    request="request request_line",
    method="request_method http_method method verb http.request.method req.method",
    path="request_uri request_url request_path url.original uri path url url.path page page_url req.url",
    query="query_string query args url.query",
    status="status status_code http_status response_status response_code http.response.status_code response code",
    agent="user_agent.original agent ua",
    content_type="sent_http_content_type response_content_type content_type mime_type",
    request_id="request_id req_id",
    sample_rate="sample_rate sampling_rate sample_interval",
    users="remote_user user user_id",
)
WRAPPER = _keys(message="log message textPayload")
# Rows of a table reach the parser as JSON under these keys.
EVENT = JsonKeys({role: [f"{role}"] for role in (*range(v.TIME, v.CAPTURES), v.IN_UTC)})
