"""What the benchmarks share: running the command line, ranking counts, and printing tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

from krimp_spark.storage.locations import Location

PROJECT = Path(__file__).parents[1]
PROGRAMS = Path(sys.executable).parent
sys.path.append(str(PROJECT / "tests"))  # for the servers that stand in for object stores


class Run(NamedTuple):
    manifest: dict
    wall_seconds: float
    cpu_seconds: float  # of all processes
    driver_megabytes: float  # the peak of the driver's Python process
    all_megabytes: float  # with the JVM and the workers


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the data folder that docs/benchmarks.md describes")
    return parser


def krimp_spark(
    command: str, *options: object, output: Path | Location, submit: bool = False, environment: dict | None = None
) -> Run:
    program = (
        [PROGRAMS / "spark-submit", PROJECT / f"jobs/{command}.py"] if submit else [PROGRAMS / "krimp-spark", command]
    )
    words = [str(word) for word in (*program, *options, "--output", output)]
    started, driver_peak, all_peak = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(words, stdout=log, stderr=subprocess.STDOUT, env=os.environ | (environment or {}))
        cpu_seconds = {}
        while process.poll() is None:
            with suppress(psutil.Error):
                driver_peak = max(driver_peak, process.memory_info().rss)
                family = [process, *process.children(True)]
                all_peak = max(all_peak, sum(each.memory_info().rss for each in family))
                cpu_seconds |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            time.sleep(0.25)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    manifest = json.loads((Location.of(str(output)) / "manifest.json").read())
    return Run(manifest, time.perf_counter() - started, sum(cpu_seconds.values()), driver_peak / 1e6, all_peak / 1e6)


def ranked_counts(values: pd.Series) -> pd.Series:
    """Count the values, most frequent first. Ties go by value, because a result's rows come in no fixed order."""
    return values.value_counts().sort_index().sort_values(ascending=False, kind="stable")


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
