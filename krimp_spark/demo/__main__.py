"""`python -m krimp_spark.demo FOLDER` runs the main job on the generated log, and scores the result."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import pyarrow.parquet as pq

from krimp_spark.commands.cli import run
from krimp_spark.demo import site

_VISITS = 12_000
_COUNTED = (["/shop/boots"], ["/shop/tents"], ["/blog/trails", "/shop/boots"], ["/sale", "/shop/cart"])


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    visits = site.visits(_VISITS)
    log, settings, result = folder / "access.log", folder / "settings.toml", folder / "result"
    folder.mkdir(parents=True, exist_ok=True)
    log.write_text("".join(site.logged(visits)))
    settings.write_text(f'[[gaps]]\nstart = {site.GAP_START}\nend = {site.GAP_END}\npaths = ["{site.GAP_SECTION}*"]\n')
    click.echo(f"{log} has no agents on day 1, and nothing under {site.GAP_SECTION} on day 3.\n")
    click.echo(f"$ krimp-spark run {log} --config {settings} --output {result}")
    run([str(log), "--config", str(settings), "--output", str(result)], standalone_mode=False)

    columns = ["start", "pages", "device"]
    truth = [{"start": v.views[0][0], "pages": [page for _, page in v.views], "device": v.device} for v in visits]
    logged, filled = (
        pq.read_table(result / name, columns=columns).to_pylist() for name in ("sessionise/sessions", "impute/data")
    )
    click.echo(f"\n{'Sessions':<48}{'true':>7}{'logged':>8}{'filled':>8}{'error':>8}")
    for pages in _COUNTED:
        on_day_3 = (_count(each, site.GAP_START, site.GAP_END, pages) for each in (truth, logged, filled))
        _compare(f"day 3, with {' and '.join(pages)}", *on_day_3)
    for pages, device in ((["/blog/trails"], "mobile"), (["/help/returns"], "desktop")):
        on_device = ([s for s in each if s["device"] == device] for each in (truth, logged, filled))
        on_day_1 = (_count(each, site.OPENING, site.FORMAT_CHANGE, pages) for each in on_device)
        _compare(f"day 1, {device} with {pages[0]}", *on_day_1)
    click.echo("\nThat ran on threads, with no JVM. The same job runs on Spark, which needs Java, with:")
    click.echo(f"$ krimp-spark run {log} --config {settings} --output {result} --master 'local[2]'")


def _count(sessions: Iterable[dict[str, Any]], start: datetime, end: datetime, pages: list[str]) -> int:
    return sum(start <= session["start"] < end and set(pages) <= set(session["pages"]) for session in sessions)


def _compare(title: str, true: int, logged: int, filled: int) -> None:
    click.echo(f"{title:<48}{true:>7}{logged:>8}{filled:>8}{filled / true - 1:>+8.1%}")


if __name__ == "__main__":
    demo()
