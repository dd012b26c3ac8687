import random
from collections import Counter
from datetime import UTC, datetime

import naive
import pyarrow as pa
import pytest
from examples import FIREFOX, IPHONE, classified, line

from krimp_spark.kernels.dictionaries import most_frequent
from krimp_spark.logs.sessions.agents import classify
from krimp_spark.logs.sessions.building import SessionRules, summarised, with_sessions
from krimp_spark.logs.sessions.hosts import Site, frequent_hosts
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import VIEW
from krimp_spark.logs.sessions.streams import with_own_keys
from krimp_spark.logs.window import ALWAYS, Span
from krimp_spark.settings.logs import Gap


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
    assert classified(text).reasons.tolist() == [reason]


def test_a_missing_field_is_null_and_a_dash_is_none():
    views = classified(line(agent=None), line(agent="-"), line().rstrip() + ' "10.0.0.1" 0.003').rows
    assert views["traits"].tolist() == [None, "none\tnone\tnone", "desktop\tFirefox\tWindows"]
    assert views["referrer"].tolist() == [None, "", ""]


def test_a_named_format_rejects_the_other():
    assert classified(line(), line(agent=None), format="combined").rejected.tolist() == [1]
    assert classified(line(), line(agent=None), format="common").rejected.tolist() == [0]


def test_agents_are_classified():
    assert classify(FIREFOX) == ("desktop", "Firefox", "Windows", Reason.NONE)
    assert classify(IPHONE) == ("mobile", "Mobile Safari", "iOS", Reason.NONE)
    assert classify(IPHONE.replace("iPhone", "iPad")).device == "tablet"


def test_referrers_are_labelled_without_addresses():
    urls = (
        "https://WWW.Shop.example:443/a",
        "http://me:secret@other.example/?q=1",
        "http://192.0.2.1/",
        "http://[::1]:8/",
        "-",
    )
    hosts = classified(*(line(referrer=url) for url in urls)).rows["referrer"].tolist()
    assert [Site(["shop.example"], "").label(host) for host in hosts] == [
        "internal",
        "other.example",
        "ip-address",
        "ip-address",
        "none",
    ]


def test_addresses_and_passwords_hidden_in_other_fields_are_not_kept():
    urls = "http://ec2-192-0-2-1.cloud.example/", "http://me:se/cret@other.example/"
    views = classified(*(line(referrer=url, agent="Safari 192.0.2.1/1 CFNetwork/1 Darwin/20.0.0") for url in urls)).rows
    assert [Site([], "").label(host) for host in views["referrer"].tolist()] == ["ip-address", "none"]
    assert "192" not in "".join(views["traits"].tolist())


def test_site_hosts_are_found_among_any_number_of_others():
    hosts = most_frequent(
        Counter({"www.shop.example": 2000, "rare.example": 1000} | {f"{n}.x": 1 for n in range(30_000)}), "?"
    )
    assert len(hosts) < 10_002
    assert frequent_hosts(hosts) == ["shop.example"]


def visitors(*lines, **settings):
    """The lines' visitors, numbered as they first appear."""
    return classified(*lines, **settings).rows["visitor"].dictionary_encode().indices.tolist()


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


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("forwarded", r"for=\x22[2001:db8::7]:4711\x22;proto=https, for=10.0.0.2"),
        ("cf_connecting_ip", "2001:db8::7"),
        ("true_client_ip", "2001:db8::7"),
        ("x_forwarded_for", "2001:db8::7,+172.68.1.1:443"),
    ],
)
def test_each_header_for_the_client_is_read(header, value):
    lines = '2001:db8::7 1714557600 / "-"', f'10.0.0.1 1714557600 / "{value}"', '10.0.0.1 1714557600 / "-"'
    assert visitors(*lines, format=f'$remote_addr $msec $uri "$http_{header}"') == [0, 0, 1]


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
    lines = [
        f'1.1.1.{host} 171455760{at} / "{value.format(own) if own else "-"}"' for at, (host, own) in enumerate(logged)
    ]
    views = classified(*lines, format=f'$remote_addr $msec $uri "{field}"', visitor=key).rows
    found = with_own_keys(views.append_column("place", pa.array(range(6))), 60_000).sort_by("place")["visitor"]
    assert found.dictionary_encode().indices.tolist() == [0, 0, 1, 2, 0, 3]


def test_hosts_but_the_main_one_are_part_of_the_page():
    hosts = "WWW.Shop.example:443 ", "blog.example ", "192.0.2.9 ", ""
    views = classified(*(host + line("/a", referrer="http://www.blog.example/") for host in hosts)).rows
    assert Site([], "shop.example").paths(views).tolist() == ["/a", "blog.example/a", "/a", "/a"]
    assert Site([], "").paths(views).tolist()[:2] == ["shop.example/a", "blog.example/a"]
    assert Site([], "").referrers(views).tolist()[:2] == ["www.blog.example", "internal"]


def sessions_of(views, rules):
    visitors, times, pages = zip(*views, strict=True)
    columns = {
        "visitor": visitors,
        "time": [1000 * time for time in times],
        "kind": [VIEW] * len(views),
        "reason": [0] * len(views),
    }
    texts = {"page": pages, "traits": ["a\tb\tc"] * len(views), "referrer": pages, "channel": pages}
    rows = pa.record_batch(columns | {name: pa.array(own).dictionary_encode() for name, own in texts.items()})
    return summarised(with_sessions(rows, rules), rules).to_pylist()


def test_sessions_match_the_naive_ones():
    chance = random.Random(2)
    views = sorted((chance.choice([1, 1, 1, 2, 3]), chance.randrange(3000), chance.choice("abcd")) for _ in range(600))
    found = sessions_of(views, SessionRules(20, 100, 1000, (), Span(0, 3000), ALWAYS))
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
    found = sessions_of(
        [(time, time, "/") for time in expected], SessionRules(10, 1000, 1000, gaps, Span(0, 1000), ALWAYS)
    )
    assert {
        session["start"].timestamp(): (session["pages_unknown"], session["censored"]) for session in found
    } == expected


def test_a_session_is_too_fast_by_its_busiest_five_minutes():
    times = {1: [0, 100, 200, 300, 400], 2: [0, 500, 600, 700, 799, 1300], 3: [0, 0, 0]}
    views = [(visitor, time, "/") for visitor, own in times.items() for time in own]
    found = sessions_of(views, SessionRules(600, 10**6, 3, (), ALWAYS, ALWAYS))
    assert [session["reason"] for session in found] == [Reason.NONE, Reason.TOO_FAST, Reason.NONE]
