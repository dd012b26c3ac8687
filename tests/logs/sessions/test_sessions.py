import random
from collections import Counter
from datetime import UTC, datetime

import naive
import pyarrow as pa
import pytest
from examples import FIREFOX, GOOGLEBOT, IPHONE, line, sifted

from krimp_spark.kernels.dictionaries import most_frequent
from krimp_spark.logs.sessions.agents import classify
from krimp_spark.logs.sessions.building import TOO_FAST, SessionRules, sessions_of, with_own_keys
from krimp_spark.logs.sessions.hosts import Site, frequent_hosts
from krimp_spark.logs.sessions.views import ASSET, ROBOTS_TXT, VIEW
from krimp_spark.logs.window import ALWAYS, Span
from krimp_spark.settings.schema import Gap

PREFIX = b"192.0.2.1 - - [01/May/2024:10:00:00 +0000] "


@pytest.mark.parametrize(
    ("request_text", "page"),
    [
        (b"GET /a", "/a"),
        (b"GET /my file.html   HTTP/1.0", "/my file.html"),
        (b"POST /a?token=1#b HTTP/2.0", "/a"),
        (b"GET /cart;jsessionid=1A2B?x HTTP/1.1", "/cart"),
        (b"GET http://user@shop.example:80/a?b HTTP/1.1", "/a"),
        (b"GET http://shop.example HTTP/1.1", "/"),
        (b"GET /caf\xc3\xa9/\xff HTTP/1.1", "/café/\\xff"),
        (b'GET /say\\"hi\\" HTTP/1.1', '/say\\"hi\\"'),
        (b"GET /" + b"x" * 20_000 + b" HTTP/1.1", "/" + "x" * 20_000),
        (b"GET /item/17?utm_source=x HTTP/1.1", "/item/{id}"),
        (b"GET /2024/05/01/17.html HTTP/1.1", "/{id}/{id}/{id}/{id}.html"),
        (b"GET /order/123e4567-e89b-12d3-a456-426614174000/pay HTTP/1.1", "/order/{id}/pay"),
        (b"GET /apollo-13/v2/1.5/decade HTTP/1.1", "/apollo-13/v2/1.5/decade"),
        (b"GET /(S(lit3py55))/a.aspx%3Ftoken=1 HTTP/1.1", "/a.aspx"),
        (b"GET /a&token=1 HTTP/1.1", "/a"),
        (b"GET /2001:db8::1/jo@mail.example/@jo HTTP/1.1", "/{address}/{address}/@jo"),
        (b"GET /whois/192.0.2.1 HTTP/1.1", "/whois/{address}"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_odd_requests_are_kept(request_text, page):
    assert sifted(PREFIX + b'"%b" 200 -' % request_text).views["page"].tolist() == [page]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (" \r", "blank"),
        ("#Version: 1.0", "comment"),
        (line(method="HEAD"), "not GET or POST"),
        (PREFIX + b'"\\x16\\x03\\x01" 400 0', "not GET or POST"),
        (PREFIX + b'"" 400 0', "not GET or POST"),
        (line(status=404), "error status"),
        (line("/app.JS?ver=4"), "asset"),
        (line("/robots.txt"), "ignored path"),
        (line(agent=GOOGLEBOT), "robot"),
        (line(agent="ELB-HealthChecker/2.0"), "robot"),
    ],
)
def test_filtered_lines_are_counted_by_reason(text, reason):
    assert sifted(text).counts.filtered == {reason: 1}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (line()[:-20], "no readable user agent"),
        (line().replace("01/May", "31/Apr"), "no readable time"),
        (line(status=2000), "no readable status"),
        (line()[:-1].replace(" 512 ", " many "), "no readable size"),
        ('{"time": "2024-05-01T10:00:00Z", "ip": "192.0', "no whole JSON object"),
        ('{"time": "2024-05-01T10:00:00Z", "ip": "192.0.2.1"}', "no readable request"),
        (line("/" + "a" * 70_000), "longer than 65,536 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_rejected_lines_have_a_reason(text, reason):
    assert sifted(text).reasons.tolist() == [reason]


def test_a_missing_field_is_null_and_a_dash_is_none():
    views = sifted(line(agent=None), line(agent="-"), line().rstrip() + ' "10.0.0.1" 0.003').views
    assert views["traits"].tolist() == [None, "none\tnone\tnone", "desktop\tFirefox\tWindows"]
    assert views["referrer"].tolist() == [None, "", ""]


def test_a_named_format_rejects_the_other():
    assert sifted(line(), line(agent=None), format="combined").rejected.tolist() == [1]
    assert sifted(line(), line(agent=None), format="common").rejected.tolist() == [0]


def test_agents_are_classified():
    assert classify(FIREFOX) == ("desktop", "Firefox", "Windows", False)
    assert classify(IPHONE) == ("mobile", "Mobile Safari", "iOS", False)
    assert classify(IPHONE.replace("iPhone", "iPad")).device == "tablet"
    assert classify("curl/8.5.0").is_robot


def test_referrers_are_labelled_without_addresses():
    urls = (
        "https://WWW.Shop.example:443/a",
        "http://me:secret@other.example/?q=1",
        "http://192.0.2.1/",
        "http://[::1]:8/",
        "-",
    )
    hosts = sifted(*(line(referrer=url) for url in urls)).views["referrer"].tolist()
    assert [Site(["shop.example"], "").label(host) for host in hosts] == [
        "internal",
        "other.example",
        "ip-address",
        "ip-address",
        "none",
    ]


def test_addresses_and_passwords_hidden_in_other_fields_are_not_kept():
    urls = "http://ec2-192-0-2-1.cloud.example/", "http://me:se/cret@other.example/"
    views = sifted(*(line(referrer=url, agent="App 192.0.2.1/1 CFNetwork/1 Darwin/20.0.0") for url in urls)).views
    assert [Site([], "").label(host) for host in views["referrer"].tolist()] == ["ip-address", "none"]
    assert [traits.split("\t")[1] for traits in views["traits"].tolist()] == ["Other", "Other"]


def test_site_hosts_are_found_among_any_number_of_others():
    hosts = most_frequent(
        Counter({"www.shop.example": 2000, "rare.example": 1000} | {f"{n}.x": 1 for n in range(30_000)}), ""
    )
    assert len(hosts) < 10_002
    assert frequent_hosts(hosts) == ["shop.example"]


def test_templates_of_the_user_come_before_the_ids():
    paths = "/user/jo/17", "/user/jo/a/b", "/docs/a/b.c", "/17"
    found = sifted(*map(line, paths), page_templates=["/user/{name}/{post}", "/docs/*", "/user/jo/{}"]).views["page"]
    assert found.tolist() == ["/user/{name}/{post}", "/user/jo/a/b", "/docs/*", "/{id}"]
    assert sifted(line("/17"), collapse_ids=False).views["page"].tolist() == ["/17"]


def visitors(*lines, **settings):
    """The lines' visitors, numbered as they first appear."""
    return sifted(*lines, **settings).views["visitor"].dictionary_encode().indices.tolist()


def test_forwarded_for_counts_only_as_far_as_proxies_are_trusted():
    def forwarded(peer, chain):
        return f'{line(address=peer).rstrip()} "{chain}"'

    lines = [
        line(address="198.51.100.7"),
        forwarded("10.0.0.1", "198.51.100.7, 10.0.0.2"),
        forwarded("10.0.0.1", "198.51.100.7:4711"),
        forwarded("10.0.0.1", "203.0.113.66, 198.51.100.7"),
        line(address="198.51.100.7, 10.0.0.2"),
        "198.51.100.7 " + line(address="10.0.0.2"),
        "10.0.0.9 " + line(address="10.0.0.1"),
        forwarded("10.0.0.1", "-"),
        forwarded("10.0.0.1", "v1.2"),
        forwarded("192.0.2.1", "198.51.100.7"),
    ]
    assert visitors(*lines) == [0, 0, 0, 0, 0, 0, 1, 1, 1, 2]
    assert visitors(lines[0], lines[1], lines[-1], trusted_proxies=["192.0.2.0/24"]) == [0, 1, 0]


def test_an_address_is_one_visitor_however_it_is_spelt():
    spellings = (
        "2001:db8::1",
        "2001:0DB8:0:0:0:0:0:1",
        "[2001:db8::1]:80",
        "2001:db8::1%0",
        "192.0.2.1",
        "::ffff:c000:201",
    )
    assert visitors(*(line(address=address) for address in spellings)) == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("key", "field", "value"),
    [
        ("cookie:sid", "$http_cookie", "xsid=0; sid={}; a=b"),
        ("cookie:sid", "$cookie_sid", "{}"),
        ("user", "$remote_user", "{}"),
        ("field:http_x_account", "$http_x_account", "{}"),
    ],
)
def test_a_visitor_key_outranks_the_address_where_a_line_has_it(key, field, value):
    logged = [(1, None), (1, "jo"), (1, "al"), (1, None), (2, "jo"), (3, None)]
    lines = [f'1.1.1.{host} 1714557600 / "{value.format(own) if own else "-"}"' for host, own in logged]
    views = sifted(*lines, format=f'$remote_addr $msec $uri "{field}"', visitor=key).views
    found = with_own_keys(views, 60)["visitor"]
    assert found.dictionary_encode().indices.tolist() == [0, 0, 1, 2, 0, 3]


def test_hosts_but_the_main_one_are_part_of_the_page():
    hosts = "WWW.Shop.example:443 ", "blog.example ", "192.0.2.9 ", ""
    views = sifted(*(host + line("/a", referrer="http://www.blog.example/") for host in hosts)).views
    assert Site([], "shop.example").pages(views).tolist() == ["/a", "blog.example/a", "/a", "/a"]
    assert Site([], "").pages(views).tolist()[:2] == ["shop.example/a", "blog.example/a"]
    assert Site([], "").referrers(views).tolist()[:2] == ["www.blog.example", "internal"]


def summarised(views, rules, kinds=None):
    visitors, times, pages = zip(*views, strict=True)
    columns = {"visitor": visitors, "time": [1000 * time for time in times], "kind": kinds or [VIEW] * len(views)}
    texts = {"page": pages, "traits": ["a\tb\tc"] * len(views), "referrer": pages}
    return [
        session for batch in sessions_of([pa.record_batch(columns | texts)], rules) for session in batch.to_pylist()
    ]


def test_sessions_match_the_naive_ones():
    chance = random.Random(2)
    views = sorted((chance.choice([1, 1, 1, 2, 3]), chance.randrange(3000), chance.choice("abcd")) for _ in range(600))
    found = summarised(views, SessionRules(20, 100, 1000, (), Span(0, 3000), ALWAYS))
    found = [session | {name: session[name].timestamp() for name in ("start", "end")} for session in found]
    names = "start", "end", "page_views", "entry_page", "exit_page"
    expected = list(naive.sessions(views, 20, 100))
    assert [(*(session[name] for name in names), dict(session["dwell"])) for session in found] == expected
    assert [session["pages"] for session in found] == [sorted(session[-1]) for session in expected]
    assert len(expected) > len(list(naive.sessions(views, 20, 10**6)))


def test_gaps_make_pages_unknown_or_sessions_censored():
    def gap(start, end, *paths):
        return Gap(start=datetime.fromtimestamp(start, UTC), end=datetime.fromtimestamp(end, UTC), paths=paths)

    gaps = gap(100, 200, "/shop/*"), gap(150, 300, "/blog/*", "/shop/*"), gap(500, 600)
    expected = {
        5: ([], True),
        99: ([], False),
        100: (["/shop/*"], False),
        160: (["/blog/*", "/shop/*"], False),
        300: ([], False),
        495: ([], True),
        605: ([], True),
        700: ([], False),
        995: ([], True),
    }
    found = summarised(
        [(time, time, "/") for time in expected], SessionRules(10, 1000, 1000, gaps, Span(0, 1000), ALWAYS)
    )
    assert {
        session["start"].timestamp(): (session["pages_unknown"], session["censored"]) for session in found
    } == expected


def test_a_session_is_too_fast_by_its_busiest_five_minutes():
    times = {1: [0, 100, 200, 300, 400], 2: [0, 500, 600, 700, 799, 1300], 3: [0, 0, 0]}
    views = [(visitor, time, "/") for visitor, own in times.items() for time in own]
    found = summarised(views, SessionRules(600, 10**6, 3, (), ALWAYS, ALWAYS))
    assert [session["filter_reason"] for session in found] == [None, TOO_FAST, None]


def test_clues_are_counted_for_a_session_but_do_not_prolong_it():
    rows = [(1, 0, ROBOTS_TXT), (1, 50, VIEW), (1, 51, ASSET), (1, 140, ASSET), (1, 200, VIEW), (2, 200, ASSET)]
    rules, kinds = SessionRules(100, 10**6, 9, (), ALWAYS, ALWAYS), [kind for *_, kind in rows]
    found = summarised([(visitor, time, "/") for visitor, time, _ in rows], rules, kinds)
    assert [(each["start"].timestamp(), each["assets"], each["robots_txt"]) for each in found] == [
        (50, 1, 1),
        (200, 1, 0),
    ]
