"""Jobs on a standalone cluster that loses or gains a worker, under a driver that is killed, and twice at once."""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
from harness import PROGRAMS, PROJECT, arguments, krimp_spark

from krimp_spark import KrimpImputer, McmcImputer
from krimp_spark.commands.session import start_spark
from krimp_spark.settings.schema import SparkSettings

TABLES = "sessionise/sessions", "impute/data", "mcmc/data", "evaluate/scores"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
ON_PATH = {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}


def contents(result: Path) -> list[list[str]]:
    tables = (pd.read_parquet(result / name).drop(columns="seconds", errors="ignore") for name in TABLES)
    return [
        sorted(table.to_json(orient="records", lines=True, double_precision=6, date_format="iso").splitlines())
        for table in tables
    ]


def kill_all(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


@contextmanager
def standalone(work: Path) -> Iterator[tuple[str, Callable[[], psutil.Process]]]:
    """A master on loopback, and a function that adds a worker of one core."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, common = f"spark://127.0.0.1:{port}", ["--host", "127.0.0.1", "--webui-port", "0"]
    environment = os.environ | ON_PATH | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    with ExitStack() as stack:

        def start(name: str, *options: str) -> psutil.Process:
            command = [PROGRAMS / "spark-class", f"org.apache.spark.deploy.{name}", *common, *options]
            stack.callback(kill_all, daemon := psutil.Popen(command, env=environment, **QUIET))
            return daemon

        start("master.Master", "--port", str(port))
        sizes = "--cores", "1", "--memory", "2g"
        yield url, lambda: start("worker.Worker", *sizes, "--work-dir", tempfile.mkdtemp(dir=work), url)


def with_a_joining_worker(work: Path, n_rows: int = 20_000) -> None:
    """The second worker joins between fitting and writing, which changes how Spark cuts the DataFrame."""
    for imputer in (KrimpImputer(), McmcImputer(output="median")):
        with standalone(work) as (url, add_worker):
            add_worker()
            os.environ.update(ON_PATH, PYSPARK_PYTHON=sys.executable)
            spark = start_spark("joining", SparkSettings(master=url, conf={"spark.ui.enabled": "false"}))
            columns = "string(id) serial", "id % 97 k", "if(id % 5 = 0, null, string(id % 3)) kind", "sin(id) x"
            frame = spark.range(n_rows).selectExpr(*columns, "repeat(sha2(string(id), 256), 16) wide").repartition("k")
            filled = imputer.fit_transform(frame)
            add_worker()
            while spark._jsc.sc().getExecutorMemoryStatus().size() < 3:  # the driver counts as one
                time.sleep(0.5)
            serials = filled.select("serial").toPandas().serial
            print(f"{type(imputer).__name__}, a worker joins: {len(serials)} rows, {serials.nunique()} distinct")
            spark.stop()


def on_a_cluster(logs: Path, work: Path, archive: Path) -> None:
    krimp_spark("run", logs, output=work / "local")
    venv.create(work / "bare")
    bare = work / "bare/bin/python"
    for package in ("krimp_spark", "numba"):
        assert subprocess.run([bare, "-c", f"import {package}"], cwd=work, **QUIET).returncode
    environment = os.environ | ON_PATH | {"KRIMP_SPARK_ENVIRONMENT": str(archive)}
    with standalone(work) as (url, add_worker):
        workers = add_worker(), add_worker()
        pythons = f"--conf=spark.pyspark.python={bare}", f"--conf=spark.pyspark.driver.python={sys.executable}"
        submit = [
            PROJECT / "deploy/submit.sh",
            "--master",
            url,
            *pythons,
            "--conf=spark.ui.enabled=false",
            "--",
            "run",
            logs,
        ]
        for name in ("undisturbed", "killed"):
            started, killed = time.monotonic(), None
            with open(work / f"{name}.log", "w") as log:
                run = subprocess.Popen([*submit, "--output", work / name], env=environment, stdout=log, stderr=log)
            while run.poll() is None:
                if name == "killed" and not killed and list(work.glob(".killed.work/*/sessionise/manifest.json")):
                    time.sleep(8)
                    killed = workers[0].children()[0]
                    killed.kill()
                time.sleep(0.5)
            if run.returncode:
                sys.exit((work / f"{name}.log").read_text())
            seconds, is_equal = time.monotonic() - started, contents(work / name) == contents(work / "local")
            print(
                f"Cluster, executor killed: {killed and killed.pid}, {seconds:.0f} s, equal to local mode: {is_equal}"
            )


def killed_drivers(logs: Path, work: Path, n_kills: int) -> None:
    """Each rerun has the other seed than the result that is there, so that old and new differ."""
    runs = [krimp_spark("run", logs, "--seed", seed, output=work / f"seed-{seed}") for seed in (0, 1)]
    expected, output = [contents(work / f"seed-{seed}") for seed in (0, 1)], work / "seed-0"
    assert expected[0] != expected[1]
    chance, seed, seen, resumed = random.Random(0), 0, [], []
    command = [PROGRAMS / "krimp-spark", "run", logs, "--output", output, "--seed"]
    work, seconds = output.with_name(f".{output.name}.work"), runs[1].manifest["seconds"]["total"]
    while len(seen) < n_kills:
        run = psutil.Popen([*command, str(1 - seed)], **QUIET)
        while run.poll() is None and not work.exists():  # until then, it has touched nothing
            time.sleep(0.05)
        with suppress(psutil.TimeoutExpired):
            run.wait(chance.uniform(0, 1.1 * seconds))
            seed, seconds = 1 - seed, 0.9 * seconds  # it ended first, which does not count
            continue
        kill_all(run)
        found, manifest = contents(output), json.loads((output / "manifest.json").read_text())
        assert found == expected[manifest["settings"]["seed"]]
        seen.append("old" if found == expected[seed] else "new")
        seed = 1 - seed
        resumed.append(len(krimp_spark("run", logs, "--seed", seed, output=output).manifest["metrics"]["resumed"]))
        assert contents(output) == expected[seed]
    print(f"Killed drivers left: {' '.join(seen)}. Stages that the next run took over: {resumed}")

    both = [
        subprocess.Popen([*command, "0"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) for _ in "ab"
    ]
    endings = [(each.communicate()[1].partition("Error: ")[2].strip(), each.returncode) for each in both]
    print(f"Two at once: {endings}, whole: {contents(output) == expected[0]}")


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--archive", type=Path, help="from deploy/pack.sh; without it, no cluster is tried")
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        with_a_joining_worker(Path(scratch))
        if options.archive:
            on_a_cluster(options.data.resolve() / "logs/hurence", Path(scratch), options.archive.resolve())
        if options.kills:
            killed_drivers(options.data / "logs/elastic_apache_combined.log.gz", Path(scratch), options.kills)
