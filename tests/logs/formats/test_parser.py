import json
import random
from datetime import UTC, datetime, timedelta, timezone

import naive
import pytest
from examples import FIREFOX, as_lines, classified, line

from krimp_spark.errors import InputError
from krimp_spark.logs.formats import parser
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.masking import masked
from krimp_spark.logs.formats.parser import READ, parse
from krimp_spark.settings.logs import LogSettings

# One request, as each format writes it.
TIME = int(datetime(2024, 5, 1, 10, tzinfo=UTC).timestamp()) * 1000
REFERRER, PLUS, PERCENT = "https://from.example/x", FIREFOX.replace(" ", "+"), FIREFOX.replace(" ", "%2520")
COMBINED = line("/a?b", "12:00:00 +0200", referrer=REFERRER).rstrip()
BALANCED = (
    "2024-05-01T10:00:00.000186Z app/lb/50dc 192.0.2.1:2817 10.0.0.1:80 0.000 0.001 -1 200 200 34 366 "
    f'"GET https://shop.example:443/a?b HTTP/1.1" "{FIREFOX}" ECDHE TLSv1.2'
)
IIS = "date time s-ip cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) cs(Referer) cs-host sc-status time-taken"
CADDY = {
    "ts": TIME / 1000 + 0.0001,
    "request": {
        "remote_ip": "10.0.0.1",
        "method": "GET",
        "host": "shop.example",
        "uri": "/a?b",
        "headers": {"X-Forwarded-For": ["192.0.2.1"], "User-Agent": [FIREFOX, "x"], "Referer": [REFERRER]},
    },
    "status": 200,
    "resp_headers": {"status": [500], "User-Agent": []},
}
TRAEFIK = {
    "ClientHost": "192.0.2.1",
    "DownstreamStatus": 200,
    "RequestHost": "shop.example",
    "RequestMethod": "GET",
    "RequestPath": "/a?b",
    "StartUTC": "2024-05-01T10:00:00.000360139Z",
    "request_User-Agent": FIREFOX,
    "request_Referer": REFERRER,
    "time": "2024-05-01T12:00:02",
}
NGINX = {
    "time_local": "01/May/2024:12:00:00 +0200",
    "remote_addr": "192.0.2.1",
    "host": "shop.example",
    "request": "GET /a?b HTTP/1.1",
    "status": "200",
    "http_referer": REFERRER,
    "http_user_agent": FIREFOX,
}
SENT = {"Host": "shop.example", "Method": "GET", "URI": "/a?b", "Referer": REFERRER, "UserAgent": FIREFOX}
HAPROXY = (
    "192.0.2.1:4711 [01/May/2024:10:00:00.000] web app/s1 0/0/1/2/3 200 512 - - ---- 1/1/0/0/0 0/0 "
    f'{{shop.example|{REFERRER}|{FIREFOX}}} "GET /a?b HTTP/1.1"'
)
ENVOY = '[2024-05-01T10:00:00.000Z] "GET /a?b HTTP/1.1" 200 -'
ENVOY_END = f'"{FIREFOX}" "cc21d9b0-cf5c-432b-8c7e-98aeb7988cd2" "shop.example" "10.0.0.2:80"'
AUTOMATIC = {
    "vhost": f"shop.example:443 {COMBINED}",
    "quoted chain": f'shop.example "192.0.2.1, 10.0.0.2" {COMBINED.replace("192.0.2.1", "10.0.0.1")}',
    "padded": f"\0\0\0shop.example {COMBINED}\r",
    "alb": f'h2 {BALANCED} arn "Root=1" "shop.example"',
    "elb": BALANCED,
    "cloudfront": f"2024-05-01 10:00:00 LAX1 392 192.0.2.1 GET d1.cloudfront.net /a 200 {REFERRER} {PERCENT} b - Hit "
    "id shop.example https 23 0.001".replace(" ", "\t"),
    "caddy": json.dumps(CADDY),
    "traefik": json.dumps(TRAEFIK, separators=(",", ":")),
    "cloudflare": json.dumps(
        {
            "EdgeStartTimestamp": TIME * 10**6,
            "ClientIP": "192.0.2.1",
            "EdgeResponseStatus": 200,
            "WorkerSubrequest": False,
        }
        | {f"ClientRequest{name}": value for name, value in SENT.items()}
    ),
    "fastly": json.dumps(
        {"timestamp": "2024-05-01T10:00:00+0000", "client_ip": "192.0.2.1", "host": "shop.example", "url": "/a?b"}
        | {"request_method": "GET", "request_referer": REFERRER, "request_user_agent": FIREFOX, "response_status": 200}
        | {"fastly_is_edge": True}
    ),
    "cloudfront json": json.dumps(
        {
            "date": "2024-05-01",
            "time": "10:00:00",
            "c-ip": "192.0.2.1",
            "cs-method": "GET",
            "cs(Host)": "d1.cloudfront.net",
        }
        | {"x-host-header": "shop.example", "cs-uri-stem": "/a", "sc-status": "200", "cs(Referer)": REFERRER}
        | {"cs(User-Agent)": FIREFOX.replace(" ", "%20"), "sc-content-type": "text/html"}
    ),
    "google": json.dumps(
        {
            "httpRequest": {"requestMethod": "GET", "requestUrl": "https://shop.example/a?b", "status": 200}
            | {"userAgent": FIREFOX, "remoteIp": "192.0.2.1", "referer": REFERRER, "serverIp": "10.0.0.1"},
            "timestamp": "2024-05-01T10:00:00.000406Z",
        }
    ),
    "front door": json.dumps(
        {
            "time": "2024-05-01T10:00:00.0004307Z",
            "properties": {"httpMethod": "GET", "requestUri": "https://shop.example:443/a?b", "userAgent": FIREFOX}
            | {"clientIp": "192.0.2.1", "httpStatusCode": "200", "referer": REFERRER, "isReceivedFromClient": True},
        }
    ),
    "application gateway": json.dumps(
        {
            "timeStamp": "2024-05-01T10:00:00+00:00",
            "properties": {"clientIP": "192.0.2.1", "httpMethod": "GET", "originalRequestUriWithArgs": "/a?b"}
            | {"requestUri": "/rewritten", "userAgent": FIREFOX, "httpStatus": 200, "originalHost": "shop.example"},
        }
    ),
    "haproxy": HAPROXY,
    "haproxy with a zone": "2024-05-01T12:00:00.3+02:00 lb1 haproxy[7]: " + HAPROXY.replace(":10:00:", ":12:00:"),
    "envoy": f'{ENVOY} 0 512 3 2 "192.0.2.1" {ENVOY_END}',
    "istio": f'{ENVOY} via_upstream - "-" 0 512 3 2 "-" {ENVOY_END} '
    "inbound|80|| 127.0.0.6:1 10.0.0.2:80 192.0.2.1:0 - default",
    "envoy json": json.dumps(
        {"start_time": "2024-05-01T10:00:00.000Z", "method": "GET", "path": "/a?b", "response_code": 200}
        | {"authority": "shop.example", "user_agent": FIREFOX, "downstream_remote_address": "192.0.2.1:4711"}
    ),
    "s3": '79a5 site [01/May/2024:10:00:00 +0000] 192.0.2.1 - 3E57 WEBSITE.GET.OBJECT a "GET /a?b HTTP/1.1" '
    f'200 - 512 512 7 6 "{REFERRER}" "{FIREFOX}" - s9lz= - - - site.s3.example -',
    "docker": json.dumps({"log": f"shop.example {COMBINED}\n", "stream": "stdout", "time": "2024-05-01T10:00:01Z"}),
    "json in docker": json.dumps({"log": json.dumps(CADDY) + "\n", "stream": "stderr", "time": "2024-05-01T10:00:01Z"}),
    "json in cri": f"2024-05-01T10:00:00.123456789Z stderr F {json.dumps(CADDY)}",
    "nginx": json.dumps(NGINX).replace("/", "\\/"),
}
DECLARED = [
    (
        {"directive": IIS},
        f"2024-05-01 10:00:00 10.0.0.9 GET /a b 192.0.2.1 {PLUS} {REFERRER} shop.example 200 15",
    ),
    (
        {"directive": IIS.replace("date time", "date-local time-local"), "time_zone": "America/New_York"},
        f'2024-05-01 06:00:00.000 - GET /a - "192.0.2.1" "{FIREFOX}" "{REFERRER}" "shop.example" 200 15',
    ),
    (
        {"format": r'LogFormat "%v:%p %h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\" %D%%" mine'},
        f"shop.example:443 {COMBINED} 31%",
    ),
    (
        {"format": r"[%{%a %e %B %y %T}t.%{msec_frac}t %{%z}t]\t%a\t%V\t%m\t%U%q\t%s\t%{referer}i\t%{User-agent}i"},
        f"[Wed  1 May 24 05:00:00.000 -0500]\t192.0.2.1\tshop.example\tGET\t/a?b\t200\t{REFERRER}\t{FIREFOX}",
    ),
    (
        {
            "format": """log_format timed '$remote_addr $upstream_response_time [$time_iso8601] '  # so far, so good
                '"$request_method $scheme://$host$uri$is_args$args" $status ${request_time}s '
                '"$http_referer" "$http_user_agent"';"""
        },
        f'192.0.2.1 -, 1.394 : 0.1 [2024-05-01T12:00:00+02:00] "GET https://shop.example/a?b" 200 0.2s "{REFERRER}" '
        f'"{FIREFOX}"',
    ),
    (
        {"fields": {"time": "at.ms", "address": "who", "path": "URL", "agent": "ua", "referrer": "from"}},
        json.dumps(
            {"at": {"ms": TIME}, "who": "192.0.2.1", "URL": "http://shop.example/a", "ua": FIREFOX, "from": REFERRER}
        ),
    ),
]


def view_of(text, **settings):
    (row,) = classified(text, **settings).rows.to_pylist()
    return {name: row[name] for name in ("visitor", "time", "path", "traits", "referrer", "host")}


@pytest.mark.parametrize(("settings", "text"), [({}, text) for text in AUTOMATIC.values()] + DECLARED)
def test_every_format_gives_the_same_view(settings, text):
    expected = view_of(f"shop.example {COMBINED}")
    assert [expected[name] for name in ("time", "path", "referrer", "host")] == [
        TIME,
        "/a",
        "from.example",
        "shop.example",
    ]
    absent = {
        name: None for name, sign in {"referrer": "from.example", "host": "shop.example"}.items() if sign not in text
    }
    assert view_of(text, **settings) == expected | absent


def test_a_referrer_may_be_a_bare_dash():
    assert view_of(COMBINED.replace(f'"{REFERRER}"', "-"))["referrer"] == ""


def test_a_header_left_out_of_json_was_not_sent_only_if_others_are_listed():
    bare = {key: value for key, value in TRAEFIK.items() if not key.startswith("request_")}
    lines = CADDY | {"request": CADDY["request"] | {"headers": {}}}, bare, NGINX | {"http_referer": None}
    assert classified(*map(json.dumps, lines)).rows["referrer"].tolist() == ["", None, ""]


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        ("combind", "one of combined"),
        ("$remote_addr $request", "no field for a time"),
        ("%h %{%j}t %r", "has %j"),
        ("log_format main '$remote_addr", "not closed"),
    ],
)
def test_a_format_that_cannot_work_is_refused(format, cause):
    with pytest.raises(InputError, match=cause):
        grammar(LogSettings(format=format))


def test_a_mismatch_with_the_users_format_names_the_field():
    format = '$remote_addr [$time_local] $ssl_protocol/$ssl_cipher "$request"'
    found = classified('::1 [01/May/2024:10:00:00 +0000] - "GET a"', format=format)
    assert found.reasons.tolist() == ["no readable $ssl_protocol"]


def random_lines(count):
    chance = random.Random(0)
    for _ in range(count):
        zone = timezone(timedelta(minutes=15 * chance.randint(-48, 56)))
        time = datetime.fromtimestamp(chance.randrange(10**6, 2**32), zone)
        request = f"{chance.choice(['GET', 'POST', 'HEAD'])} /{chance.random()}{chance.choice(['', '?a=/b'])} HTTP/1.1"
        user, status = chance.choice(["-", "Jo Doe"]), chance.randint(100, 599)
        text = f'::1 - {user} [{time:%d/%b/%Y:%H:%M:%S %z}] "{request}" {status} -'
        yield (text + chance.choice(["", ' "-" "-"', ' "http://a/\\" \\"" "say \\"hi\\" \\\\"'])).encode()


def parsed(lines):
    requests = parse(as_lines(lines), grammar(LogSettings()).tables)
    assert set(requests.outcome) == {READ}
    return requests


def test_the_parser_matches_a_regular_expression():
    lines = list(random_lines(3000))
    requests = parsed(lines)
    texts = (requests.text(role).tolist() for role in (v.PATH, v.AGENT))
    fields = (requests.time // 1000).tolist(), requests.status.tolist(), *texts
    assert list(zip(*fields, strict=True)) == [naive.log_line(text) for text in lines]


def test_the_parser_matches_the_json_module():
    chance, events = random.Random(1), []

    def noise(depth):
        nested = [[noise(depth - 1)] * 2, {"path": noise(depth - 1), "a": []}] if depth else []
        return chance.choice([None, True, -1.5e-9, '}"\\', "path", *nested])

    for _ in range(500):
        time = datetime.fromtimestamp(chance.randrange(10**11, 2**42) / 1000, timezone(timedelta(minutes=-210)))
        count = round(time.timestamp() * 1000)
        path = "/" + "".join(chance.choices("a/&<é€😀{:,", k=5))
        fields = {"x": noise(3), "path": path, "ip": "::1", "y": noise(3), "status": chance.choice([200, "200"])}
        fields["time"] = chance.choice([time.isoformat(), count / 1000, count * 10**6 if count > 10**12 else str(time)])
        events.append((count, dict(chance.sample(list(fields.items()), len(fields)))))
    requests = parsed([json.dumps(fields, ensure_ascii=chance.random() < 0.5) for _, fields in events])
    assert requests.text(v.PATH).tolist() == [fields["path"].encode() for _, fields in events]
    assert requests.time.tolist() == [count for count, _ in events]


@pytest.mark.parametrize(
    ("settings", "texts"), [({}, [COMBINED, *AUTOMATIC.values()])] + [(s, [t]) for s, t in DECLARED]
)
def test_every_damaged_line_is_accounted_for(settings, texts):
    """The kernels check their indexes in tests."""
    chance, lines = random.Random(2), []
    scraps = [
        b"",
        b'"',
        b"\\",
        b" ",
        b"\xff",
        b"://",
        b"9" * 20,
        b"{" * 40,
        b"}",
        b"\\ud83d",
        b"\\u",
        b", ",
        b":",
        b"\0",
    ]
    for text in (bytearray(chance.choice(texts).encode()) for _ in range(1000 * len(texts) + 1000)):
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.choice([0, 0, 1, 1, 999])] = chance.choice(scraps)
        lines.append(bytes(text))
    settings = {"time_zone": "Europe/Oslo", "visitor": "cookie:a"} | settings
    result = classified(*lines, **settings)
    assert result.counts.kept + result.counts.filtered.total() + len(result.rejected) == len(lines)
    assert min(result.counts.kept, len(result.rejected)) > 100
    result.rows.validate(full=True)
    assert classified(*reversed(lines), **settings).counts.filtered == result.counts.filtered


@pytest.mark.parametrize(
    "start",
    [
        "May  1 10:00:00 web1 nginx[7]: ",
        "<190>May 11 10:00:00 nginx: ",
        "2024-05-01T10:00:00.123456789Z stdout F ",
        '<165>1 2024-05-01T10:00:00.003Z web1 nginx 7 - [meta a="b\\] c"][more] \ufeff',
        "<165>1 2024-05-01T10:00:00Z web1 nginx - - - ",
    ],
)
def test_a_line_within_syslogs_or_a_containers_is_read_as_it_is(start):
    assert view_of(start + COMBINED) == view_of(COMBINED)
    assert len(classified(start + COMBINED, format="combined").rejected) == 1


def test_a_status_that_was_mapped_must_be_there():
    assert classified(json.dumps(NGINX), fields={"status": "statuss"}).reasons.tolist() == ["no readable status"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            'pc7 2001:db8::1 192.0.2.1:80 jo [01/May/2024:10:00:00 +0000] "GET /a?t HTTP/1.1" 200 "s=9; b" \x1b',
            '... <address> <address> ... [01/May/2024:10:00:00 +0000] "GET /a... HTTP/1.1" 200 "..."',
        ),
        ('{"ts":1714557600.5,"Cookie": ["secret"]}', '{"ts":1714557600.5,"Cookie": ["..."]}'),
    ],
)
def test_a_line_is_shown_without_what_may_be_private(text, shown):
    assert masked(text.encode()) == shown


def test_lines_are_those_that_python_finds():
    text = bytes(random.Random(3).choices(b"abc\r\n", k=3000))
    assert parser.as_lines(memoryview(bytearray(text))).tolist() == text.splitlines(keepends=True)
