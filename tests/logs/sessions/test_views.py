"""Which requests are page views."""

import json

import pytest
from examples import FIREFOX, GOOGLEBOT, at, classified, line, written

from krimp_spark.logs.sessions.reasons import Reason

PREFIX = b"192.0.2.1 - - [01/May/2024:10:00:00 +0000] "


def event(path="/a", **fields):
    return json.dumps({"time": 1714557600, "ip": "192.0.2.1", "path": path, "status": 200, "agent": FIREFOX} | fields)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (" \r", Reason.BLANK),
        ("#Version: 1.0", Reason.COMMENT),
        (line(method="HEAD"), Reason.METHOD),
        (PREFIX + b'"\\x16\\x03\\x01" 400 0', Reason.METHOD),
        (PREFIX + b'"" 400 0', Reason.METHOD),
        (line(status=404), Reason.ERROR),
        (line(status=101), Reason.UPGRADE),
        (line(status=301), Reason.REDIRECT),
        (line(status=302, method="POST"), Reason.FORM_POST),
        (line(status=204), Reason.BACKGROUND),
        (line("//xmlrpc.php", method="POST"), Reason.BACKGROUND),
        (line("/?wc-ajax=fragments"), Reason.BACKGROUND),
        (line("/app.JS?ver=4"), Reason.ASSET),
        (line("/WebResource.axd"), Reason.ASSET),
        (line("/live/7.ts"), Reason.MEDIA),
        (line("/tool-1.0.tar.gz"), Reason.DOWNLOAD),
        (line("/blog/feed/"), Reason.FEED),
        (line("/?flav=rss20"), Reason.FEED),
        (line("/healthz"), Reason.HEALTH_CHECK),
        (line("/robots.txt"), Reason.IGNORED),
        (line(agent=GOOGLEBOT), Reason.ROBOT),
        (line(agent="ELB-HealthChecker/2.0"), Reason.HEALTH_CHECK),
        (line(agent="Debian APT-HTTP/1.3 (2.6.1)"), Reason.PROGRAM),
        (line(agent="curl/8.5.0"), Reason.PROGRAM),
        (line(agent="Mozilla/5.0 (Windows NT; Windows NT 10.0) WindowsPowerShell/5.1"), Reason.PROGRAM),
        (event(sec_purpose="prefetch;prerender", sec_fetch_dest="document"), Reason.PREFETCH),
        (event(sec_fetch_dest="empty"), Reason.BACKGROUND),
        (event("/a.pdf", sec_fetch_dest="empty", status=206), Reason.RANGE),
        (event(sec_fetch_dest="iframe"), Reason.FRAME),
        (event(sec_fetch_dest="image"), Reason.ASSET),
        (event(content_type="application/json"), Reason.BACKGROUND),
        (event(content_type="image/svg+xml"), Reason.ASSET),
        (event(x_requested_with="XMLHttpRequest"), Reason.BACKGROUND),
        (event(WorkerSubrequest=True), Reason.SUB_REQUEST),
        (event(fastly_is_edge=False), Reason.SUB_REQUEST),
    ],
    ids=lambda value: value.name if isinstance(value, Reason) else "",
)
def test_a_request_that_is_no_view_is_counted_under_its_own_reason(text, reason):
    assert classified(text).counts.filtered == {reason: 1}


@pytest.mark.parametrize(
    "text",
    [
        line(status=304),
        line("/guide.pdf"),
        line(agent="Lynx/2.9.0 libwww-FM/2.14"),
        line("/health/diet"),
        event("/photo.jpg", sec_fetch_dest="document"),
        event(sec_fetch_dest="empty", sec_fetch_mode="navigate"),
        event("/api/docs", content_type="text/html; charset=utf-8"),
        event(x_requested_with="com.android.browser", WorkerSubrequest=False),
    ],
)
def test_what_a_person_navigates_to_is_a_view(text):
    assert classified(text).counts.kept == 1


def viewed(cli, requests):
    """Each request is its second, its path, the page that it names, and perhaps more fields."""
    lines = [
        at(second / 60, path, referrer=f"https://shop.example{source}" if source else "-", **dict(*more))
        for second, path, source, *more in requests
    ]
    result = cli.succeeds(
        "sessionise", written(cli.folder / "logs", {"a.log": lines}), config='logs.site_hosts = ["shop.example"]'
    )
    return result.column("views", "path")


HOME, POST, PART = [(0, "/", ""), (0, "/a.css", "/")], {"method": "POST"}, {"status": 206}


@pytest.mark.parametrize(
    ("requests", "views"),
    [
        ([*HOME, (1, "/cart/count", "/"), (9, "/b", "/"), (20, "/cart/count", "/b")], ["/", "/b"]),
        ([*HOME, (1, "/quick", "/"), (1, "/b.css", "/quick")], ["/", "/quick"]),
        ([*HOME, (9, "/b", "/"), (10, "/prefetched", "/b"), (30, "/c", "/b")], ["/", "/b", "/c"]),
        ([*HOME, *((10 * n, "/poll", "/") for n in range(1, 6))], ["/"]),
        ([*HOME, *((10 * n, f"/poll-{'ab'[n % 2]}", "/") for n in range(1, 9))], ["/"]),
        ([(0, "/", ""), *((500 * n, "/poll", "/") for n in range(1, 9))], ["/"]),
        ([*HOME, *((10 * n, "/poll", "/") for n in range(1, 6)), (30, "/b", "/")], ["/", "/b"]),
        ([*HOME, (9, "/b", "/"), (30, "/b", "/")], ["/", "/b", "/b"]),
        ([(0, "/", ""), *((5, f"/image/{n}", "/") for n in range(3))], ["/"]),
        ([(0, "/", ""), (1, "/b", "/")], ["/", "/b"]),
        ([(0, "/image/1", "/"), (9, "/image/2", "/"), (20, "/b", "/image/2")], ["/image/2", "/b"]),
        ([*HOME, (9, "/like", "/", POST), (20, "/search", "/", POST), (30, "/b", "/search")], ["/", "/search", "/b"]),
        ([*HOME, (9, "/", "/", POST), (20, "/wp-login.php", "", POST)], ["/", "/"]),
        ([(0, "/a.pdf", ""), *((n, "/a.pdf", "", PART) for n in range(400))], ["/a.pdf"]),
        ([(0, "/a.pdf", "", PART), (5, "/a.pdf", "", PART)], ["/a.pdf"]),
    ],
    ids=[
        "fetch",
        "quick click",
        "prefetch",
        "poll",
        "two polls",
        "slow poll without assets",
        "click amid polls",
        "reload",
        "burst",
        "no assets",
        "images of an unlogged page",
        "posts",
        "postback",
        "ranges",
        "only ranges",
    ],
)
def test_without_headers_a_request_is_judged_beside_the_visitors_others(cli, requests, views):
    assert viewed(cli, requests) == views
