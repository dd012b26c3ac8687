import random
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import naive
import pyarrow as pa
import pytest
from examples import FIREFOX, GOOGLEBOT, IPHONE, line

from krimp_spark.logs.agents import classify
from krimp_spark.logs.formats import FORMATS, grammar
from krimp_spark.logs.parser import READ, REASONS, parse
from krimp_spark.logs.referrers import infer_site_hosts, label, most_frequent
from krimp_spark.logs.sessions import SessionRules, sessions_of
from krimp_spark.logs.views import sift
from krimp_spark.settings import Gap, LogSettings

PREFIX = b"192.0.2.1 - - [01/May/2024:10:00:00 +0000] "


def sifted(*lines, **settings):
    return sift(pa.array([text.encode() if isinstance(text, str) else text for text in lines]), LogSettings(**settings))


def random_lines(count):
    chance = random.Random(0)
    for _ in range(count):
        zone = timezone(timedelta(minutes=15 * chance.randint(-48, 56)))
        time = datetime.fromtimestamp(chance.randrange(10**6, 2**32), zone)
        request = f"{chance.choice(['GET', 'POST', 'HEAD'])} /{chance.random()}{chance.choice(['', '?a=/b'])} HTTP/1.1"
        user, status = chance.choice(["-", "Jo Doe"]), chance.randint(100, 599)
        text = f'::1 - {user} [{time:%d/%b/%Y:%H:%M:%S %z}] "{request}" {status} -'
        yield (text + chance.choice(["", ' "-" "-"', ' "http://a/\\" \\"" "say \\"hi\\" \\\\"'])).encode()


def test_the_parser_matches_a_regular_expression():
    lines = list(random_lines(3000))
    requests = parse(pa.array(lines), grammar(list(FORMATS)))
    fields = requests.time.tolist(), requests.status.tolist(), requests.path.tolist(), requests.agent.tolist()
    assert set(requests.outcome) == {READ}
    assert list(zip(*fields, strict=True)) == [naive.log_line(text) for text in lines]


def test_every_damaged_line_is_accounted_for():
    chance, lines = random.Random(1), []
    for text in map(bytearray, random_lines(5000)):
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.choice([0, 1, 999])] = chance.choice([b"", b'"', b"\\", b" ", b"\xff", b"://", b"9"])
        lines.append(bytes(text))
    result = sifted(*lines)
    assert result.tally.kept + result.tally.filtered.total() + len(result.rejected) == len(lines)
    assert min(result.tally.kept, len(result.rejected)) > 100
    result.views.validate(full=True)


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
        (b"GET /" + b"a" * 20_000 + b" HTTP/1.1", "/" + "a" * 20_000),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_odd_requests_are_kept(request_text, page):
    assert sifted(PREFIX + b'"%b" 200 -' % request_text).views["page"].tolist() == [page]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (" \r", "blank"),
        (line(method="HEAD"), "not GET or POST"),
        (PREFIX + b'"\\x16\\x03\\x01" 400 0', "not GET or POST"),
        (PREFIX + b'"" 400 0', "not GET or POST"),
        (line(status=404), "error status"),
        (line("/app.JS?ver=4"), "asset"),
        (line("/robots.txt"), "ignored path"),
        (line(agent=GOOGLEBOT), "robot"),
    ],
)
def test_filtered_lines_are_counted_by_reason(text, reason):
    assert +sifted(text).tally.filtered == {reason: 1}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (line()[:-20], "no readable user agent"),
        (line().replace("01/May", "31/Apr"), "no readable time"),
        (line(status=2000), "no readable status"),
        ("shop.example:443 " + line(), "no readable identity"),
        (line(address="192.0.2.1, 192.0.2.2"), "no readable client address"),
        (line("/" + "a" * 70_000), "longer than 65,536 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_rejected_lines_have_a_reason(text, reason):
    assert [REASONS[code] for code in sifted(text).reasons] == [reason]


def test_a_missing_field_is_null_and_a_dash_is_none():
    views = sifted(line(agent=None), line(agent="-"), line().rstrip() + ' "10.0.0.1" 0.003').views
    assert views["browser"].tolist() == [None, "none", "Firefox"]
    assert views["referrer"].tolist() == [None, "", ""]


def test_a_named_format_rejects_the_other():
    assert sifted(line(), line(agent=None), format="combined").rejected.tolist() == [1]
    assert sifted(line(), line(agent=None), format="common").rejected.tolist() == [0]


def test_agents_are_classified():
    assert classify(FIREFOX.encode()) == ("desktop", "Firefox", "Windows", False)
    assert classify(IPHONE.encode()) == ("mobile", "Mobile Safari", "iOS", False)
    assert classify(IPHONE.replace("iPhone", "iPad").encode()).device == "tablet"
    assert classify(b"curl/8.5.0").is_robot


def test_referrers_are_labelled_without_addresses():
    urls = (
        "https://WWW.Shop.example:443/a",
        "http://me:secret@other.example/?q=1",
        "http://192.0.2.1/",
        "http://[::1]:8/",
        "-",
    )
    hosts = sifted(*(line(referrer=url) for url in urls)).views["referrer"].tolist()
    assert [label(host, ["shop.example"]) for host in hosts] == [
        "internal",
        "other.example",
        "ip-address",
        "ip-address",
        "none",
    ]


def test_addresses_and_passwords_hidden_in_other_fields_are_not_kept():
    urls = "http://ec2-192-0-2-1.cloud.example/", "http://me:se/cret@other.example/"
    views = sifted(*(line(referrer=url, agent="App 192.0.2.1/1 CFNetwork/1 Darwin/20.0.0") for url in urls)).views
    assert [label(host, []) for host in views["referrer"].tolist()] == ["ip-address", "none"]
    assert views["browser"].tolist() == ["Other", "Other"]


def test_site_hosts_are_found_among_any_number_of_others():
    hosts = most_frequent(
        Counter({"www.shop.example": 2000, "rare.example": 1000} | {f"{n}.x": 1 for n in range(30_000)})
    )
    assert len(hosts) < 10_002
    assert infer_site_hosts(hosts) == ["shop.example"]


def summarised(views, rules, batch_size=1000):
    visitors, times, pages = zip(*views, strict=True)
    traits = dict.fromkeys(["device", "browser", "os", "referrer"], pages)
    batches = pa.table({"visitor": visitors, "time": times, "page": pages, **traits}).to_batches(batch_size)
    return [session for batch in sessions_of(batches, rules) for session in batch.to_pylist()]


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_sessions_match_the_naive_ones_wherever_batches_end(batch_size):
    chance = random.Random(2)
    views = sorted((chance.choice([1, 1, 1, 2, 3]), chance.randrange(3000), chance.choice("abcd")) for _ in range(600))
    found = summarised(views, SessionRules(20, 100, (), (0, 3000)), batch_size)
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
    found = summarised([(time, time, "/") for time in expected], SessionRules(10, 1000, gaps, (0, 1000)))
    assert {session["start"]: (session["pages_unknown"], session["censored"]) for session in found} == expected
