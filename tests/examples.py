"""Small inputs that several test modules use."""

import gzip
import json
import random
import socket
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from krimp_spark.demo import site
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.randomness import derive
from krimp_spark.logs.sessions.views import ParseOptions, classify_lines
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.logs import LogSettings

MAY = datetime(2024, 5, 1, tzinfo=UTC)
FIREFOX = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:125.0) Gecko/20100101 Firefox/125.0"
IPHONE = (
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) "
    "Version/17.4 Mobile/15E148 Safari/604.1"
)
GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"


def line(path="/", time="10:00:00 +0000", address="192.0.2.1", agent=FIREFOX, referrer="-", method="GET", status=200):
    common = f'{address} - - [01/May/2024:{time}] "{method} {path} HTTP/1.1" {status} 512'
    return common + ("\n" if agent is None else f' "{referrer}" "{agent}"\n')


def at(minutes, path="/", **fields):
    """A line so many minutes after the start of May 2024."""
    return line(path, **fields).replace("01/May/2024:10:00:00", f"{MAY + timedelta(minutes=minutes):%d/%b/%Y:%H:%M:%S}")


def written(folder, files):
    folder.mkdir(exist_ok=True)
    for name, lines in files.items():
        content = "".join(lines).encode()
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def as_lines(lines):
    return pa.array([text.encode() if isinstance(text, str) else text for text in lines])


def classified(*lines, directive="", **settings):
    return classify_lines(as_lines(lines), ParseOptions(LogSettings(**settings), directive))


def patterned_rows(seed, n_rows, n_items, width):
    """Unions of a few hidden patterns of `width` items, with noise."""
    chance = random.Random(seed)
    hidden = [chance.sample(range(n_items), width) for _ in range(5)]
    rows = []
    for _ in range(n_rows):
        items = {item for pattern in chance.sample(hidden, chance.randint(0, 2)) for item in pattern}
        rows.append(sorted(items ^ set(chance.sample(range(n_items), chance.randint(0, 3)))))
    return rows


def as_pairs(sets):
    return [(tuple(sets.at(index).tolist()), int(sets.counts[index])) for index in range(sets.size)]


def keys(count):
    return derive(np.arange(count, dtype=np.uint64), 0)


def as_rows(observed, holes=None):
    return Rows(Itemsets.of(observed), Itemsets.of(holes or [[]] * len(observed)), keys(len(observed)))


def partitioned(rows, count):
    order = np.random.default_rng(count).permutation(rows.size)
    return in_memory([rows.take(part) for part in np.array_split(order, count)])


def pets(n_rows, missing=0.1, seed=0):
    """The truth and a copy with holes. An animal decides its sound, and mostly its home."""
    random = np.random.default_rng(seed)
    animal = random.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    columns = {
        "animal": np.array(["cat", "dog", "cow"])[animal],
        "sound": np.array(["meow", "woof", "moo"])[animal],
        "home": np.where(random.random(n_rows) < 0.9, animal, 3),
        "is_big": animal == 2,
        "mood": random.choice(["calm", "wild"], n_rows),
    }
    holes = {name: pa.array(values, mask=random.random(n_rows) < missing) for name, values in columns.items()}
    ids = {"row_id": np.arange(n_rows)}
    return pa.table(ids | columns), pa.table(ids | holes)


def server_logs(n_visits, every):
    """Four days of two servers' logs, by file name. One visitor in `every` goes to the second server.

    A third of the visits are logged without referrers, which leaves something to fill.
    """
    files = defaultdict(bytes)
    for number, visit in enumerate(site.visits(n_visits)):
        for time, page in visit.views:
            line = {"time": time.isoformat(), "ip": visit.address, "path": page, "agent": site.AGENTS[visit.device]}
            line |= {"referrer": visit.referrer} if number % 3 else {}
            files[f"web{1 + (number % every == 0)}/{time:%F}.log"] += f"{json.dumps(line)}\n".encode()
    return dict(files)
