"""A shop's traffic with nights, funnels and three servers, and ways to lose some of it."""

from datetime import timedelta
from functools import cache

import numpy as np
import pandas as pd
from examples import FIREFOX, IPHONE, MAY, at

from krimp_spark.demo.shop import views
from krimp_spark.demo.site import HOME


@cache
def requests(n_days=4, per_day=1500, seed=0, with_referrers=False):
    """A row for each line: its `hour` from the start of May, its `visitor`, `path`, `server` and text."""
    random, rows = np.random.default_rng(seed), []
    for minute, visitor, page, previous in views(n_days, per_day, random):
        client = {"address": f"198.18.{visitor >> 8}.{visitor & 255}", "agent": (FIREFOX, IPHONE)[visitor % 2]}
        referrer = "https://www.google.com/" if not previous else HOME + previous if with_referrers else "-"
        rows.append((minute, visitor, page, at(minute, page, referrer=referrer, **client)))
        if with_referrers:
            rows.append((minute, visitor, "/site.css", at(minute, "/site.css", referrer=HOME + page, **client)))
    table = pd.DataFrame(rows, columns=["minute", "visitor", "path", "line"]).sort_values("minute", kind="stable")
    chances = {"chance": random.random(len(table)), "server": random.integers(3, size=len(table))}
    return table.assign(hour=table.minute / 60, **chances)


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
