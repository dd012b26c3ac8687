"""The tutorial's log: four days of a small site whose format changed, and which then lost a section."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

OPENING = datetime(2024, 5, 1, tzinfo=UTC)
FORMAT_CHANGE = OPENING + timedelta(days=1)  # until then, lines have no referrer and no agent
GAP_START, GAP_END = OPENING + timedelta(days=2), OPENING + timedelta(days=3)
GAP_SECTION = "/shop/"

AGENTS = {
    "desktop": "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:125.0) Gecko/20100101 Firefox/125.0",
    "mobile": "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) "
    "Version/17.4 Mobile/15E148 Safari/604.1",
}
_ROBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
HOME = "https://shop.example"


class Interest(NamedTuple):
    mobile_share: float
    referrer: str
    chances: dict[str, float]  # of viewing each page, in this order


_INTERESTS = (
    Interest(
        0.85,
        "https://social.example/",
        {"/blog/trails": 0.95, "/blog/maps": 0.6, "/shop/boots": 0.7, "/shop/socks": 0.5},
    ),
    Interest(0.7, "https://search.example/", {"/": 0.9, "/sale": 0.9, "/shop/tents": 0.8, "/shop/cart": 0.5}),
    Interest(0.1, "-", {"/": 0.4, "/help/returns": 0.95, "/help/contact": 0.6, "/shop/cart": 0.05}),
    Interest(0.15, "https://search.example/", {"/about": 0.9, "/jobs": 0.8, "/blog/maps": 0.1}),
)


class Visit(NamedTuple):
    address: str
    device: str
    referrer: str
    views: list[tuple[datetime, str]]


def visits(count: int, seed: int = 0) -> list[Visit]:
    chance = random.Random(seed)
    made = []
    for number in range(count):
        interest = chance.choice(_INTERESTS)
        time, views = OPENING + timedelta(days=4 * number / count), []
        for page in [page for page, share in interest.chances.items() if chance.random() < share] or ["/"]:
            views.append((time.replace(microsecond=0), page))
            time += timedelta(seconds=chance.randint(5, 90))
        device = "mobile" if chance.random() < interest.mobile_share else "desktop"
        made.append(Visit(f"2001:db8::{number >> 16:x}:{number & 0xFFFF:x}", device, interest.referrer, views))
    return made


def logged(happened: list[Visit]) -> Iterator[str]:
    for number, visit in enumerate(happened):
        agent, referrer = AGENTS[visit.device], visit.referrer
        for time, page in visit.views:
            if not (page.startswith(GAP_SECTION) and GAP_START <= time < GAP_END):
                yield _line(visit.address, time, page, referrer, agent)
                yield _line(visit.address, time, "/static/site.css?v=3", HOME + page, agent)
            referrer = HOME + page
        if number % 50 == 0:
            yield _line("192.0.2.1", visit.views[0][0], "/", "-", _ROBOT)


def combined_line(address: str, time: datetime, path: str, referrer: str, agent: str) -> str:
    return f'{_common(address, time, path)} "{referrer}" "{agent}"\n'


def _line(address: str, time: datetime, path: str, referrer: str, agent: str) -> str:
    if time < FORMAT_CHANGE:
        return f"{_common(address, time, path)}\n"
    return combined_line(address, time, path, referrer, agent)


def _common(address: str, time: datetime, path: str) -> str:
    return f'{address} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "GET {path} HTTP/1.1" 200 512'
