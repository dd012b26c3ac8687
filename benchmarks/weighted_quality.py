"""`weighted` on click streams with hidden pages, and the coverage of its pooled intervals."""

import gzip
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, header, row

from krimp_spark import KrimpImputer, pool
from krimp_spark.evaluation.scores import count_supports
from krimp_spark.itemsets.closed import closed_sets
from krimp_spark.itemsets.sets import Itemsets

SUPPORTS = {"msweb": 33, "bms_webview1": 60, "kosarak_70k": 140}
SIMULATIONS = 400


def report_pages(file: Path, support: int) -> None:
    """Every third page by popularity is hidden in 30% of the rows. The error is over closed sets with such a page."""
    listed = Itemsets.of(map(int, line.split()) for line in gzip.decompress(file.read_bytes()).splitlines())
    counts = listed.item_counts(listed.items.max() + 1)
    truth = Itemsets.from_pairs(
        listed.owners, np.argsort(np.argsort(-counts, kind="stable"))[listed.items], listed.size
    )
    n_pages, random = np.count_nonzero(counts), np.random.default_rng(0)
    in_section, in_gap = np.arange(n_pages) % 3 == 0, random.random(truth.size) < 0.3
    shown = truth.keep_entries(~(in_section[truth.items] & in_gap[truth.owners]))
    closed = closed_sets(truth, support, 5_000_000)
    closed = closed.take(closed.sum_over_items(in_section) > 0)
    hidden = truth.item_counts(n_pages) - shown.item_counts(n_pages)
    is_rare = np.arange(n_pages) >= n_pages * 2 // 3

    def report(filling: str, filled: Itemsets, seconds: str = "") -> None:
        restored = filled.item_counts(n_pages) - shown.item_counts(n_pages)
        error = np.mean(np.abs(count_supports(closed, filled, n_pages) - closed.counts) / closed.counts)
        shares = restored.sum() / hidden.sum(), restored[is_rare].sum() / hidden[is_rare].sum()
        row(file.name.partition(".")[0], filling, *(f"{share:.2f}" for share in shares), f"{error:.1%}", seconds)

    rates = truth.take(~in_gap).item_counts(n_pages) / np.sum(~in_gap) * in_section
    rows = [random.choice(np.flatnonzero(in_gap), random.binomial(in_gap.sum(), rate), replace=False) for rate in rates]
    pages = np.repeat(np.arange(n_pages), list(map(len, rows)))
    report("Each page's own rate", shown.union(Itemsets.from_pairs(np.concatenate(rows), pages, truth.size)))

    names = np.array([f"/{'lost' if lost else 'kept'}/{page}" for page, lost in enumerate(in_section)], object)
    table = pd.DataFrame({"pages": np.split(names[shown.items], shown.starts[1:-1])})
    table["pages_unknown"] = [["/lost/*"] * int(gap) for gap in in_gap]
    for label, settings in {"`impute`": {}, "`impute`, 64 shards": {"shard_rows": -(-truth.size // 64)}}.items():
        started = time.perf_counter()
        filled = KrimpImputer(settings={"impute": settings}).fit_transform(table).pages
        seconds = f"{time.perf_counter() - started:.0f}"
        report(label, Itemsets.of([int(page.rpartition("/")[2]) for page in own] for own in filled), seconds)


def simulation(seed: int) -> list[bool]:
    """Whether the intervals hold a proportion of 0.35 and a pair's support of 0.225, and a naive one the former."""
    random, n_rows = np.random.default_rng([2, seed]), 1000
    z = random.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    x = random.random(n_rows) < np.array([0.2, 0.5, 0.75])[z]
    y = random.random(n_rows) < np.where(x, np.array([0.45, 0.5, 0.7])[z], np.array([0.175, 0.2, 0.5])[z])
    table = pd.DataFrame({"z": z, "x": x, "y": y, "noise": random.choice(4, n_rows)}).astype(str)
    table.loc[random.random(n_rows) < np.array([0.3, 0.2, 0.1])[z], "x"] = None
    table.loc[random.random(n_rows) < np.array([0.1, 0.4, 0.6])[z], "y"] = None
    data = KrimpImputer(imputations=5, seed=seed).fit_transform(table)

    def covers(truth: float, columns: list[str]) -> bool:
        def share(rows: pd.DataFrame) -> tuple[float, float]:
            holds = (rows[columns] == "True").all(axis=1)
            return holds.mean(), holds.var() / n_rows

        pooled = pool(data, share, n_rows - 1)
        return pooled.lower < truth < pooled.upper

    seen = table.y.dropna() == "True"
    return [covers(0.35, ["y"]), covers(0.225, ["x", "y"]), abs(seen.mean() - 0.35) < 1.96 * seen.sem()]


if __name__ == "__main__":
    data = arguments(__doc__).parse_args().data
    header("Data", "Filling", "Restored / hidden", "The same, rarest third", "Error", "Seconds")
    for name, support in SUPPORTS.items():
        report_pages(data / f"clicks/{name}.dat.gz", support)
    print()
    header("Proportion covered", "Pair's support covered", "Proportion among the observed covered")
    with ProcessPoolExecutor() as workers:
        row(*(f"{share:.1%}" for share in np.mean(list(workers.map(simulation, range(SIMULATIONS))), axis=0)))
