"""Every stage beside its fastest peer, in one run. Name parts to run only those.

Seconds count from a started engine. "Whole" is the process from start to end.
"""

import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path

import duckdb
import fim
import generated
import harness
import krimp
import numpy as np
import pandas as pd
import peers
import pyarrow as pa
from harness import arguments, header, row

import krimp_spark
from krimp_spark.commands.job import run_job
from krimp_spark.commands.session import start_spark
from krimp_spark.settings.schema import Settings, SparkSettings

NASA = "logs/nasa_jul95_first200k.log.gz"
CLUSTER = "local-cluster[2,1,3072]"
COUNT_LINES = """
import sys
from pyspark.sql import SparkSession
SparkSession.builder.master("local[*]").config("spark.ui.enabled", False).getOrCreate().read.text(sys.argv[1]).count()
"""


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_of_job(command: str, source: Path, output: Path, settings: Settings) -> float:
    with redirect_stdout(io.StringIO()):
        return seconds_of(partial(run_job, command, [str(source)], str(output), settings))


def gigabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.iterdir()) / 1e9


def same_rows(first: Path, second: Path) -> bool:
    query = "SELECT count(*), sum(hash(rows)) FROM read_parquet(?) AS rows"
    return len({duckdb.execute(query, [f"{folder}/*.parquet"]).fetchone() for folder in (first, second)}) == 1


class Bench:
    def __init__(self, data: Path, scratch: Path, rscript: str | None) -> None:
        self.data, self.scratch, self.rscript, self.output = data, scratch, rscript, scratch / "out"

    def command(self, title: str, *words: object, peer: tuple[str, float] | None = None, **options) -> harness.Run:
        run = harness.krimp_spark(*words, output=self.output, **options)
        stages = dict(run.manifest["seconds"])
        total = stages.pop("total")
        slowest = ", ".join(f"{name} {stages[name]:.1f}" for name in sorted(stages, key=stages.get, reverse=True)[:3])
        beside = f"{peer[0]} {peer[1]:.1f} s, {peer[1] / total:.1f} times" if peer else ""
        memory = f"{run.driver_megabytes:.0f} / {run.all_megabytes:.0f}"
        row(title, f"{total:.1f}", f"{run.wall_seconds:.1f}", f"{run.cpu_seconds:.0f}", memory, slowest, beside)
        return run

    def call(self, title: str, work: Callable[[], object]) -> None:
        """In this process, whose peak memory so far is all that can be given."""
        cpu, seconds = time.process_time(), seconds_of(work)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        row(title, f"{seconds:.1f}", "", f"{time.process_time() - cpu:.0f} here", f"{memory:.0f} /", "", "")

    def start_up(self) -> None:
        row(
            "`--help`",
            "",
            f"{seconds_of(lambda: subprocess.check_output([harness.PROGRAMS / 'krimp-spark', '-h'])):.2f}",
            *[""] * 4,
        )
        log, cache = self.data / NASA, {"NUMBA_CACHE_DIR": str(self.scratch / "cache")}
        floor = seconds_of(
            lambda: subprocess.run([sys.executable, "-c", COUNT_LINES, log], capture_output=True, check=True)
        )
        self.command("`run`, NASA, kernels not yet compiled", "run", log, environment=cache)
        warm = self.command("`run`, NASA", "run", log, environment=cache)
        row(
            "Starting Spark and counting NASA's lines",
            "",
            f"{floor:.1f}",
            "",
            "",
            "",
            f"`run` takes {warm.wall_seconds / floor:.1f} times that",
        )

    def sessionise(self) -> None:
        logs = generated.write_log(self.scratch / "logs", 5_000_000)
        spark = start_spark("peer", SparkSettings())
        spark.range(10**6).repartition(2).count()
        rivals = {
            "plain Spark": seconds_of(lambda: peers.spark_sessions(spark, logs, self.scratch / "peer")),
            "DuckDB": seconds_of(lambda: peers.duckdb_sessions(logs, self.scratch / "peer.parquet")),
        }
        assert len(pd.read_parquet(self.scratch / "peer")) == len(pd.read_parquet(self.scratch / "peer.parquet"))
        for name, seconds in rivals.items():
            row(f"{name}, the simpler job, 5M lines", f"{seconds:.1f}", *[""] * 5)
        best = min(rivals.items(), key=lambda rival: rival[1])
        self.command(f"`sessionise`, 5M lines, {gigabytes(logs):.2f} GB", "sessionise", logs, peer=best)
        self.command("The same, on `local[2]`", "sessionise", logs, "--master", "local[2]", peer=best)
        shapes = {
            "in one gzip": {"n_files": 1, "codec": "gzip"},
            "in 10,000 files": {"n_files": 10_000},
            "half from one address": {"proxied": 0.5},
            "as JSON": {"as_json": True},
        }
        for number, (title, shape) in enumerate(shapes.items()):
            with tempfile.TemporaryDirectory() as own:
                shaped = generated.write_log(Path(own, str(number)), 5_000_000, **shape)
                self.command(f"The same, {title}, {gigabytes(shaped):.2f} GB", "sessionise", shaped)

    def repair(self) -> None:
        """The executors have done each job once on a smaller input."""
        small, large = (generated.write_log(self.scratch / str(n), n, has_gap=True) for n in (10**6, 10**7))
        for where, master in (("threads", None), ("two executors", CLUSTER)):
            spark = {"master": master, "conf": {"spark.executor.memory": "3g"}} if master else {}
            settings, seconds = Settings(spark=spark, gaps=[generated.GAP]), {}
            if master:
                start_spark("repair", settings.spark)
            for logs, command in product((small, large), ("sessionise", "repair")):
                seconds[command] = seconds_of_job(command, logs, self.scratch / where, settings)
            beside = f"{seconds['repair'] / seconds['sessionise']:.2f} of `sessionise`'s {seconds['sessionise']:.1f} s"
            row(f"`repair`, 10M lines with a day damaged, on {where}", f"{seconds['repair']:.1f}", *[""] * 4, beside)
        for table in ("views", "sessions", "traffic"):
            assert same_rows(self.scratch / "threads" / table, self.scratch / "two executors" / table)

    def impute(self) -> None:
        truth, holes = (
            pa.concat_tables(parts).drop_columns("row_id").to_pandas()
            for parts in zip(*generated.tables(10**6), strict=True)
        )
        started, theirs = time.perf_counter(), peers.mice(holes, 0)
        peer = "miceforest", time.perf_counter() - started
        self.command(
            "`impute`, 1M rows of 17 columns", "impute", generated.write_table(self.scratch / "table", 10**6), peer=peer
        )
        ours = pd.read_parquet(self.output / "data").sort_values("row_id")[truth.columns]
        for name, filled in (("ours", ours), ("miceforest's", theirs)):
            right = (filled.to_numpy() == truth.to_numpy())[holes.isna()].mean()
            pairs, closed = support_errors(truth, filled)
            scores = f"{right:.1%} right; support error {pairs:.5f} on pairs, {closed:.5f} on closed sets"
            row(f"The filled table, {name}", *[""] * 5, scores)

    def mcmc(self) -> None:
        for n_rows in (4_000, 10**6, 10**7):
            table, peer = generated.write_numbers(self.scratch / f"numbers-{n_rows}", n_rows), None
            if self.rscript and n_rows <= 10**6:
                peer = "norm, user time,", peers.norm_seconds(self.rscript, table, self.scratch)[1]
            self.command(f"`mcmc`, {n_rows:,} rows of 7 columns", "mcmc", table, peer=peer)

    def curved(self) -> None:
        """miceforest fills the table once, and `mcmc` five times over besides its mean and median."""
        (truth, holes), file = generated.curved_numbers(10**6), self.scratch / "curved.parquet"
        holes.to_parquet(file)
        started, theirs = time.perf_counter(), peers.mice(holes, 0)
        self.command(
            "`mcmc`, 1M curved rows of 7 columns", "mcmc", file, peer=("miceforest", time.perf_counter() - started)
        )
        drawn = pd.read_parquet(self.output / "data", filters=[("imputation", "=", 1)])
        for name, filled in {
            "miceforest's draw": theirs,
            "a draw": drawn,
            "`mean/`": pd.read_parquet(self.output / "mean"),
        }.items():
            row(f"Error of {name}", *[""] * 5, scores_of(truth, holes, filled))

    def wide(self) -> None:
        (truth, holes), file = generated.wide_table(), self.scratch / "wide.csv"
        holes.to_csv(file, index=False)
        for command, table in {"impute": "data", "mcmc": "mean"}.items():
            self.command(f"`{command}`, a CSV of 500 mixed columns by 20,000 rows", command, file)
            row(f"Error of `{table}/`", *[""] * 5, scores_of(truth, holes, pd.read_parquet(self.output / table)))

    def others(self) -> None:
        for name in ("tables/letrecog.csv", "clicks/kosarak_70k.dat.gz"):
            for command in ("mine", "compress"):
                self.command(f"`{command}`, {name}", command, self.data / name)
            self.command("The same, with `--refine`", "compress", self.data / name, "--refine")
        small, large = (generated.write_table(self.scratch / f"rows-{n}", n) for n in (10_000, 500_000))
        self.command("`evaluate`, 10,000 rows", "evaluate", small)
        self.command("`impute`, 5M rows", "impute", generated.write_table(self.scratch / "rows", 5_000_000))
        spark = start_spark("estimators", SparkSettings())
        for table, size in ((small, "10,000"), (large, "500,000")):
            imputer, frame, rows = krimp_spark.KrimpImputer(), spark.read.parquet(str(table)), pd.read_parquet(table)
            self.call(f"`KrimpImputer`, pandas, {size} rows", lambda: imputer.fit_transform(rows))  # noqa: B023
            sink = str(self.scratch / f"filled-{size}")
            self.call(f"`KrimpImputer`, Spark, {size} rows", lambda: imputer.fit_transform(frame).write.parquet(sink))  # noqa: B023

    def executors(self) -> None:
        """In one session whose executors have done each job once on a small input, as the peer's have."""
        spark = start_spark("executors", SparkSettings(master=CLUSTER, conf={"spark.executor.memory": "3g"}))
        inputs = {
            "sessionise": (generated.write_log, 10**7),
            "impute": (generated.write_table, 5 * 10**6),
            "mcmc": (generated.write_numbers, 10**7),
        }
        for command, (write, size) in inputs.items():
            for n_rows in (size // 50, size):
                source = write(self.scratch / f"{command}-{n_rows}", n_rows)
                ours = seconds_of_job(command, source, self.output, Settings(spark={"master": CLUSTER}))
                if command == "sessionise":
                    plain = seconds_of(partial(peers.spark_sessions, spark, source, self.scratch / "peer"))
            threads = harness.krimp_spark(command, source, output=self.output).manifest["seconds"]["total"]
            beside = f"{ours / threads:.2f} of its {threads:.1f} s on threads"
            beside += f"; plain Spark {plain:.1f} s, {plain / ours:.1f} times" if command == "sessionise" else ""
            row(f"`{command}`, {size // 10**6}M, on two executors", f"{ours:.1f}", *[""] * 4, beside)

    def growth(self) -> None:
        logs, cores = generated.write_log(self.scratch / "5M", 5_000_000), os.sched_getaffinity(0)
        for pair in range(1, 4):  # in turn, since the machine's speed drifts
            os.sched_setaffinity(0, {min(cores)})
            alone = self.command(f"`run`, 5M lines, one core, pair {pair}", "run", logs).manifest["seconds"]["total"]
            os.sched_setaffinity(0, cores)
            self.command(f"`run`, 5M lines, pair {pair}", "run", logs, peer=("one core", alone))
        self.command("`run`, 50M lines", "run", generated.write_log(self.scratch / "50M", 50_000_000))
        row("Its report", *[""] * 5, f"{(self.output / 'report.html').stat().st_size / 1e6:.2f} MB")


def scores_of(truth: pd.DataFrame, holes: pd.DataFrame, filled: pd.DataFrame) -> str:
    """The numbers' mean RMSE over their standard deviation, and the share of right categories if they were filled."""
    filled = filled.set_index("row_id").sort_index() if "row_id" in filled else filled
    numbers, texts = truth.select_dtypes("number"), truth.select_dtypes(exclude="number").columns
    error = (((filled[numbers.columns] - numbers).where(holes.isna()) ** 2).mean() ** 0.5 / numbers.std()).mean()
    right = (filled[texts] == truth[texts]).to_numpy()[holes[texts].isna().to_numpy(bool)]
    return f"{error:.3f}" + (f"; {right.mean():.1%} of the categories right" if right.any() else "")


def support_errors(truth: pd.DataFrame, filled: pd.DataFrame) -> list[float]:
    """In percent of the rows: the mean over all items and pairs, and over a sample's closed sets at 1%."""
    true_items, items = (pd.get_dummies(each).to_numpy().T for each in (truth, filled))
    sample = [np.flatnonzero(own).tolist() for own in true_items.T[:30_000]]
    closed = sorted(sorted(itemset) for itemset, _ in fim.fpgrowth(sample, target="c", supp=1))
    pairs = [list(pair) for pair in np.argwhere(np.triu(true_items[:, :30_000] @ true_items.T[:30_000]))]
    bitsets = [np.packbits(np.ascontiguousarray(own), axis=1) for own in (true_items, items)]

    def error(itemset: list[int]) -> float:
        true, found = (int(np.bitwise_count(np.bitwise_and.reduce(own[itemset])).sum()) for own in bitsets)
        return 100 * abs(found - true) / len(truth)

    return [np.mean(list(map(error, itemsets))) for itemsets in (pairs, closed[:: 1 + len(closed) // 20_000])]


def run_part(part: str, data: Path, rscript: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        getattr(Bench(data, Path(scratch), rscript), part)()


PARTS = "start_up", "sessionise", "repair", "impute", "mcmc", "curved", "wide", "others", "executors", "growth"

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=["kernels", *PARTS], help=f"of kernels, {', '.join(PARTS)}")
    parser.add_argument("--rscript", help="an Rscript that has the package norm")
    options = parser.parse_intermixed_args()
    # A process for each part, so that none inherits another's peak memory or Spark session.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as apart:
        if "kernels" in options.parts:
            apart.submit(krimp.kernels, options.data).result()
            print()
        header("Job", "Seconds", "Whole", "CPU", "MB, driver's Python / all", "Slowest stages", "Beside")
        for part in (part for part in options.parts if part != "kernels"):
            apart.submit(run_part, part, options.data, options.rscript).result()
