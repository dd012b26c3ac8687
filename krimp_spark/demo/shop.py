"""A shop's traffic with quiet nights, in which each visitor follows links at random."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

# From each page, the chances of the next one. The rest of the visitors leave.
_LINKS: dict[str, dict[str, float]] = {
    "/": {"/shop/tents": 0.3, "/shop/boots": 0.2, "/blog/maps": 0.2, "/help": 0.05},
    "/blog/maps": {"/blog/trails": 0.4, "/shop/boots": 0.15},
    "/blog/trails": {"/shop/tents": 0.3, "/": 0.1},
    "/shop/tents": {"/shop/boots": 0.3, "/cart": 0.3, "/": 0.1},
    "/shop/boots": {"/shop/tents": 0.2, "/cart": 0.4},
    "/cart": {"/thanks": 0.5, "/shop/tents": 0.2},
    "/thanks": {},
    "/help": {"/": 0.3},
}
_ENTRIES = {"/": 0.5, "/blog/maps": 0.25, "/shop/tents": 0.2, "/help": 0.05}
_DAY = 1440  # minutes


class View(NamedTuple):
    minute: float  # from the first midnight
    visitor: int  # each has one session
    page: str
    previous: str | None  # the page before it


def views(n_days: int, visits_a_day: int, random: np.random.Generator) -> Iterator[View]:
    starts = random.uniform(0, _DAY * n_days - 30, int(n_days * visits_a_day / 0.6))
    starts = starts[random.random(len(starts)) < 0.6 - 0.4 * np.cos(starts * 2 * np.pi / _DAY)]
    for visitor, minute in enumerate(starts):
        page, previous = _drawn(_ENTRIES, random), None
        while page:
            yield View(minute, visitor, page, previous)
            page, previous, minute = _drawn(_LINKS[page], random), page, minute + random.uniform(0.1, 2)


def _drawn(chances: Mapping[str, float], random: np.random.Generator) -> str | None:
    return [*chances, None][np.searchsorted(np.cumsum(list(chances.values())), random.random())]
