import bz2
import gzip
import lzma
from datetime import UTC, datetime

import pytest
from examples import GOOGLEBOT, IPHONE, line

from krimp_spark.demo import site

LOG = [
    line("/b", "10:20:00 +0000", referrer="https://shop.example/a"),
    line("/a?user=secret", "10:00:00 +0000", referrer="https://search.example/?q=secret"),
    line("/site.css", "10:00:01 +0000", referrer="https://www.shop.example/a"),
    "192.0.2.77 secret junk\n",
    line("/c", "11:50:00 +0100", referrer="https://shop.example/b"),
    line("/a", "11:20:01 +0000", referrer="https://shop.example/c"),
    line("/a", "10:00:00 +0000", agent=IPHONE),
    line("/a", "09:00:00 +0000", agent=GOOGLEBOT),
    line("/old", "10:00:00 +0000", address="192.0.2.2", agent="-"),
    line("/old", "10:00:00 +0000", address="192.0.2.3", agent="-"),
]


def test_a_log_becomes_sessions_and_every_line_is_counted(each_cli, tmp_path):
    (logs := tmp_path / "my logs [1]").mkdir()
    (logs / "access.log").write_text("\ufeff" + "".join(LOG[:4]), newline="\r\n")
    (logs / "access.log.1.gz").write_bytes(gzip.compress("".join(LOG[4:]).encode()))
    (logs / "empty.log").touch()
    (logs / "a-link.log").symlink_to(logs / "access.log")
    result = each_cli.succeeds("sessionise", logs, logs / "access.log")

    def at(*time):
        return datetime(2024, 5, 1, *time, tzinfo=UTC)

    firefox, old = (
        ("desktop", "Firefox", "Windows"),
        (at(10), at(10), 1, ["/old"], {"/old": None}, *["none"] * 4, False),
    )
    expected = [
        (
            at(10),
            at(10, 50),
            3,
            ["/a", "/b", "/c"],
            {"/a": 1200.0, "/b": 1800.0, "/c": None},
            *firefox,
            "search.example",
            False,
        ),
        (at(11, 20, 1), at(11, 20, 1), 1, ["/a"], {"/a": None}, *firefox, "internal", True),
        (at(10), at(10), 1, ["/a"], {"/a": None}, "mobile", "Mobile Safari", "iOS", "none", False),
        old,
        old,
    ]
    sessions = result.read("sessions").sort_by([("start", "ascending"), ("device", "ascending")])
    compared = sessions.drop_columns(["session_id", "entry_page", "exit_page", "pages_unknown", "channel"])
    found = [tuple(row.values()) for row in compared.to_pylist(maps_as_pydicts="strict")]
    assert found == sorted(expected, key=lambda row: (row[0], row[5]))
    assert len(sessions["session_id"].unique()) == 5
    counts = result.manifest["counts"]
    assert [counts[name] for name in ("lines", "kept", "filtered", "rejected", "sessions")] == [10, 7, 2, 1, 5]
    assert result.rows("rejects") == [(f"file:{logs}/access.log", 4, "no readable user")]

    published = f"{result.rows('sessions')} {result.rows('rejects')} {result.manifest} {result.printed}"
    assert "192.0.2" not in published
    assert "secret" not in published


def test_splits_and_files_change_neither_sessions_nor_line_numbers(cli, each_cli, small_splits, tmp_path):
    lines = list(site.logged(site.visits(600)))
    lines[1999] = "junk\n"
    (tmp_path / "whole.log").write_text("".join(lines))
    for part in range(3):
        (tmp_path / f"part-{part}.log").write_text("".join(reversed(lines[part::3])))
    whole = each_cli.succeeds("sessionise", tmp_path / "whole.log", output="whole")
    parts = cli.succeeds("sessionise", tmp_path / "part-*.log", output="parts")
    assert whole.column("rejects", "line") == [2000]
    assert whole.rows("sessions") == parts.rows("sessions")
    assert len(parts.rows("rejects")) == 1


GZIPPED = gzip.compress("".join(site.logged(site.visits(300))).encode())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.log", b"", "no log lines"),
        ("a.log", b"\n\n", "no log lines"),
        ("a.csv", b"name,age\nx,1\n", "The columns are: name, age."),
        ("a.log", b"level=info msg=secret\nlevel=info\n", "level=... msg=..."),
        ("a.log.gz", GZIPPED[: len(GZIPPED) // 2], "a.log.gz is cut short"),
        ("a.log.gz", GZIPPED[:-4], "a.log.gz is cut short"),
        ("a.log", GZIPPED, "does not end in .gz"),
        ("a.log", lzma.compress(line().encode()), "does not end in .xz"),
        ("a.tar.gz", GZIPPED, "Unpack it"),
        ("a.log", bz2.compress(line().encode()), "does not end in .bz2"),
        ("a.log", b"#Fields: date time c-ip\n2024-05-01 10:00:00 192.0.2.1", "no field for a request"),
        ("a.log", b'{"time": "2024-05-01 10:00:00", "ip": "192.0.2.1", "path": "/"}', "--time-zone"),
        ("a.log", b'{"when": 1}', "[logs.fields]"),
        ("a.log", line().encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_whole_log_is_refused_by_name(cli, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in cli.fails("sessionise", tmp_path / name)


def test_a_file_whose_only_line_is_half_written_stops_nothing(cli, tmp_path):
    (tmp_path / "a.log.1").write_text(line())
    (tmp_path / "a.log").write_text(line()[:30])
    assert cli.succeeds("sessionise", tmp_path / "a.log*").manifest["counts"]["rejected"] == 1
    assert "Line 1: no readable time" in cli.fails("sessionise", tmp_path / "a.log")


def test_a_missing_path_and_an_empty_folder_are_refused(cli, tmp_path):
    assert "Nothing was found at" in cli.fails("sessionise", tmp_path / "*.log")
    (tmp_path / "logs").mkdir()
    assert "no log lines" in cli.fails("sessionise", tmp_path / "logs")


def test_a_log_without_page_views_gives_no_sessions_and_nothing_to_fill(cli, tmp_path):
    (log := tmp_path / "a-10:00.log").write_text(line("/site.css"))
    result = cli.succeeds("sessionise", log)
    assert result.rows("sessions") == result.rows("rejects") == []
    assert "No line is a page view (1 asset)" in cli.fails("run", log)


def test_run_fills_a_format_change_and_a_gap(each_cli, tmp_path):
    visits = site.visits(4000)
    (log := tmp_path / "a.log").write_text("".join(site.logged(visits)))
    gap = f'[[gaps]]\nstart = {site.GAP_START}\nend = {site.GAP_END}\npaths = ["/shop/*", "/gone/*"]'
    result = each_cli.succeeds("run", log, config=gap)
    before, after = (
        result.read(name).to_pandas().set_index("session_id") for name in ("repair/sessions", "impute/data")
    )
    assert list(after.columns) == [*before.columns, "imputed"]
    assert after.drop(columns="imputed").mask(before.isna(), None).equals(before)
    assert after[["device", "browser", "os", "referrer", "channel"]].notna().all(axis=None)
    assert result.manifest["counts"]["filled"] == before.isna().sum().sum() > 0
    true = sum(page.startswith("/shop/") for visit in visits for _, page in visit.views)
    assert after.pages.explode().str.startswith("/shop/").sum() == pytest.approx(true, rel=0.02)
    assert "The sessions to use are in impute/data" in result.printed


def test_impute_adds_lost_pages_to_the_sessions_of_sessionise(cli, tmp_path):
    visits = site.visits(4000)
    (log := tmp_path / "a.log").write_text("".join(site.logged(visits)))
    gap = f'[[gaps]]\nstart = {site.GAP_START}\nend = {site.GAP_END}\npaths = ["/shop/*", "/gone/*"]'
    logged = cli.succeeds("sessionise", log, config=gap, output="logged")
    result = cli.succeeds("impute", logged.folder)
    before, after = logged.read("sessions").to_pandas(), result.read("data").to_pandas()
    gained = after.pages.map(set) - before.pages.map(set)
    hidden = sum(p.startswith("/shop/") and site.GAP_START <= t < site.GAP_END for v in visits for t, p in v.views)
    assert gained.map(len).sum() == pytest.approx(hidden, rel=0.12)
    assert after.imputed.map(lambda names: "pages" in names).equals(gained.map(len) > 0)
    assert result.manifest["counts"]["filled"] == gained.map(len).sum() + before.isna().sum().sum()
    assert "no known member matches: /gone/*" in result.printed


def test_run_leaves_agents_null_when_no_line_has_one_and_says_why(cli, tmp_path):
    (log := tmp_path / "a.log").write_text(line("/a", agent=None) + line("/b", agent=None))
    result = cli.succeeds("run", log)
    assert result.rows("impute/data", "device", "imputed") == [(None, [])]
    assert "no observed value to learn from: device, browser, os, referrer" in result.printed
