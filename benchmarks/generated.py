"""Inputs of any size that no default was tuned on."""

import os
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

COLUMNS, VALUES, CLASSES = 17, 5, 20
ROWS_PER_FILE = 250_000
LINES_PER_DAY = 500_000
_PAGES, _SECTIONS, _AGENTS, _ASSETS = 3_000, 12, 3_000, 300
GAP = {"start": datetime(2024, 5, 1, tzinfo=UTC), "end": datetime(2024, 5, 2, tzinfo=UTC), "lost": 0.33}
_COMBINED = r'(\S+) - - \[(.*)\] "GET (\S+) HTTP/1.1" 200 5120 "(.*)" "(.*)"'
_JSON = (
    r'{"remote_addr":"\1","time_local":"\2","request_method":"GET","request_uri":"\3","status":200,'
    r'"body_bytes_sent":5120,"http_referer":"\4","http_user_agent":"\5"}'
)
_SYSTEMS = (
    "Windows NT 10.0; Win64; x64",
    "Macintosh; Intel Mac OS X 10_15_7",
    "Linux; Android 13; SM-G991B",
    "X11; Linux x86_64",
)


def tables(n_rows: int) -> Iterator[tuple[pa.Table, pa.Table]]:
    """The truth and its holes, in parts. Each row takes 70% of its values from one of some hidden classes."""
    random = np.random.default_rng(0)
    classes = random.integers(VALUES, size=(CLASSES, COLUMNS))
    labels = pa.array([f"v{value}" for value in range(VALUES)])
    for first in range(0, n_rows, ROWS_PER_FILE):
        shape = min(ROWS_PER_FILE, n_rows - first), COLUMNS
        typical = classes[random.integers(CLASSES, size=shape[0])]
        values = np.where(random.random(shape) < 0.7, typical, random.integers(VALUES, size=shape))
        ids = {"row_id": first + np.arange(shape[0])}
        yield tuple(
            pa.table(
                ids | {f"c{at}": labels.take(pa.array(values[:, at], mask=hidden[:, at])) for at in range(COLUMNS)}
            )
            for hidden in (np.zeros(shape, bool), random.random(shape) < 1 / COLUMNS)
        )


def write_table(folder: Path, n_rows: int) -> Path:
    folder.mkdir()
    for number, (_, holes) in enumerate(tables(n_rows)):
        pq.write_table(holes, folder / f"{number:05}.parquet")
    return folder


def write_numbers(folder: Path, n_rows: int) -> Path:
    """7 normal columns, with a fifth of the cells missing."""
    random, lags = np.random.default_rng(0), np.abs(np.subtract.outer(range(7), range(7)))
    folder.mkdir()
    for first in range(0, n_rows, ROWS_PER_FILE):
        values = random.multivariate_normal(np.zeros(7), 0.7**lags, min(ROWS_PER_FILE, n_rows - first))
        cells = {f"x{at}": pa.array(own, mask=random.random(len(own)) < 0.2) for at, own in enumerate(values.T)}
        pq.write_table(pa.table({"row_id": first + np.arange(len(values)), **cells}), folder / f"{first}.parquet")
    return folder


def curved_numbers(n_rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """7 columns with squares, products and a step among them: the truth, and a copy that lacks a fifth of the cells."""
    random = np.random.default_rng(0)
    a, b, c, *noise = random.standard_normal((7, n_rows))
    results = np.array([a + b**2 / 2, a * c, np.sin(2 * b) + (c > 0), np.exp(a / 2) + b / 2]) + np.multiply(noise, 0.4)
    truth = pd.DataFrame(np.vstack([a, b, c, results]).T, columns=[f"x{at}" for at in range(7)])
    return truth, truth.mask(random.random(truth.shape) < 0.2)


def wide_table(n_rows: int = 20_000, width: int = 500) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Numbers, skewed amounts and categories that rest on 10 hidden factors, and a copy that lacks a tenth."""
    random = np.random.default_rng(0)
    loadings = random.standard_normal((10, width)) * (random.random((10, width)) < 0.3)
    scores = random.standard_normal((n_rows, 10)) @ loadings + random.standard_normal((n_rows, width))
    kinds = [lambda own: own, lambda own: np.exp(own / 3).round(2)]
    kinds += [
        lambda own: np.array(list("abcde"))[np.digitize(own, [-2, -0.5, 0.5, 2])],
        lambda own: np.where(own > 1, "yes", "no"),
    ]
    truth = pd.DataFrame({f"c{at}": kinds[at % 4](own) for at, own in enumerate(scores.T)})
    return truth, truth.mask(random.random(truth.shape) < 0.1)


def write_log(
    folder: Path,
    n_lines: int,
    n_files: int = 0,
    proxied: float = 0.0,
    codec: str | None = None,
    as_json: bool = False,
    has_gap: bool = False,
) -> Path:
    """Combined lines, in a file a day or in `n_files`. A share of the visits may come through one address.

    With `has_gap`, the lines that `GAP` declares are left out.
    """
    folder.mkdir()
    n_days = -(-n_lines // LINES_PER_DAY)
    n_files, n_written, stream = n_files or n_days, 0, None
    for day in range(n_days):
        lines = _day_of_lines(day, min(LINES_PER_DAY, n_lines), proxied)
        if has_gap and day == 0:
            lines = lines.filter(np.random.default_rng(0).random(len(lines)) >= GAP["lost"])
        if as_json:
            lines = pc.replace_substring_regex(lines, _COMBINED, _JSON)
        for part in np.array_split(np.arange(len(lines)), max(1, n_files // n_days)):
            if n_written < n_files:
                name = f"access-{n_written:05}.log{'.gz' if codec else ''}"
                stream, n_written = pa.output_stream(str(folder / name), compression=codec), n_written + 1
            own = lines.take(part)
            stream.write(own.buffers()[2][: pc.sum(pc.binary_length(own)).as_py()])
            if n_written < n_files:
                stream.close()
    stream.close()
    os.sync()  # or the job that comes first would share the machine with the writing
    return folder


def _day_of_lines(day: int, n_lines: int, proxied: float) -> pa.Array:
    """A visit keeps mostly to one section, and loads two assets with a page. One visit in ten is a robot's."""
    random = np.random.default_rng(day)

    def popular(n_values: int, size: int) -> np.ndarray:
        return (n_values ** random.random(size)).astype(int) - 1

    lengths = random.geometric(0.2, n_lines // 10)
    visits = np.repeat(np.arange(len(lengths)), lengths)[: n_lines // 3 + 1]
    is_first = np.append(True, np.diff(visits) > 0)
    pauses = np.cumsum(random.lognormal(3.2, 0.8, len(visits)) * random.lognormal(0, 0.5, len(lengths))[visits])
    times = random.uniform(0, 84_000, len(lengths))[visits] + pauses - np.maximum.accumulate(pauses * is_first)
    sections = np.where(random.random(len(visits)) < 0.8, popular(_SECTIONS + 1, len(lengths))[visits], 0)
    pages = sections + _SECTIONS * popular(_PAGES // _SECTIONS, len(visits))

    views = np.arange(n_lines) // 3
    order = np.argsort(times[views], kind="stable")
    views, is_asset = views[order], order % 3 > 0
    paths = [f"/section-{page % _SECTIONS}/article-about-topic-{page}" for page in range(_PAGES)]
    paths += [f"/static/bundle-{asset}.{('js', 'css', 'png')[asset % 3]}?v=4" for asset in range(_ASSETS)]
    referrers = [f"https://site.example{path}" for path in paths[:_PAGES]] + ["-", "https://search.example/?q=topic"]
    came_from = np.where(is_first, _PAGES + random.integers(2, size=len(visits)), np.roll(pages, 1))
    agents = [
        f"Mozilla/5.0 ({_SYSTEMS[at % 4]}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{130 - at % 40}.0.{at}.0 "
        f"{'Mobile ' * (at % 4 == 2)}Safari/537.36"
        for at in range(_AGENTS)
    ] + ["Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"]
    agent_of = np.where(random.random(len(lengths)) < 0.1, _AGENTS, popular(_AGENTS, len(lengths)))
    numbers = random.integers(1 << 17, size=len(lengths)) * (random.random(len(lengths)) >= proxied)
    addresses = [f"198.{18 + (number >> 16)}.{number >> 8 & 255}.{number & 255}" for number in numbers]
    today = f"{date(2024, 5, 1) + timedelta(days=day):%d/%b/%Y}"
    clock = [f" - - [{today}:{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02} +0000] " for at in range(86_400)]
    return pc.binary_join_element_wise(
        pa.array(addresses).take(visits[views]),
        pa.array(clock).take(np.minimum(times[views].astype(int), 86_399)),
        '"GET ',
        pa.array(paths).take(np.where(is_asset, _PAGES + popular(_ASSETS, n_lines), pages[views])),
        ' HTTP/1.1" 200 5120 "',
        pa.array(referrers).take(np.where(is_asset, pages[views], came_from[views])),
        '" "',
        pa.array(agents).take(agent_of[visits[views]]),
        '"\n',
        "",
    )
