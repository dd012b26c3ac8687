"""Closed mining beside pyfim, and selection and refining beside the authors' C++, in process.

The C++ is not run. Its recorded times are scaled to this machine by pyfim's time on pendigits at support 10.
"""

import gzip
import time
from collections import Counter
from pathlib import Path

import fim
import numpy as np
from harness import header, row

from krimp_spark.codetable.pipeline import compress
from krimp_spark.codetable.selection import select
from krimp_spark.itemsets.closed import closed_sets
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.randomness import derive
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import KrimpSettings

PYFIM_SECONDS_THERE = 7.17
# Data, support, closed sets, seconds to select, standard bits, total bits.
RECORDED = [
    ("wine", 1, 14_554, 0.015, 15_007.37, 10_964.64),
    ("led7", 1, 7_037, 0.028, 107_333.17, 30_664.38),
    ("tictactoe", 1, 59_503, 0.14, 46_262.15, 28_879.58),
    ("mushroom", 97, 46_124, 0.18, 1_113_311.58, 354_724.61),
    ("mushroom", 1, 238_709, 0.71, 1_113_311.58, 274_219.84),
    ("chess_krvk", 196, 1_922, 0.64, 1_083_791.44, 782_323.19),
    ("chess_krvk", 1, 180_864, 5.92, 1_083_791.44, 667_338.92),
    ("letrecog", 240, 305_326, 32.1, 1_981_788.51, 992_461.77),
    ("letrecog", 50, 1_924_741, 87.8, 1_981_788.51, 832_483.41),
    ("pendigits", 99, 271_859, 13.0, 1_141_982.53, 551_674.88),
    ("pendigits", 10, 2_794_489, 38.7, 1_141_982.53, 490_545.65),
    ("bms_webview1", 32, 110_800, 1.92, 1_184_474.72, 1_011_964.23),
    ("msweb", 3, 106_903, 1.38, 562_777.68, 476_686.13),
]
# Seconds and total bits.
SLIM = {
    "mushroom": (1.35, 208_207),
    "tictactoe": (0.05, 22_253),
    "chess_krvk": (16.8, 622_946),
    "pendigits": (67.1, 452_528),
    "letrecog": (91.9, 664_262),
    "bms_webview1": (52.5, 995_179),
    "msweb": (5.4, 474_901),
}
NO_LIMIT = 10**9


def transactions(data: Path, name: str) -> list[list[int]]:
    """Items are numbered as the product numbers them: by frequency, then column, then text."""
    if (table := data / f"tables/{name}.csv").exists():
        rows = [list(enumerate(line.split(","))) for line in table.read_text().splitlines()[1:]]
    else:
        rows = [line.split() for line in gzip.decompress((data / f"clicks/{name}.dat.gz").read_bytes()).splitlines()]
    counts = Counter(item for items in rows for item in items)
    numbers = {item: number for number, item in enumerate(sorted(counts, key=lambda item: (-counts[item], item)))}
    return [[numbers[item] for item in items] for items in rows]


def timed(function, *positional, **named):
    """The result, and the best of up to three times, within some seconds."""
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 3:
        started = time.perf_counter()
        result = function(*positional, **named)
        seconds.append(time.perf_counter() - started)
    return result, min(seconds)


def pyfim_seconds(lists: list[list[int]], support: int, report: str) -> float:
    """With report "a" pyfim returns the sets, as we do. With "#" it only counts them."""
    return timed(fim.fpgrowth, lists, target="c", supp=-support, report=report)[1]


def mine(rows: Itemsets, support: int, **threads: int) -> Itemsets:
    return closed_sets(rows.distinct(), support, NO_LIMIT, **threads)


def compress_and_refine(rows: Itemsets) -> float:
    """All that `compress --refine` does with default settings, mining included."""
    blocks = in_memory([Rows(rows, Itemsets.of([[]] * rows.size), derive(np.arange(rows.size, dtype="u8"), 0))])
    return compress(blocks, int(rows.items.max()) + 1, KrimpSettings(refine=True)).table.total_bits()


def mining_and_selection(data: Path, scales: list[float]) -> None:
    both = "1 thread / all"
    header(
        "Data : support",
        "Closed sets, standard bits",
        "Total bits / C++",
        f"Mining s, {both}",
        "pyfim s, listing / counting",
        f"Selection s, {both}",
        "Speed-up on C++, by each scale",
    )
    for name, support, n_closed, cpp_seconds, standard_bits, total_bits in [*RECORDED, ("kosarak_70k", 70, *[0] * 4)]:
        lists = transactions(data, name)
        rows = Itemsets.of(lists)
        (_, one_thread), (closed, all_threads) = timed(mine, rows, support, threads=1), timed(mine, rows, support)
        mining = (
            f"{one_thread:.3f} / {all_threads:.3f}",
            " / ".join(f"{pyfim_seconds(lists, support, how):.3f}" for how in "a#"),
        )
        if not n_closed:
            row(f"{name} : {support}", "", "", *mining, "", "")
            continue
        given = rows.distinct(), closed, int(rows.items.max()) + 1
        (alone, one_thread), (selected, all_threads) = timed(select, *given, threads=1), timed(select, *given)
        table = selected.table
        assert alone.table.total_bits() == table.total_bits()
        equal = closed.size == n_closed and round(table.standard_bits(), 2) == standard_bits
        row(
            f"{name} : {support}",
            "equal" if equal else f"DIFFER: {closed.size}, {table.standard_bits():.2f}",
            f"{table.total_bits() / total_bits:.3f}",
            *mining,
            f"{one_thread:.3f} / {all_threads:.3f}",
            " / ".join(f"{cpp_seconds * scale / all_threads:.1f}" for scale in scales),
        )


def refining(data: Path, scales: list[float]) -> None:
    header("Data", "Total bits / Slim's", "Seconds", "Speed-up on Slim, by each scale")
    for name, (slim_seconds, slim_bits) in SLIM.items():
        bits, seconds = timed(compress_and_refine, Itemsets.of(transactions(data, name)))
        speed_ups = " / ".join(f"{slim_seconds * scale / seconds:.1f}" for scale in scales)
        row(name, f"{bits / slim_bits:.3f}", f"{seconds:.2f}", speed_ups)


def kernels(data: Path) -> None:
    compress_and_refine(Itemsets.of(transactions(data, "wine")))  # compiles them
    yardstick = transactions(data, "pendigits")
    scales = [pyfim_seconds(yardstick, 10, report) / PYFIM_SECONDS_THERE for report in "a#"]
    print(f"C++ times are scaled by {scales[0]:.2f} (pyfim listing), or {scales[1]:.2f} (pyfim counting).\n")
    mining_and_selection(data, scales)
    print()
    refining(data, scales)
