"""`sessionise` on folders as servers leave them."""

import gzip
import json
import os
import random
import shutil
import subprocess
import time
import tomllib
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import pandas as pd
import pytest
from examples import FIREFOX, GOOGLEBOT, IPHONE, free_port, line

from krimp_spark.demo import site

MAY = datetime(2024, 5, 1, tzinfo=UTC)


def at(minutes, path="/", **fields):
    return line(path, **fields).replace("01/May/2024:10:00:00", f"{MAY + timedelta(minutes=minutes):%d/%b/%Y:%H:%M:%S}")


def written(folder, files):
    folder.mkdir(exist_ok=True)
    for name, lines in files.items():
        content = "".join(lines).encode()
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def outline(result, *names):
    return sorted(result.rows("sessions", *names))


@pytest.mark.end_to_end
def test_formats_mix_and_w3c_fields_change_in_the_middle_of_a_split_file(each_cli, small_splits, tmp_path):
    agent, iis = FIREFOX.replace(" ", "+"), ["#Fields: date time c-ip cs-uri-stem cs(User-Agent)\n"]
    iis += [f"2024-05-01 00:01:00 192.0.2.1 /first {agent}\n"] * 150
    iis += ["#Fields: time date cs-uri-stem cs(User-Agent) c-ip\n"]
    iis += [f"00:09:00 2024-05-01 /second {agent} 192.0.2.1\n"] * 150 + ["junk\n"]
    event = {"time": "2024-05-01T00:20:00Z", "ip": "192.0.2.1", "path": "/json", "user_agent": FIREFOX}
    errors = ["2024/05/01 00:00:00 [error] 7#7: open() failed\n"] * 2
    logs = {"u_ex.log": iis, "a.json.gz": [json.dumps(event)], "access.log": [at(30, "/last")], "error.log": errors}
    result = each_cli.succeeds("sessionise", written(tmp_path / "logs", logs))
    assert outline(result, "page_views", "pages") == [(302, ["/first", "/json", "/last", "/second"])]
    assert result.column("rejects", "line") == [303]
    assert "Passed over (error log): error.log." in result.printed


def test_a_mismatch_shows_the_line_and_the_field_but_nothing_private(cli, tmp_path):
    logs = written(tmp_path / "logs", {"a.log": ["\n", *[line("/a?secret").replace(" 200 ", " OK ")] * 2]})
    message = cli.fails("sessionise", logs, "--format", '%h %l %u %t "%r" %>s %b')
    assert 'Line 2: no readable status.\n  <address> - - [01/May/2024:10:00:00 +0000] "GET /a... HTTP' in message
    assert "No page view has the visitor key user" in cli.fails(
        "sessionise", written(logs, {"a.log": [line()]}), config='logs.visitor = "user"'
    )


def test_a_copy_counts_once_but_a_repeated_line_twice(each_cli, small_splits, tmp_path):
    lines = [at(0, "/a"), at(0, "/a"), at(1, "/b"), at(2, "/c")]
    files = {
        "access.log.1": lines,
        "access.log.1.gz": lines,
        "snapshot": [*lines[:3], lines[3][:25]],
        "other-server.log": [lines[0], at(3, "/d")],
    }
    result = each_cli.succeeds("sessionise", written(tmp_path / "logs", files))
    counts = result.manifest["counts"]
    assert outline(result, "page_views") == [(6,)]
    assert (counts["lines"], counts["rejected"], counts["filtered_by_reason"]) == (14, 0, {"copy of another file": 8})


def test_time_is_right_across_files_and_a_change_of_the_clocks(cli, tmp_path):
    autumn = [line("/a", time).replace("01/May", "27/Oct") for time in ("02:50:00 +0200", "02:05:00 +0100")]
    files = {"1.log": [at(640, "/c"), at(600, "/a"), autumn[0]], "2.log": [at(620, "/b"), at(600, "/0a"), autumn[1]]}
    sessions = outline(cli.succeeds("sessionise", written(tmp_path / "logs", files)), "start", "end", "entry_page")
    found = [(start, (end - start).seconds, page) for start, end, page in sessions]
    starts = MAY + timedelta(hours=10), datetime(2024, 10, 27, 0, 50, tzinfo=UTC)
    assert found == [(starts[0], 2400, "/0a"), (starts[1], 900, "/a")]


def test_monitors_are_cut_and_crawlers_left_out_each_with_its_count(cli, tmp_path):
    monitor = [at(minutes, address="192.0.2.2") for minutes in range(0, 7 * 1440, 5)]
    crawler = [at(number / 500, f"/page-{number}") for number in range(5000)]
    result = cli.succeeds("sessionise", written(tmp_path / "logs", {"a.log": monitor + crawler}))
    counts = result.manifest["counts"]
    assert outline(result, "page_views") == [(144,)] * 14
    assert (counts["cut"], counts["robots_by_rate"], counts["filtered"], counts["kept"]) == (14, 1, 5000, 2016)
    assert "One address is behind 71% of the page views" in result.printed


def test_daily_runs_equal_one_run_and_leave_far_files_unread(cli, tmp_path):
    chance, days = random.Random(0), {day: [] for day in range(-3, 7)}
    hits = [(chance.uniform(-3, 7) * 1440, f"192.0.2.{chance.randrange(12)}") for _ in range(5000)]
    hits += [(minutes, "198.51.100.1") for minutes in range(700, 2300, 25)] + [(1430, "::2"), (1450, "::2")]
    for minutes, address in sorted(hits):
        days[minutes // 1440].append(at(minutes, f"/{chance.choice('abc')}", address=address))
    logs = written(tmp_path / "logs", {f"{day}.log{'.gz' * (day % 2)}": lines for day, lines in days.items()})
    os.utime(logs / "-3.log.gz", (0, (MAY - timedelta(days=2)).timestamp()))

    whole = cli.succeeds("sessionise", logs, output="whole")
    daily = [
        cli.succeeds("sessionise", logs, "--from", f"2024-05-0{day}", "--until", f"2024-05-0{day + 1}", output=str(day))
        for day in (1, 2, 3)
    ]
    wanted = [row for row in whole.rows("sessions") if MAY <= row[1] < MAY + timedelta(days=3)]
    assert sorted(row for each in daily for row in each.rows("sessions")) == wanted
    for each in daily:
        counts = each.manifest["counts"]
        assert (counts["files"], counts["files_outside_window"]) == (3, 7)
        assert counts["lines"] - counts["filtered"] == sum(each.column("sessions", "page_views"))

    written(logs, {"error.log": ["[error] it failed\n"] * 2})
    empty = cli.succeeds("sessionise", logs, "--from", "2025-01-01").read("sessions")
    assert (len(empty), empty.schema) == (0, whole.read("sessions").schema)


def test_a_link_to_a_gzip_is_read_for_a_window(each_cli, tmp_path):
    old = written(tmp_path / "archive", {"old.gz": [at(minute) for minute in range(-9000, 300, 3)]})
    logs = written(tmp_path / "logs", {"new.log": [at(9000)]})
    (logs / "old.log.gz").symlink_to(old / "old.gz")
    assert each_cli.succeeds("sessionise", logs, "--from", "2024-05-01").manifest["counts"]["kept"] == 101


def test_files_joined_newest_first_are_not_taken_for_later_ones(cli, tmp_path):
    joined = [at(day * 1440 + minute) for day in (20, 0, 10) for minute in range(300)]
    logs = written(tmp_path / "logs", {"all.log": joined, "b.log": [at(0, address="::2")]})
    assert outline(cli.succeeds("sessionise", logs, "--until", "2024-05-02"), "page_views") == [(1,), (300,)]


@pytest.mark.end_to_end
def test_events_in_parquet_or_a_catalog_give_the_sessions_of_their_log(cli, spark, tmp_path):
    rows = [
        (0, "/a?x", "https://from.example/", 200),
        (5, "/b", None, 200),
        (6, "/c", None, 404),
        (9000, "/d", None, 200),
    ]
    log = [at(minutes, path, referrer=referrer or "-", status=status) for minutes, path, referrer, status in rows]
    events = spark.createDataFrame(
        [(MAY + timedelta(minutes=minutes), ("192.0.2.1",), FIREFOX, *rest) for minutes, *rest in rows],
        "seen timestamp, client struct<ip string>, User_Agent string, path string, referrer string, status int",
    )
    events.write.parquet(str(tmp_path / "events"))
    events.write.saveAsTable("log_events")
    window, fields = ("--until", "2024-05-02"), '[logs.fields]\ntime = "seen"\naddress = "client.ip"'
    expected = cli.succeeds("sessionise", written(tmp_path / "logs", {"a.log": log}), *window, output="text")
    for source in (tmp_path / "events", "log_events"):
        result = cli.succeeds("sessionise", source, *window, config=fields)
        assert result.rows("sessions") == expected.rows("sessions")
    assert 'time = "my_column"' in cli.fails("sessionise", "log_events")


def test_robots_are_imputed_where_agents_are_missing(cli, tmp_path):
    chance, lines, n_people = random.Random(0), [], 0
    for number in range(1200):
        has_agent, address = number < 700, f"192.0.{number // 200}.{number % 200}"
        is_robot = chance.random() < (0.3 if has_agent else 0.6)
        n_people += not is_robot and not has_agent
        paths = [f"/{page}" for page in chance.sample("abcdef", 2)]
        paths += ["/robots.txt"] * (is_robot and chance.random() < 0.5) + ["/a.css"] * (not is_robot)
        agent = (GOOGLEBOT if is_robot else FIREFOX) if has_agent else None
        lines += [at(number, path, address=address, agent=agent) for path in paths]
    lines += [at(699, "/a", address="::2", agent=None), at(700, "/b", address="::2", agent=IPHONE)]
    result = cli.succeeds("sessionise", written(tmp_path / "logs", {"a.log": lines}))
    counts = result.manifest["counts"]
    assert counts["without_agent"] == pytest.approx(n_people, rel=0.05)
    assert counts["without_agent"] + len(result.read("robots")) == 500
    assert counts["kept"] == sum(result.column("sessions", "page_views"))
    assert [views for views, system in result.rows("sessions", "page_views", "os") if system == "iOS"] == [2]


def test_an_outage_is_printed_as_settings_and_not_filled(cli, tmp_path):
    logs = written(tmp_path / "logs", {"a.log": site.logged(site.visits(4000))})
    result = cli.succeeds("sessionise", logs)
    pasted = result.printed[result.printed.index("[[gaps]]") : result.printed.index("Wrote")]
    (gap,), near = tomllib.loads(pasted)["gaps"], timedelta(minutes=15)
    assert (gap["paths"], gap["start"], gap["end"]) == (
        ["/shop/*"],
        pytest.approx(site.GAP_START, abs=near),
        pytest.approx(site.GAP_END, abs=near),
    )
    assert result.manifest["counts"]["in_gaps"] == 0
    again = cli.succeeds("sessionise", logs, config=pasted).manifest
    assert (again["counts"]["in_gaps"] > 0, again["metrics"]["outages"]) == (True, [])


def test_fifty_thousand_pages_leave_a_bounded_vocabulary(cli, tmp_path):
    lines = [at(number / 10, f"/p{number}", address=f"192.0.{number % 9}.{number % 251}") for number in range(50_000)]
    cli.succeeds("sessionise", written(tmp_path / "logs", {"a.log": lines}), output="sessions")
    cli.succeeds("impute", tmp_path / "sessions")
    assert 5000 <= len(pd.read_parquet(tmp_path / "out/model")) < 5100


def test_megabytes_on_one_line_stop_nothing(each_cli, tmp_path):
    logs = written(tmp_path / "logs", {"a.log.gz": [at(0), '"' * 2**26, "\n", "\0" * 2**23, at(1), at(2)]})
    result = each_cli.succeeds("sessionise", logs)
    assert outline(result, "page_views") == [(3,)]
    assert result.rows("rejects", "line", "reason") == [(2, "longer than 65,536 bytes")]


LOG_FORMAT = """log_format own '$msec|$host|$remote_addr|$http_x_forwarded_for|$cookie_sid|$upstream_response_time|'
    '"$request"|$status|"$http_user_agent"|$http_referer';"""


@contextmanager
def nginx(folder):
    port = free_port()
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    server = f"server {{ listen 127.0.0.1:{port}; access_log {folder}/access.log own; return 200; }}"
    settings = f"daemon off; pid {folder}/pid; events {{}} http {{ {temporary} {LOG_FORMAT} {server} }}"
    (folder / "nginx.conf").write_text(settings)
    with subprocess.Popen(["nginx", "-c", folder / "nginx.conf", "-e", "stderr"]) as process:
        try:
            while process.poll() is None and not (folder / "pid").exists():
                time.sleep(0.05)
            yield HTTPConnection("127.0.0.1", port)
        finally:
            process.terminate()


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_a_real_nginx_logs_the_sessions_that_it_was_sent(cli, tmp_path):
    sent = [
        ("shop.example", "/b", "198.51.100.1", None, FIREFOX),
        ("shop.example", "/b", "198.51.100.1", "secret-1", FIREFOX),
        ("shop.example", "/item/7?secret", "198.51.100.2", "secret-1", FIREFOX),
        ("blog.example", "/b", "198.51.100.2", "secret-1", FIREFOX),
        ("shop.example", "/app.js", "198.51.100.2", "secret-1", FIREFOX),
        ("shop.example", "/a", "198.51.100.2, 10.0.0.2", None, IPHONE + ' "quoted"'),
        ("shop.example", "/a", "198.51.100.3", None, IPHONE + ' "quoted"'),
        ("shop.example", "/a", "198.51.100.4", None, GOOGLEBOT),
    ]
    with nginx(tmp_path) as connection:
        for host, path, client, cookie, agent in sent:
            headers = {"Host": host, "X-Forwarded-For": client, "User-Agent": agent}
            headers["Referer"] = f"http://{'shop' if path == '/app.js' else 'from'}.example/"
            connection.request("GET", path, headers=headers | ({"Cookie": f"sid={cookie}"} if cookie else {}))
            connection.getresponse().read()
            time.sleep(0.005)
    result = cli.succeeds(
        "sessionise", tmp_path / "access.log", "--format", LOG_FORMAT, config='logs.visitor="cookie:sid"'
    )
    assert outline(result, "os", "referrer", "entry_page", "exit_page", "pages") == [
        (
            "Windows",
            "from.example",
            "shop.example/b",
            "blog.example/b",
            ["blog.example/b", "shop.example/b", "shop.example/item/{id}"],
        ),
        *[("iOS", "from.example", "shop.example/a", "shop.example/a", ["shop.example/a"])] * 2,
    ]
    published = f"{result.rows('sessions')} {result.manifest} {result.printed}"
    assert "secret" not in published
    assert "198.51" not in published
