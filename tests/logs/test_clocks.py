"""The hour that a local clock repeats."""

import numpy as np
import pandas as pd
import pytest
from examples import written

TWO_PASSES = pd.Timestamp("2024-10-27 00:00", tz="UTC")  # in Oslo, 02:00 comes now and again an hour later


def logged(minutes):
    times = TWO_PASSES + pd.to_timedelta(np.asarray(minutes) * 60, unit="s").floor("s")
    local = times.tz_convert("Europe/Oslo")
    return list(times), [f"{time:%Y-%m-%dT%H:%M:%S} 192.0.2.{at % 50} /p{at}x\n" for at, time in enumerate(local)]


def sessionised(cli, lines):
    logs = written(cli.folder / "logs", {"a.log": lines})
    return cli.succeeds("sessionise", logs, "--format", "$time_iso8601 $remote_addr $uri", "--time-zone", "Europe/Oslo")


@pytest.mark.parametrize(("start", "end"), [(-60, 180), (50, 180), (-60, 80)])
def test_the_order_of_a_split_file_tells_the_passes_apart_despite_slow_requests(cli, small_splits, start, end):
    random = np.random.default_rng(0)
    finished = np.sort(random.uniform(start, end, 1500))
    times, lines = logged(finished - np.where(random.random(1500) < 0.02, random.uniform(0, 12, 1500), 0))
    result = sessionised(cli, lines)
    assert dict(result.rows("views", "path", "time")) == {f"/p{at}x": time for at, time in enumerate(times)}
    assert "repeated an hour" not in result.printed


def test_a_burst_or_a_long_download_does_not_move_the_second_pass(cli):
    times, lines = logged([5, 35, 50, *[65] * 10, 95, 110, 130])
    result = sessionised(cli, [*lines, "2024-10-27T02:01:00 192.0.2.1 /film.mp4\n"])
    assert sorted(result.column("views", "time")) == times


@pytest.mark.parametrize("reordered", [sorted, reversed])
def test_lines_whose_order_shows_no_second_pass_count_in_the_first_and_the_run_says_so(cli, reordered):
    times, lines = logged(range(120))
    result = sessionised(cli, list(reordered(lines)))
    assert sorted(result.column("views", "time")) == sorted(times[:60] * 2)
    assert "The clock repeated an hour" in result.printed
