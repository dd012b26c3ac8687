"""A shop's traffic with nights, funnels and three servers, and ways to lose some of it."""

from datetime import timedelta
from functools import cache

import numpy as np
import pandas as pd
from examples import FIREFOX, IPHONE, MAY, at

HOME = "https://shop.example"
# From each page, the chances of the next one. The rest of the visitors leave.
LINKS = {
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


@cache
def requests(n_days=4, per_day=1500, seed=0, with_referrers=False):
    """A row for each line: its `hour` from the start of May, its `visitor`, `path`, `server` and text."""
    random, rows = np.random.default_rng(seed), []
    starts = random.uniform(0, 1440 * n_days - 30, int(n_days * per_day / 0.6))
    starts = starts[random.random(len(starts)) < 0.6 - 0.4 * np.cos(starts * 2 * np.pi / 1440)]
    for visitor, minute in enumerate(starts):
        client = {"address": f"198.18.{visitor >> 8}.{visitor & 255}", "agent": (FIREFOX, IPHONE)[visitor % 2]}
        page, referrer = _drawn(_ENTRIES, random), "https://www.google.com/"
        while page:
            rows.append((minute, visitor, page, at(minute, page, referrer=referrer, **client)))
            referrer = HOME + page if with_referrers else "-"
            if with_referrers:
                rows.append((minute, visitor, "/site.css", at(minute, "/site.css", referrer=referrer, **client)))
            page, minute = _drawn(LINKS[page], random), minute + random.uniform(0.1, 2)
    table = pd.DataFrame(rows, columns=["minute", "visitor", "path", "line"]).sort_values("minute", kind="stable")
    chances = {"chance": random.random(len(table)), "server": random.integers(3, size=len(table))}
    return table.assign(hour=table.minute / 60, **chances)


def _drawn(chances, random):
    return [*chances, None][np.searchsorted(np.cumsum(list(chances.values())), random.random())]


def gap(start=None, end=None, **others):
    """A gap as TOML, with its times in hours from the start of May."""
    times = {"start": start, "end": end} if end else {}
    lines = [f"{side} = {(MAY + timedelta(hours=hours)).isoformat()}" for side, hours in times.items()]
    return "\n".join(["[[gaps]]", *lines, *(f"{name} = {value!r}" for name, value in others.items()), ""])


def logged(folder, rows, by_server=False):
    """Write the rows' lines into a folder, in one file or in one for each server."""
    folder.mkdir(exist_ok=True)
    for name, own in rows.groupby(rows.server * by_server):
        (folder / f"web{name}.log").write_text("".join(own.line))
    return folder


def figures(result):
    """The table `traffic/`, by day of May, metric and key."""
    table = result.read("traffic").to_pandas()
    return table.set_index([table.date.map(lambda date: date.day), "metric", table.key.fillna("")]).sort_index()
