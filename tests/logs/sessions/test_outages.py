from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from krimp_spark.logs.sessions.outages import outages
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import Gap

HOUR = 3600
PAGES = "/", "/cart", "/shop/a/1", "/shop/b/2", "/office/mail", "blog.example/", "blog.example/post"


def week_of_views(seed):
    """In bursts, with quiet nights, and with an office that works only by day."""
    random = np.random.default_rng(seed)
    starts = random.uniform(0, 168 * HOUR, 30_000)
    starts = starts[random.random(len(starts)) < 0.6 - 0.4 * np.cos(starts * 2 * np.pi / (24 * HOUR))]
    lengths = random.geometric(0.3, len(starts))
    times = np.repeat(starts, lengths) + random.uniform(0, 300, lengths.sum())
    pages = np.repeat(random.choice(PAGES, len(starts)), lengths)
    is_open = (pages != "/office/mail") | (np.abs(times / HOUR % 24 - 12) < 4)
    return times[is_open], pages[is_open]


def found(times, pages, declared=(), batch_size=10_000):
    views = pa.table({"time": (1000 * times).astype(int), "page": pa.array(pages).dictionary_encode()})
    gaps = outages(in_memory(views.to_batches(batch_size)), declared)
    return [(gap.paths[0], gap.start.timestamp() / HOUR, gap.end.timestamp() / HOUR) for gap in gaps]


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_traffic_raises_no_alarm(seed):
    assert found(*week_of_views(seed)) == []


@pytest.mark.parametrize(
    ("glob", "start", "end"),
    [("/shop/*", 30, 42), ("/shop/b/*", 58, 62), ("/cart", 100, 168), ("blog.example/*", 9, 12)],
)
def test_the_widest_silent_section_is_found_unless_it_is_declared(glob, start, end):
    times, pages = week_of_views(0)
    stays = ~(np.char.startswith(pages, glob.rstrip("*")) & (times >= start * HOUR) & (times < end * HOUR))
    views = times[stays], pages[stays]
    assert found(*views) == [(glob, pytest.approx(start, abs=0.25), pytest.approx(end, abs=0.25))]
    assert found(*views, batch_size=777) == found(*views)
    declared = Gap(
        start=datetime.fromtimestamp(start * HOUR, UTC), end=datetime.fromtimestamp(end * HOUR, UTC), paths=[glob]
    )
    assert found(*views, [declared]) == []


def test_one_outage_does_not_make_another_seem_usual():
    times, pages = week_of_views(0)
    is_lost = np.char.startswith(pages, "/shop/") & np.isin(times // (12 * HOUR), [1, 3])
    assert [(glob, round(start)) for glob, start, _ in found(times[~is_lost], pages[~is_lost])] == [
        ("/shop/*", 12),
        ("/shop/*", 36),
    ]
