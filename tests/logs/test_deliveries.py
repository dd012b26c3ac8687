"""Late logs: which sources are awaited, which days are suspect, and which must be run again."""

import gzip
import json
import os
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from examples import server_logs

from krimp_spark.commands.cli import main
from krimp_spark.logs.deliveries import _sources
from krimp_spark.logs.listing import Listing
from krimp_spark.storage.locations import File, Location

GAP = "[[gaps]]\nstart = 2024-05-02T00:00:00Z\nend = 2024-05-03T00:00:00Z\nlost = 0.05\nunit = 'visitor'"


class Schedule:
    """What the DAG does, on two servers' daily files. The second server has a twentieth of the visitors."""

    def __init__(self, cli):
        self.cli, self.logs, self.files = cli, cli.folder / "logs", server_logs(2000, 20)
        for name in self.files:
            self.deliver(name)

    def deliver(self, name):
        (self.logs / name).parent.mkdir(parents=True, exist_ok=True)
        (self.logs / name).write_bytes(self.files[name])

    def window(self, day):
        return "--from", f"2024-05-0{day}", "--until", f"2024-05-0{day + 1}"

    def run(self, day, config=None):
        options = "repair", self.logs, *self.window(day), "--check-sources"
        result = self.cli.succeeds(*options, output=f"out/repaired/2024-05-0{day}", config=config)
        (status,) = set(result.column("traffic", "status"))
        return status, result.manifest["metrics"]["missing_sources"]

    def status(self, *words, config=""):
        (file := self.cli.folder / "status.toml").write_text(config)
        words = "status", self.logs, *words, "--config", file
        (answer,) = json.loads(CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout).values()
        return answer

    def outdated(self, config=""):
        return [int(day[-1]) for day in self.status("--results", self.cli.folder / "out", config=config)]


@pytest.fixture
def schedule(cli):
    return Schedule(cli)


def test_a_day_is_suspect_until_its_late_file_comes_and_is_then_run_again(schedule):
    (schedule.logs / "web2/2024-05-02.log").unlink()
    assert [schedule.status(*schedule.window(day)) for day in (1, 2, 3)] == [[], ["web2/log"], []]
    assert [schedule.run(day) for day in (1, 2, 3)] == [("complete", []), ("suspect", ["web2/log"]), ("complete", [])]
    assert schedule.outdated() == []
    schedule.deliver("web2/2024-05-02.log")
    schedule.run(4)  # the next daily run, which puts the late file in the index
    assert (schedule.status(*schedule.window(2)), schedule.outdated()) == ([], [1, 2, 3])
    assert [schedule.run(day) for day in (1, 2, 3)] == [("complete", [])] * 3
    assert schedule.outdated() == []


def test_a_server_that_stops_at_noon_is_missing_and_a_retired_one_is_not(schedule):
    lines = schedule.files["web2/2024-05-02.log"].splitlines(keepends=True)
    (schedule.logs / "web2/2024-05-02.log").write_bytes(b"".join(lines[: len(lines) // 2]))
    assert schedule.run(2) == ("suspect", ["web2/log"])
    assert schedule.outdated(only_one := "repair.sources = ['web1/']") == [2]
    assert (schedule.run(2, only_one)[1], schedule.outdated(only_one)) == ([], [])


def test_a_live_file_is_awaited_until_it_is_written_beyond_the_margin(cli, schedule):
    schedule.logs = cli.folder / "live"
    for name, (day, hour) in {"a/access.log": (3, 14), "b/access.log": (3, 12), "b/access.log.1": (2, 0)}.items():
        schedule.files[name] = b"."
        schedule.deliver(name)
        os.utime(schedule.logs / name, (datetime(2024, 5, day, hour, tzinfo=UTC).timestamp(),) * 2)
    assert schedule.status(*schedule.window(2)) == ["b/access.log"]


def test_declaring_a_gap_reruns_the_days_that_it_touches_unless_their_logs_are_gone(schedule):
    (schedule.logs / "web2/2024-05-02.log").unlink()
    for day in (2, 4):
        schedule.run(day)
    assert schedule.outdated(GAP) == [2]
    assert (schedule.run(2, GAP), schedule.outdated(GAP), schedule.outdated()) == (("repaired", []), [], [2])
    for file in schedule.logs.glob("*/*0[12].log"):
        file.unlink()
    assert schedule.outdated() == []


def test_compressing_a_file_or_adding_later_lines_reruns_nothing(schedule):
    schedule.run(1)
    first, second = (schedule.logs / f"web1/2024-05-0{day}.log" for day in (1, 2))
    first.with_suffix(".log.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    second.write_bytes(second.read_bytes() + schedule.files["web1/2024-05-04.log"][-5000:].partition(b"\n")[2])
    schedule.run(4)
    assert schedule.outdated() == []


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("web01/access.log", "web01/access.log.2.gz", "web02/access.log"),
        ("web-001/part-001.log", "web-001/part-002.log", "web-002/part-001.log"),
        ("frontend-1-20260503.log", "frontend-1-20260504.log.zst", "frontend-2-20260503.log"),
        ("2026/05/03/14/eu/part-00017.gz", "2026/05/04/02/eu/part-00002.gz", "2026/05/03/14/us/part-00017.gz"),
        ("a/dt=2026-05-03/3f9a1c2b.log", "a/dt=2026-05-04/00ab12ff.log", "b/dt=2026-05-03/3f9a1c2b.log"),
        ("lb_20260503T1400Z_10.0.0.1_qwerty.log", "lb_20260504T0005Z_10.0.3.7_2so.log", "shop_20260503T1400Z_a.log"),
    ],
)
def test_a_source_is_what_stays_the_same_in_its_paths(one, same, other):
    files = {f"s3://b/{path}": File(Location.of(f"s3://b/{path}"), 1, 0) for path in (one, same, other)}
    assert [len(own) for own in _sources(Listing(files, "s3://b/"), ()).values()] == [2, 1]
