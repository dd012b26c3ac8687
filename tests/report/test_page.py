import re
from html.parser import HTMLParser

import numpy as np
import pyarrow.parquet as pq
from examples import pets

from krimp_spark.demo import site
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.timeline import _Axis, _short_ends

HOSTILE = "/shop/<script>alert(1)</script>'><img/src=x>"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed((folder / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_runs_report_tells_it_all_and_keeps_paths_as_text(cli, tmp_path):
    (log := tmp_path / "a.log").write_text("".join(site.logged(site.visits(1500))).replace("/shop/cart", HOSTILE))
    result = cli.succeeds(
        "run", log, config=f'[[gaps]]\nstart = {site.GAP_START}\nend = {site.GAP_END}\npaths = ["/shop/*"]'
    )
    page, counts = Page(result.folder), result.manifest["counts"]
    assert (page.tags & {"script", "img"}, set(page.links) - {"#next_steps"}) == (set(), {"data:,"})
    sessions = result.manifest["metrics"]["repair"]["totals"]["sessions"]
    in_order = (
        f"There were about {sessions['estimate']:,} sessions, where the log shows {counts['sessions']:,}",
        "all lines for /shop/* from 3 May 2024 00:00",
        f"between {sessions['lower']:,} and {sessions['upper']:,}",
        "Is my log whole?",
        "What are the figures?",
        HOSTILE,
        "Can I trust them?",
        "What should I do next?",
        "Where did my lines go?",
        f"{counts['filtered_by_reason']['asset']:,}",
        "Which pages go together?",
        "Diagnostics",
        "chain 4",
        "support error",
    )
    assert re.search(".*".join(map(re.escape, in_order)), page.text, re.DOTALL)
    assert all(Page(result.folder / stage).text for stage in ("sessionise", "impute", "mcmc", "evaluate"))
    views = result.read("repair/traffic").to_pandas().query("metric == 'page_views' and key == '/sale'").estimate.sum()
    assert re.search(rf"Top pages.*/sale\s+[\d,]+\s+{views:,}\s", page.text, re.DOTALL)


def test_the_terminal_keeps_to_twelve_lines_and_never_cuts_a_gap():
    gap = "Declare it:\n[[gaps]]\nstart = 1\nend = 2"
    lines = Outcome(["One.", "Two."], cautions=[gap, gap, gap, "Short.", "Late."]).terminal_lines("out/report.html", 1)
    assert lines[2:] == [
        "Note: Short.",
        *f"Note: {gap}".splitlines() * 2,
        "Wrote the result in 1.0 s. Its report is out/report.html, which has 2 more notes",
    ]


def test_a_tables_report_tells_of_holes_fills_left_columns_and_scores(cli, tmp_path):
    table = pets(600, missing=0.1)[1].append_column("name", [[f"pet {row}" for row in range(600)]])
    pq.write_table(table, tmp_path / "pets.parquet")
    result = cli.succeeds("impute", tmp_path / "pets.parquet", config="evaluate.report_rows = 100")
    in_order = "Where were the holes?", "sound", "What was filled in?", "Which relations", "left as they are?", "name"
    assert re.search(".*".join([*map(re.escape, in_order), "hidden in 100 rows.*mode"]), Page(result.folder).text, re.S)


def test_a_tables_report_shows_km_by_iteration(cli, tmp_path):
    pq.write_table(pets(600, missing=0.1)[1], table := tmp_path / "pets.parquet")
    result = cli.succeeds("impute", table, "--method", "km")
    assert f"{min(result.manifest['metrics']['km_bits']):,.0f}" in Page(result.folder).text.partition("KM's size")[2]


def test_hours_are_labelled_as_a_clock_with_a_half_hour_offset_shows_them():
    starts = _Axis.of(np.arange(3), "Asia/Kolkata").starts()
    assert [f"{time:%H:%M}" for time in starts] == ["05:30", "06:30", "07:30"]


def test_an_hour_that_the_clock_repeats_makes_no_spike():
    first = int(np.datetime64("2024-10-26T23", "h").astype(int))
    axis = _Axis.of(first + np.arange(4), "Europe/Oslo")
    assert [start.hour for start in axis.starts()] == [1, 2, 2, 3]
    assert axis.sums(np.ones(4)).tolist() == [1, 1, 1, 1]


def test_a_point_that_the_log_covers_only_in_part_is_explained():
    assert _short_ends(_Axis.of(np.arange(300), "UTC")) == ""
    assert "a part of the last point" in _short_ends(_Axis.of(np.arange(301), "UTC"))
