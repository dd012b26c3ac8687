import pyarrow as pa
import pytest
from examples import classified, line

from krimp_spark.errors import InputError
from krimp_spark.logs.formats.known import IIS
from krimp_spark.logs.sessions.pages import pages_of
from krimp_spark.settings.loading import checked
from krimp_spark.settings.logs import LogSettings
from krimp_spark.tables.page_names import renamed, spelt_plainly

UUID = b"123e4567-e89b-12d3-a456-426614174000"


def named(*lines, directive="", **settings):
    paths = classified(*lines, directive=directive, **settings).rows["path"]
    return list(zip(paths.tolist(), pages_of(paths, LogSettings(**settings)).tolist(), strict=True))


@pytest.mark.parametrize(
    ("request_text", "path", "page"),
    [
        (b"GET /a", "/a", None),
        (b"GET /my file.html   HTTP/1.0", "/my file.html", None),
        (b"POST /a?token=1#b HTTP/2.0", "/a", None),
        (b"GET /cart;jsessionid=1A2B?x HTTP/1.1", "/cart", None),
        (b"GET http://user@shop.example:80//a?b HTTP/1.1", "/a", None),
        (b"GET http://shop.example HTTP/1.1", "/", None),
        (b"GET /caf\xc3\xa9/caf%C3%a9/caf\\xC3\\xA9/cafe%CC%81", "/café" * 4, None),
        (b"GET /%7Ejo/a%5Fb/a%2fb/100%25/%0a/\xff%FF", "/~jo/a_b/a%2Fb/100%25/%0A/\\xff\\xff", None),
        (b'GET /say\\"hi\\x22 HTTP/1.1', '/say"hi"', None),
        (b"GET /" + b"x" * 20_000 + b" HTTP/1.1", "/" + "x" * 20_000, None),
        (b"GET /item/17/18?utm_source=x HTTP/1.1", "/item/17/18", "/item/{id}/{id}"),
        (b"GET /2024/05/01/17.html HTTP/1.1", "/2024/05/01/17.html", "/2024/05/01/{id}.html"),
        (b"GET /2024/05/sale/2024/13 HTTP/1.1", "/2024/05/sale/2024/13", "/2024/05/sale/{id}/{id}"),
        (b"GET /order/%b/demo-%b" % (UUID, UUID), "/order/{id}/demo-{token}", None),
        (b"GET /s/Mk9xZ2Qw7LpR4vTn8BcY1a/eyJhbGciOiJub25lIn0.e30.", "/s/{token}/{token}", None),
        (b"GET /password-reset/MQ/bz4k2x-hgfedcba/", "/password-reset/MQ/{token}/", None),
        (b"GET /apollo-13/v2/1.5/Samsung-Galaxy-S10-SM-G973F", "/apollo-13/v2/1.5/Samsung-Galaxy-S10-SM-G973F", None),
        (b"GET /(S(lit3py55))/a.aspx%3Ftoken=1 HTTP/1.1", "/a.aspx", None),
        (b"GET /a&token=1 HTTP/1.1", "/a", None),
        (b"GET /2001:db8::1/jo%40mail.example/@jo HTTP/1.1", "/{address}/{address}/@jo", None),
        (b"GET /whois/192.0.2.1 HTTP/1.1", "/whois/{address}", None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_page_has_one_name_and_no_secret(request_text, path, page):
    assert named(b'192.0.2.1 - - [01/May/2024:10:00:00 +0000] "%b" 200 -' % request_text) == [(path, page or path)]


def test_a_plain_spelling_stays_as_it_is():
    once = spelt_plainly(pa.array(["/a%2541", "/%2F%3f%23", "/é%20%E2%82%AC", "/a%"]))
    assert spelt_plainly(once) == once


def test_only_iis_ignores_case():
    fields, text = "date time c-ip cs-uri-stem", "2024-05-01 10:00:00 192.0.2.1 /Shop"
    assert [named(text, directive=own + fields)[0][0] for own in ("", IIS)] == ["/Shop", "/shop"]


def test_templates_of_the_user_come_before_the_ids():
    paths = "/user/jo/17", "/user/jo/a/b", "/docs/2/b.c", "/17", "/i.php?x=1&do=edit"
    found = named(*map(line, paths), page_templates=["/user/{name}/{post}", "/docs/2/*", "/i.php?do=edit"])
    assert [page for _, page in found] == [
        "/user/{name}/{post}",
        "/user/jo/a/b",
        "/docs/2/*",
        "/{id}",
        "/i.php?do=edit",
    ]
    assert named(line("/17"), collapse_ids=False) == [("/17", "/17")]


def test_patterns_look_at_the_query_and_kept_parameters_join_the_page():
    paths = "/i.php?sid=7&page=jobs&lang=en", "/i.php?x=1&poll=1", "/i.php?nopoll=1", "/caf%C3%A9/x"
    found = named(*map(line, paths), ignore_paths=["/i.php?poll=*", "/caf%c3%a9/*"], keep_query=["lang", "page"])
    assert [path for path, _ in found] == ["/i.php?lang=en&page=jobs", "/i.php"]


@pytest.mark.parametrize(
    "settings",
    [{"logs": {"ignore_paths": [pattern]}} for pattern in ("admin/*", "https://a.example/b", "/a#b", r"/a\.php$")]
    + [{"gaps": [{"start": "2024-05-01T00:00Z", "end": "2024-05-02T00:00Z", "paths": ["/i.php?page=a"]}]}],
)
def test_a_pattern_that_can_never_match_is_refused(settings):
    with pytest.raises(InputError, match="can match"):
        checked(settings, {})


def test_pages_that_an_old_model_knew_get_todays_names():
    known = ["/caf%C3%A9", "/caf%c3%a9", "/{id}/{id}/{id}/sale/", "/Shop/A.aspx", "/plans", "/plans/", "/%7Egone"]
    present = ["/plans/", "/café", "/2026/03/05/sale/", "/shop/a.aspx"]
    assert renamed(known, present) == ["/café", "/caf%c3%a9", *present[2:], "/plans", "/plans/", "/~gone"]
