"""What each stage costs on executors of their own, from Spark's event log, and what that comes to on huge logs.

The logs and the results lie on a local S3 server, which `make stores-install` fetches.
"""

import argparse
import json
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import generated
import numpy as np
from harness import header, krimp_spark, row

from krimp_spark.partitions.shards import FAN_OUT
from krimp_spark.storage.locations import Location

# isort: split
import servers

SIZES, PROJECTED = (2_000_000, 6_000_000), (10**9, 10**11)
COMMANDS = "sessionise", "repair", "impute", "mcmc"
EXECUTOR_CORES, HOURS = 4, 1
LINES_PER_SHARD = 800_000
CONFIG = """
[spark]
master = "local-cluster[2,1,4096]"
[spark.conf]
"spark.executor.memory" = "4g"
"spark.eventLog.enabled" = "true"
"spark.eventLog.dir" = "{events}"
"spark.eventLog.compress" = "false"
"spark.eventLog.rolling.enabled" = "false"
"spark.eventLog.logBlockUpdates.enabled" = "true"
"""


class Costs(NamedTuple):
    core_seconds: float
    shuffled_megabytes: float
    cached_megabytes: float
    written_megabytes: float
    reads: float  # requests to the store that get an object
    other_requests: float  # those that list, write or delete, which cost more
    broadcast_megabytes: float  # the largest
    driver_seconds: float  # in which no job ran


def costs_of(command: str, source: Location, bucket: servers.Bucket) -> Costs:
    bucket.server.requests.clear()
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder) / "settings.toml").write_text(CONFIG.format(events=folder))
        run = krimp_spark(command, source, "--config", config, output=bucket.root / command)
        is_read = [method == "GET" and "?" not in path for method, path in bucket.server.requests]
        events = [json.loads(line) for line in next(Path(folder).glob("app-*")).read_text().splitlines()]

    def each(kind: str) -> list[dict]:
        return [event for event in events if event["Event"] == f"SparkListener{kind}"]

    tasks = [task["Task Info"] | task["Task Metrics"] for task in each("TaskEnd")]
    blocks, stored = Counter(), Counter()
    for block in (event["Block Updated Info"] for event in each("BlockUpdated")):
        blocks[block["Block ID"]] = max(blocks[block["Block ID"]], block["Memory Size"] + block["Disk Size"])
    for name, size in blocks.items():
        stored["cached" if name.startswith("rdd") else name.partition("_piece")[0]] += size
    starts = np.sort([job["Submission Time"] for job in each("JobStart")])
    ends = np.sort([job["Completion Time"] for job in each("JobEnd")])
    busy = np.sum(ends - np.maximum(starts, np.append(0, ends[:-1])))  # jobs may overlap
    return Costs(
        sum(task["Finish Time"] - task["Launch Time"] for task in tasks) / 1000,
        sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks) / 1e6,
        stored.pop("cached", 0) / 1e6,
        sum(run.manifest["folders"].values()) / 1e6,
        is_read.count(True),
        is_read.count(False),
        max(stored.values()) / 1e6,
        run.manifest["seconds"]["total"] - busy / 1000,
    )


def report_projection(measured: dict[str, list[Costs]]) -> None:
    """Work and bytes follow the line through both sizes, and each further round of a shuffle moves all again."""
    titles = (
        "Core hours",
        "Executors",
        "Shuffled GB",
        "Cached GB",
        "Written GB",
        "Reads",
        "Other requests",
        "Serial share",
    )
    header("Lines", "Command", *titles)
    for n_lines in PROJECTED:
        rounds = math.ceil(math.log(n_lines / LINES_PER_SHARD, FAN_OUT))
        for command, (small, large) in measured.items():
            costs = Costs(*(large + np.subtract(large, small) * (n_lines - SIZES[1]) / (SIZES[1] - SIZES[0])))
            executors = math.ceil(costs.core_seconds / (3600 * HOURS * EXECUTOR_CORES))
            share = large.driver_seconds / (large.driver_seconds + costs.core_seconds / (executors * EXECUTOR_CORES))
            sizes = rounds * costs.shuffled_megabytes, costs.cached_megabytes, costs.written_megabytes
            hours, gigabytes = f"{costs.core_seconds / 3600:,.1f}", (f"{size / 1000:,.0f}" for size in sizes)
            row(
                f"{n_lines // 10**9} billion",
                f"`{command}`",
                hours,
                executors,
                *gigabytes,
                *(f"{max(n, least):,.0f}" for n, least in zip(costs[4:6], large[4:6], strict=True)),
                f"{share:.1%}",
            )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    measured = {command: [] for command in COMMANDS}
    titles = (
        "Core seconds",
        "Shuffled MB",
        "Cached MB",
        "Written MB",
        "Reads",
        "Other requests",
        "Largest broadcast, MB",
        "Driver alone, seconds",
    )
    header("Lines", "Command", *titles)
    for n_lines in SIZES:
        with (
            tempfile.TemporaryDirectory() as folder,
            servers.seaweed(Path(folder)) as server,
            servers.proxied(server) as proxy,
        ):
            bucket = servers.new_bucket(proxy)
            for file in generated.write_log(Path(folder) / "logs", n_lines).iterdir():
                (bucket.root / "logs" / file.name).write(file.read_bytes())
            for command, found in measured.items():
                source = "logs" if command in ("sessionise", "repair") else "sessionise"
                found.append(costs_of(command, bucket.root / source, bucket))
                row(f"{n_lines // 10**6}M", f"`{command}`", *(f"{cost:,.1f}" for cost in found[-1]))
    print()
    report_projection(measured)
