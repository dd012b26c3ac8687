"""`python -m krimp_spark.demo FOLDER`: a shop loses a server for a day and a section for a night."""

from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd

from krimp_spark.commands.cli import run
from krimp_spark.demo import shop, site
from krimp_spark.report.wording import table_lines

_N_DAYS, _VISITS_A_DAY, _N_SERVERS = 7, 3_000, 3
_ARRIVALS = (
    "https://www.google.com/",
    "-",
    "https://www.google.com/",
    "https://www.reddit.com/",
    "https://blog.example/",
)
_FUNNEL = '[repair]\nfunnels = [["/shop/*", "/cart", "/thanks"]]\n'


class Loss(NamedTuple):
    title: str
    first_hour: int  # from the log's first midnight
    n_hours: int
    setting: str  # what the gap says besides its times

    @property
    def times(self) -> tuple[pd.Timestamp, pd.Timestamp]:
        start = pd.Timestamp(site.OPENING) + pd.Timedelta(hours=self.first_hour)
        return start, start + pd.Timedelta(hours=self.n_hours)

    def holds(self, times: pd.Series) -> pd.Series:
        return times.between(*self.times, inclusive="left")

    def as_toml(self) -> str:
        return "[[gaps]]\nstart = {}\nend = {}\n{}\n\n".format(*self.times, self.setting)


_SERVER = Loss("The day without a server", 48, 24, "lost = 0.333")
_SECTION = Loss("The night without /shop/", 114, 12, 'paths = ["/shop/*"]')


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    logs, gaps, result = folder / "logs", folder / "gaps.toml", folder / "result"
    logs.mkdir(parents=True, exist_ok=True)
    truth = _write_logs(logs)
    gaps.write_text(_SERVER.as_toml() + _SECTION.as_toml() + _FUNNEL)
    click.echo("A shop lost the log of one of its three servers for a day, and every line under /shop/ for a night.")
    click.echo(f"\n$ krimp-spark run {logs} --config {gaps} --output {result}")
    run([str(logs), "--config", str(gaps), "--output", str(result)], standalone_mode=False)

    versions = truth, *(pd.read_parquet(result / stage / "views") for stage in ("sessionise", "repair"))
    for loss in (_SERVER, _SECTION):
        true, logged, repaired = (_figures(views, loss) for views in versions)
        scaled = logged * true["Page views"] / logged["Page views"]
        figures = pd.concat([true, logged, scaled, repaired], axis=1)
        rows = [[name, *(f"{count:,.0f}" for count in own)] for name, own in figures.iterrows()]
        click.echo("\n" + "\n".join(table_lines([loss.title, "truth", "log", "scaled up", "krimp-spark"], rows, 1)))
    click.echo("\nScaling up multiplies every count by the true views over the logged ones, which is its best case.")


def _write_logs(folder: Path) -> pd.DataFrame:
    """Write each server's log, less what was lost, and return all the views that there were.

    A page brings a request for a style sheet, and the balancer sends each request to any of the servers.
    """
    random = np.random.default_rng(0)
    views = pd.DataFrame(shop.views(_N_DAYS, _VISITS_A_DAY, random)).sort_values("minute")
    views = views.assign(session_id=views.visitor, time=site.OPENING + pd.to_timedelta(views.minute * 60 // 1, "s"))
    arrivals = pd.Series(np.take(_ARRIVALS, views.visitor, mode="wrap"), views.index)
    pages = views.assign(referrer=(site.HOME + views.previous).fillna(arrivals))
    requests = pd.concat([pages, views.assign(page="/site.css", referrer=site.HOME + views.page)])
    requests = requests.sort_values("time", kind="stable", ignore_index=True)
    requests["server"] = 1 + random.integers(_N_SERVERS, size=len(requests))
    is_lost = _SERVER.holds(requests.time) & (requests.server == 2)
    is_lost |= _SECTION.holds(requests.time) & requests.page.str.startswith("/shop/")
    agents = list(site.AGENTS.values())
    for server, own in requests[~is_lost].groupby("server"):
        lines = (
            site.combined_line(f"2001:db8::{row.visitor:x}", row.time, row.page, row.referrer, agents[row.visitor % 2])
            for row in own.itertuples()
        )
        (folder / f"web{server}.log").write_text("".join(lines))
    return views


def _figures(views: pd.DataFrame, loss: Loss) -> pd.Series:
    """Count the sessions that started during a loss."""
    sessions = views.groupby("session_id").agg(start=("time", "min"), pages=("page", tuple))
    pages = sessions.pages[loss.holds(sessions.start)]
    return pd.Series(
        {
            "Page views": pages.map(len).sum(),
            "Sessions": len(pages),
            "Bounces": (pages.map(len) == 1).sum(),
            "Saw tents, and bought": pages.map({"/shop/tents", "/thanks"}.issubset).sum(),
        }
    )


if __name__ == "__main__":
    demo()
