"""`sessionise` on folders as servers leave them."""

import json
import lzma
import random
import re
import shutil
import subprocess
import time
import tomllib
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import pandas as pd
import pyarrow as pa
import pytest
from examples import FIREFOX, GOOGLEBOT, IPHONE, MAY, at, free_port, line, written

from krimp_spark.demo import site
from krimp_spark.storage.locations import Location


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


def test_a_gzip_of_several_days_newest_first_is_read_for_each(cli, tmp_path):
    joined = [at(day * 1440 + minute) for day in (20, 0, 10) for minute in range(300)]
    logs = written(tmp_path / "logs", {"all.log.gz": joined, "b.log": [at(0, address="::2")]})
    for _ in ("without the index", "with it"):
        assert outline(cli.succeeds("sessionise", logs, "--until", "2024-05-02"), "page_views") == [(1,), (300,)]


def test_a_file_is_parsed_again_only_if_it_changed_or_is_needed(cli, tmp_path, monkeypatch, own_index):
    logs = written(tmp_path / "logs", {"old.log": [at(-20_000)], "new.log": [at(10)]})
    first, opened, original = cli.succeeds("sessionise", logs, "--from", "2024-05-01"), [], Location.open
    first_counts = first.manifest["counts"]
    monkeypatch.setattr(Location, "open", lambda place: opened.append(place.name) or original(place))
    (logs / "old.log").rename(logs / "old.log.1")
    assert cli.succeeds("sessionise", logs, "--from", "2024-05-01").manifest["counts"] == first_counts
    assert opened == ["new.log"]
    with (logs / "old.log.1").open("a") as log:
        log.write(at(20))
    assert cli.succeeds("sessionise", logs, "--from", "2024-05-01").manifest["counts"]["kept"] == 2
    next(own_index.iterdir()).write_text("[[")
    assert cli.succeeds("sessionise", logs, "--from", "2024-05-01").manifest["counts"]["kept"] == 2


@pytest.mark.parametrize("one_file", [False, True])
def test_daily_runs_equal_one_run_with_several_hosts_and_agents_on_some_days(cli, tmp_path, one_file):
    chance, days = random.Random(0), {day: [] for day in range(4)}
    for number in range(1600):
        day, is_robot, address = number // 400, chance.random() < 0.3, f"192.0.{number // 200}.{number % 200}"
        host = "blog.example" if chance.random() < (0.02, 0.02, 0.3, 0.01)[day] else "shop.example"
        agent = None if day == 1 else GOOGLEBOT if is_robot else FIREFOX
        paths = [f"/{page}" for page in chance.sample("abcdef", 2)] + ["/robots.txt" if is_robot else "/a.css"] * (
            day < 3
        )
        referrers = [chance.choice(["-", "https://www.portal.example/x"]), "-", f"https://portal.example{paths[1]}"]
        for later, (path, referrer) in enumerate(zip(paths, referrers, strict=False)):
            days[day].append(
                f"{host} {at(3.6 * number + later / 4, path, address=address, agent=agent, referrer=referrer)}"
            )
    files = (
        {"all.log": [text for own in days.values() for text in own]}
        if one_file
        else {f"{d}.log": days[d] for d in days}
    )
    logs = written(tmp_path / "logs", files)
    daily = [
        cli.succeeds("sessionise", logs, "--from", f"2024-05-0{day}", "--until", f"2024-05-0{day + 1}", output=str(day))
        for day in (4, 2, 1, 3)
    ]
    whole = cli.succeeds("sessionise", logs)
    assert whole.manifest["counts"]["robots_imputed"] > 50
    for table in ("sessions", "views"):
        assert sorted((row for each in daily for row in each.rows(table)), key=lambda row: row[:2]) == whole.rows(table)


@pytest.mark.parametrize("name", ["a.log.zst", "a.log.xz"])
def test_zstd_and_xz_are_read_and_refused_when_cut_short(cli, tmp_path, name):
    text = "".join(at(minute, f"/page-{minute}") for minute in range(500)).encode()
    (tmp_path / name).write_bytes(packed := lzma.compress(text) if "xz" in name else pa.compress(text, "zstd", True))
    assert cli.succeeds("sessionise", tmp_path / name).manifest["counts"]["kept"] == 500
    (tmp_path / name).write_bytes(packed[:-20])
    assert "cut short" in cli.fails("sessionise", tmp_path / name)


EVENTS = [("2024-05-01T10:00:00Z", "192.0.2.1", "GET", "/a"), ("2024-05-01T10:00:09Z", "192.0.2.1", "HEAD", "/b")]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.csv", ["Timestamp", "Client IP", "http_method", "URL"]),
        ("a.tsv.gz", ["time", "host", "Method", "request-uri"]),
        ("a.parquet", ["eventTime", "remoteAddr", "HTTP Method", "path"]),
    ],
)
def test_columns_are_known_in_any_spelling_and_named(each_cli, tmp_path, name, header):
    table = pd.DataFrame(EVENTS, columns=header)
    table.to_parquet(tmp_path / name) if "parquet" in name else table.to_csv(
        tmp_path / name, index=False, sep="\t" if "tsv" in name else ","
    )
    result = each_cli.succeeds("sessionise", tmp_path / name)
    assert result.column("views", "page") == ["/a"]
    assert "time from {}, address from {}, method from {}, path from {}".format(*header) in result.printed


def test_the_advice_for_a_table_under_another_name_works(cli, tmp_path):
    pd.DataFrame(EVENTS, columns=["time", "ip", "method", "path"]).to_csv(log := tmp_path / "export.txt", index=False)
    message = cli.fails("sessionise", log)
    assert "time,ip,method,path" in message
    assert "pass --format csv" in message
    assert cli.succeeds("sessionise", log, "--format", "csv").column("views", "page") == ["/a"]


@pytest.mark.parametrize("peers", [["203.0.113.1", "203.0.113.2"], ["172.68.0.1", "162.158.9.9"]], ids=["any", "known"])
def test_clients_behind_a_cdn_are_told_apart_or_the_run_says_that_they_are_not(cli, tmp_path, peers):
    lines = [at(number / 3, address=peers[number % 2]) for number in range(600)]
    forwarded = [f'{text.rstrip()} "198.51.100.{number % 100}"\n' for number, text in enumerate(lines)]
    told_apart = cli.succeeds("sessionise", written(tmp_path / "logs", {"a.log": forwarded}))
    assert (told_apart.manifest["counts"]["sessions"], "told apart" in told_apart.printed) == (600, False)
    assert "cannot be told apart" in cli.succeeds("sessionise", written(tmp_path / "logs", {"a.log": lines})).printed


def test_no_private_field_reaches_any_output(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("KRIMP_SPARK_VISITOR_KEY", "marker-key")
    token, uuid = "Mk9xZ2Qw7LpR4vTn8BcY1a", "3f2b8c1e-9d4a-4b7e-8a21-6c5d0e9f1a77"
    paths = ["/a?marker", "/a;sid=marker", "/u/marker@mail.example", "/ip/192.0.2.77", f"/t/{token}", f"/d-{uuid}"]
    paths += [
        "/reset/marker123x/",
        "/a%3Fmarker",
        "/a#marker",
        "/b?page=marker%40mail.example&utm_source=marker@x.example",
    ]
    events = [
        {"time": f"2024-05-01T10:{minute:02}:00Z", "ip": "192.0.2.77", "path": path, "status": status, "user": "marker"}
        | {"cookie": "sid=marker", "referer": "https://marker:marker@from.example/marker?marker", "server": "marker"}
        | {
            "user_agent": f"{FIREFOX} marker",
            "x_forwarded_for": "192.0.2.77",
            "request_id": f"marker-{minute}-{status}",
        }
        for minute, path in enumerate(paths)
        for status in (200, 404)
    ]
    lines = [json.dumps(event) + "\n" for event in events] + ["marker 192.0.2.77\n", at(0, "/marker", agent=GOOGLEBOT)]
    config = '[logs]\nkeep_query = ["page"]\ncampaigns = true'
    result = cli.succeeds("sessionise", written(tmp_path / "logs", {"a.log": lines}), config=config)
    files = list(result.folder.rglob("*.*"))
    published = [str(pd.read_parquet(f).to_dict()) if f.suffix == ".parquet" else f.read_text("utf-8") for f in files]
    assert len(result.read("views")) == len(paths)
    assert not re.search(f"marker|192.0.2.77|{token}|{uuid}", " ".join([*published, result.printed]))


def test_views_channels_campaigns_and_visitor_ids(cli, tmp_path, monkeypatch):
    arrivals = {
        "direct": ("/", "-"),
        "search": ("/", "https://www.google.co.uk/"),
        "social": ("/", "https://t.co/x"),
        "email": ("/?utm_medium=email&utm_source=News%20Letter", "-"),
        "paid": ("/?gclid=1", "https://www.google.com/"),
        "referral": ("/", "https://blog.other.example/"),
        "internal": ("/", "https://shop.example/a"),
    }
    lines = [at(60 * hour, path, referrer=referrer) for hour, (path, referrer) in enumerate(arrivals.values())]
    lines += [at(0.5, "/node/17"), at(2, "/node/18"), at(9000, address="192.0.2.2")]
    logs, config = written(tmp_path / "logs", {"a.log": lines}), '[logs]\nsite_hosts = ["shop.example"]\n'
    plain = cli.succeeds("sessionise", logs, config=config, output="plain")
    assert [channel for _, channel in outline(plain, "start", "channel")] == [*arrivals, "direct"]
    assert plain.read("sessions").column_names[-1] == "channel"
    first = outline(plain, "start", "session_id")[0][1]
    assert [row[1:] for row in plain.rows("views") if row[0] == first] == [
        (1, MAY, "/", "/", 30),
        (2, MAY + timedelta(seconds=30), "/node/{id}", "/node/17", 90),
        (3, MAY + timedelta(minutes=2), "/node/{id}", "/node/18", None),
    ]
    ids = []
    for key in ("one secret", "one secret", "another"):
        monkeypatch.setenv("KRIMP_SPARK_VISITOR_KEY", key)
        result = cli.succeeds("sessionise", logs, config=config + "campaigns = true")
        ids.append(set(result.column("sessions", "visitor_id")))
    assert (len(ids[0]), ids[0] == ids[1], ids[0] & ids[2]) == (2, True, set())
    assert set(result.rows("sessions", "utm_source", "utm_medium", "utm_campaign")) == {
        ("none",) * 3,
        ("news letter", "email", "none"),
    }


def test_events_may_have_methods_in_lower_case_and_statuses_with_a_point(cli, tmp_path):
    rows = [f"2024-05-01T10:00:00Z,192.0.2.1,{rest}\n" for rest in ("get,/a,200.0", "get,/b,404.0", "head,/c,200.0")]
    (events := tmp_path / "events.csv").write_text("time,ip,method,path,status\n" + "".join(rows))
    assert cli.succeeds("sessionise", events).column("views", "path") == ["/a"]
