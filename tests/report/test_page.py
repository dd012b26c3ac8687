import re
from html.parser import HTMLParser

import pyarrow.parquet as pq
import pytest
from examples import pets

from krimp_spark.demo import site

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


@pytest.mark.end_to_end
def test_a_runs_report_tells_it_all_and_keeps_paths_as_text(cli, tmp_path):
    (log := tmp_path / "a.log").write_text("".join(site.logged(site.visits(1500))).replace("/shop/cart", HOSTILE))
    result = cli.succeeds(
        "run", log, config=f'[[gaps]]\nstart = {site.GAP_START}\nend = {site.GAP_END}\npaths = ["/shop/*"]'
    )
    page, counts = Page(result.folder), result.manifest["counts"]
    assert (page.tags & {"script", "img"}, page.links) == (set(), ["data:,"])
    in_order = (
        f"Built {counts['sessions']:,} sessions",
        f"Filled {counts['filled']:,} values",
        "For true counts",
        "Where the lines went",
        f"{counts['filtered_by_reason']['asset']:,}",
        "2024-05-03 00:00",
        "The traffic, logged and repaired",
        "once filled",
        "chain 4",
        "support error",
    )
    assert re.search(".*".join(map(re.escape, in_order)), page.text, re.DOTALL)
    assert f"pages has {HOSTILE}" in page.text
    assert all(Page(result.folder / stage).text for stage in ("sessionise", "impute", "mcmc", "evaluate"))


def test_a_tables_report_shows_km_by_iteration(cli, tmp_path):
    pq.write_table(pets(600, missing=0.1)[1], table := tmp_path / "pets.parquet")
    result = cli.succeeds("impute", table, "--method", "km")
    assert f"{min(result.manifest['metrics']['km_bits']):,.0f}" in Page(result.folder).text.partition("KM's size")[2]
