"""On a real S3 server: killed drivers, the requests for one day of a year, and small objects behind a slow network.

It needs no data folder, but `make stores-install`.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import PROGRAMS, header, row

from krimp_spark.demo import site
from krimp_spark.storage.locations import Location

# isort: split
import servers
from command_line import read_listed

TABLES = "sessionise/sessions", "repair/views", "impute/data", "mcmc/median"
NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC)


def start(*words: object) -> subprocess.Popen:
    return subprocess.Popen(
        [PROGRAMS / "krimp-spark", *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )


def seconds_of(*words: object) -> float:
    started, process = time.perf_counter(), start(*words)
    if (said := process.communicate()[1]) and process.returncode:
        sys.exit(said.decode())
    return time.perf_counter() - started


def report_kills(bucket: servers.Bucket) -> None:
    """Reruns alternate between two logs. Every other kill falls among the last requests, which publish the result."""
    output, proxy, results, chance = bucket.root / "out", bucket.server, [], random.Random(0)
    commands = [("run", bucket.root / f"{number}.log", "--output", output) for number in range(2)]
    for number, command in enumerate(commands):
        command[1].write("".join(site.logged(site.visits(400 + 100 * number, number))).encode())
        proxy.requests.clear()
        seconds = seconds_of(*command)
        results.append([read_listed(output, name) for name in TABLES])
    n_requests, n_objects, seen = len(proxy.requests), len(list(bucket.root.objects())), Counter()
    for trial in range(20):
        new = trial % 2
        proxy.requests.clear()
        process, fatal = start(*commands[new]), n_requests - chance.randrange(20, 200)
        if trial % 4 < 2:
            time.sleep(chance.uniform(0, seconds))
        while trial % 4 >= 2 and len(proxy.requests) < fatal and process.poll() is None:
            time.sleep(0.001)
        process.kill()
        process.communicate()
        found = [read_listed(output, name) for name in TABLES]
        seen["the new result" if found == results[new] else "the old result" if found in results else "neither"] += 1
        seconds_of(*commands[new])
        is_clean = len(list(bucket.root.objects())) == n_objects
        seen["right next runs"] += is_clean and [read_listed(output, name) for name in TABLES] == results[new]
    both = [start(*command) for command in commands]
    seen["refusals of two runs at once"] = sum(b"Another run" in process.communicate()[1] for process in both)
    print(json.dumps(seen | {"requests of a rerun": n_requests, "copies": proxy.n_copies}))


def upload(folder: Location, n_objects: int, span: timedelta) -> list[datetime]:
    """Spread objects of 20 lines evenly over a span, in folders by day. Returns the time of each."""
    times = [NEW_YEAR + span * number / n_objects for number in range(n_objects)]

    def write(number: int) -> None:
        when, agent, network = times[number], site.AGENTS["desktop"], f"2001:db8::{number >> 16:x}:{number & 0xFFFF:x}"
        lines = (
            f"{network}:{line // 4} - - [{when + timedelta(seconds=line):%d/%b/%Y:%T %z}] "
            f'"GET /page-{chr(97 + line)} HTTP/1.1" 200 512 "-" "{agent}"\n'
            for line in range(20)
        )
        (folder / f"{when:%Y/%m/%d}/{number}.log").write("".join(lines).encode())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(n_objects)))
    return times


def report_requests(bucket: servers.Bucket) -> None:
    times, day = upload(bucket.root / "year", 100_000, timedelta(365)), NEW_YEAR + timedelta(122)
    n_needed = sum(day - timedelta(hours=13) <= when < day + timedelta(hours=37) for when in times)
    header("Run", "Objects in the day and its margins", "Requests", "Of which listings", "Ratio")
    for name in ("First", "Again"):
        bucket.server.requests.clear()
        window = "--from", f"{day:%F}", "--until", f"{day + timedelta(1):%F}"
        seconds_of("sessionise", bucket.root / "year", *window, "--output", bucket.root / "day")
        paths = [path for _, path in bucket.server.requests]
        row(name, n_needed, len(paths), sum("list-type" in path for path in paths), f"{len(paths) / n_needed:.2f}")


def report_latency(bucket: servers.Bucket) -> None:
    upload(folder := bucket.root / "small", 2000, timedelta(1))
    command = "sessionise", folder, "--output", bucket.root / "sessions"
    seconds_of(*command)  # it may have kernels to compile
    bucket.server.delay, files = 0.03, list(folder.files())
    started = time.perf_counter()
    for file in files:
        file.location.read()
    one_by_one, whole = time.perf_counter() - started, seconds_of(*command)
    parsing = json.loads((bucket.root / "sessions/manifest.json").read())["seconds"]["parse"]
    header("Reading one by one", "Listing, reading and parsing", "The whole command")
    row(f"{one_by_one:.1f} s", *(f"{own:.1f} s ({own / one_by_one:.2f})" for own in (parsing, whole)))


PARTS = {"kills": report_kills, "requests": report_requests, "latency": report_latency}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parts = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as scratch, servers.seaweed(Path(scratch)) as server:
        for part in parts:
            with servers.proxied(server) as proxy:
                PARTS[part](servers.new_bucket(proxy))
