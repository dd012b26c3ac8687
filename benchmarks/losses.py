"""`repair` on real logs from which a known share of the lines was removed. Name parts to run only those."""

import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import ablations
import numpy as np
import pandas as pd
from harness import arguments, header, krimp_spark, ranked_counts, row

from krimp_spark.commands.job import run_job
from krimp_spark.settings.schema import Settings

NASA, HURENCE = "logs/nasa_jul95_first200k.log.gz", "logs/hurence"
SCORES = "Sessions", "Views", "Bounces", "Pages", "Entries", "Steps", "Paths"
_TOP = {"Pages": 100, "Entries": 20, "Steps": 100, "Paths": 50}


class Damage(NamedTuple):
    hours: tuple[float, float] | None  # from the log's first line; None for always
    lost: float = 1
    section: str = ""
    unit: str = "line"

    def __str__(self) -> str:
        what = f"{self.lost:.2g} of {self.section or 'the'} {self.unit}s" if self.lost < 1 else self.section or "all"
        return f"{'{}-{}'.format(*self.hours) if self.hours else 'always'}, {what}"


class Log:
    def __init__(self, files: list[Path], scratch: Path, seed: int) -> None:
        lines = [line for file in files for line in gzip.decompress(file.read_bytes()).splitlines(keepends=True)]
        fields = [(line, re.match(rb'(\S+) .*?\[(.*?)\] "\S+ (\S+)', line)) for line in lines]
        self.lines = np.array([line for line, found in fields if found], object)
        self.addresses, times, paths = zip(*(found.groups() for _, found in fields if found), strict=True)
        times = pd.to_datetime([time.decode() for time in times], format="%d/%b/%Y:%H:%M:%S %z", utc=True)
        self.times, self.paths = times.as_unit("s").asi8, np.array(paths, "S40")
        self.scratch, self.seed = scratch, seed

    @cached_property
    def truth(self) -> dict[str, pd.DataFrame]:
        return self.run(self.lines, [])

    def span(self, damage: Damage) -> tuple[float, float]:
        return tuple(self.times.min() // 60 * 60 + 3600 * np.array(damage.hours)) if damage.hours else (0, 2**33)

    def run(self, lines: np.ndarray, gaps: list[dict]) -> dict[str, pd.DataFrame]:
        (log := self.scratch / "a.log").write_bytes(b"".join(lines))
        with redirect_stdout(io.StringIO()):
            run_job("repair", [str(log)], str(self.scratch / "out"), Settings(gaps=gaps, seed=self.seed))
        return {name: pd.read_parquet(self.scratch / "out" / name) for name in ("views", "sessions", "traffic")}

    def damaged(self, damage: Damage, seed: int = 0) -> np.ndarray:
        (start, end), draws = self.span(damage), np.random.default_rng(self.seed + seed).random(len(self.lines))
        if damage.unit == "visitor":
            draws = draws[[zlib.crc32(address) % len(draws) for address in self.addresses]]
        is_hit = (self.times >= start) & (self.times < end) & np.char.startswith(self.paths, damage.section.encode())
        return self.lines[~(is_hit & (draws < damage.lost))]

    def repaired(self, damage: Damage, seed: int = 0) -> dict[str, pd.DataFrame]:
        gap = {"lost": damage.lost, "unit": damage.unit, "paths": [f"{damage.section}*"] if damage.section else []}
        times = {
            side: datetime.fromtimestamp(at, UTC) for side, at in zip(("start", "end"), self.span(damage), strict=True)
        }
        return self.run(self.damaged(damage, seed), [gap | times if damage.hours else gap])

    def errors(self, damage: Damage, tables: dict[str, pd.DataFrame]) -> list[float]:
        """In percent. The last four are sums of absolute differences over the true top's counts."""
        true, found = (_counts(own, self.span(damage)) for own in (self.truth, tables))
        errors = [100 * (found[name] / true[name] - 1) for name in SCORES[:3]]
        for name, size in _TOP.items():
            top = true[name].iloc[:size]
            errors.append(100 * (found[name].reindex(top.index, fill_value=0) - top).abs().sum() / top.sum())
        return errors

    def figures(self, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        """The repaired rows of `traffic/`, with the column `true`."""
        truth = self.truth["traffic"][["date", "metric", "key"]].assign(true=self.truth["traffic"].logged)
        return tables["traffic"].query("lower < upper").merge(truth, how="left").fillna({"true": 0})


def _counts(tables: dict[str, pd.DataFrame], span: tuple[float, float]) -> dict:
    start, end = (pd.Timestamp(at, unit="s", tz=UTC) for at in span)
    sessions, views = tables["sessions"], tables["views"].sort_values(["session_id", "position"])
    steps = (views.page.shift() + " " + views.page).where(views.position > 1)
    paths = (views.page.shift(2) + " " + steps).where(views.position > 2)
    within, sessions = views.time.between(start, end, "left"), sessions[sessions.start.between(start, end, "left")]
    texts = views.page[within], sessions.entry_page, steps[within], paths[within]
    totals = len(sessions), within.sum(), (sessions.page_views == 1).sum()
    return dict(zip(SCORES, (*totals, *map(ranked_counts, texts)), strict=True))


def report(log: Log, damages: list[Damage]) -> None:
    header("Loss", *SCORES, "Pages in `traffic/` / scaled up")
    found = []
    for damage in damages:
        tables, beside = log.repaired(damage), ""
        found.append(log.errors(damage, tables))
        if damage.lost < 1 and not damage.section and damage.unit == "line":
            pages = log.figures(tables).query("metric == 'page_views'").nlargest(100, "true")
            views = tables["views"][tables["views"].origin == "logged"]
            views = views[views.time.between(*(pd.Timestamp(at, unit="s", tz=UTC) for at in log.span(damage)), "left")]
            within = (
                views.groupby([views.time.dt.date, "page"])
                .size()
                .reindex(zip(pages.date, pages.key, strict=True), fill_value=0)
            )
            scaled = pages.logged + within.to_numpy() * damage.lost / (1 - damage.lost)
            beside = " / ".join(
                f"{100 * (own - pages.true).abs().sum() / pages.true.sum():.1f}" for own in (pages.estimate, scaled)
            )
        row(damage, *(f"{error:+.1f}" for error in found[-1][:3]), *(f"{error:.1f}" for error in found[-1][3:]), beside)
    row("Mean size", *(f"{error:.1f}" for error in np.abs(found).mean(axis=0)), "")
    print()


def report_steps(log: Log, damages: list[Damage]) -> None:
    """Give the mean size of each error with one step of the method left out, or with the code table put in."""
    header("Repair", *SCORES)
    for name, replacements in ablations.variants(log.truth["sessions"], log.scratch).items():
        with ExitStack() as stack:
            for target, replacement in replacements.items():
                stack.enter_context(patch(f"krimp_spark.logs.repair.{target}", replacement))
            errors = [log.errors(damage, log.repaired(damage)) for damage in damages]
        row(name, *(f"{error:.1f}" for error in np.abs(errors).mean(axis=0)))
    print()


def report_findings(nasa: Log, hurence: Log) -> None:
    servers, (start, end) = np.random.default_rng(0).integers(3, size=len(nasa.lines)), nasa.span(Damage((24, 48)))
    is_day_2, is_later = (nasa.times >= start) & (nasa.times < end), nasa.times >= start
    renamed = np.array([line.replace(b" /shuttle/", b" /orbiter/") for line in nasa.lines], object)
    cases = {
        "NASA": [nasa.lines],
        "Two weeks of hurence": [hurence.lines],
        "NASA on three servers": [nasa.lines[servers == own] for own in range(3)],
        "One is missing from hour 24 to 48": [
            nasa.lines[(servers == own) & ~(is_day_2 * (own == 1))] for own in range(3)
        ],
        "One leaves the pool meanwhile": [
            nasa.lines[np.where(is_day_2, np.arange(len(servers)) % 2, servers) == own] for own in range(3)
        ],
        "/shuttle/ is renamed": [np.where(is_later, renamed, nasa.lines)],
        "Half of the lines are lost from hour 30 to 42": [nasa.damaged(Damage((30, 42), 0.5))],
        "All lines are lost from hour 36 to 42": [nasa.damaged(Damage((36, 42)))],
        "/history/ is lost from hour 12 to 24": [nasa.damaged(Damage((12, 24), section="/history/"))],
    }
    header("Log", "Losses found", "Renames")
    for name, files in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            for number, lines in enumerate(files):
                Path(folder, f"web{number}.log").write_bytes(b"".join(lines))
            metrics = krimp_spark("sessionise", folder, output=nasa.scratch / "found").manifest["metrics"]
        row(name, metrics["outages"], metrics["renames"])
    print()


def five_losses(hours: tuple[float, float], sections: tuple[str, str]) -> list[Damage]:
    return [*(Damage(hours, section=own) for own in sections), *(Damage(hours, lost) for lost in (1 / 3, 2 / 3, 0.9))]


def varied_losses(
    n_hours: float, sections: list[str], lengths: list[float], count: int
) -> Iterator[tuple[str, Damage]]:
    random = np.random.default_rng(1)
    for number in range(count):
        length = random.choice(lengths)
        start, lost = int(random.uniform(2, n_hours - length - 2)), round(random.uniform(0.15, 0.85), 2)
        hours, section = (start, start + length), str(random.choice(sections))
        kinds = {
            "A section": Damage(hours, section=section),
            "Lines": Damage(hours, lost),
            "Visitors": Damage(hours, lost, unit="visitor"),
            "The whole site": Damage((start, start + length / 2)),
            "Lines of a section": Damage(hours, lost, section),
        }
        yield ("Always sampled", Damage(None, lost)) if number % 12 == 11 else list(kinds.items())[number % 5]


def report_coverage(trials: list[tuple[Log, str, Damage]]) -> None:
    parts = [
        log.figures(log.repaired(damage, seed)).assign(kind=kind, loss=seed)
        for seed, (log, kind, damage) in enumerate(trials)
    ]
    figures = pd.concat(parts).query("true >= 50")
    figures = figures.assign(
        covered=figures.true.between(figures.lower, figures.upper), width=(figures.upper - figures.lower) / figures.true
    )
    header("Figures", "Losses", "Count", "Covered", "Median width / truth")
    for name, own in (*figures.groupby("kind"), *figures.groupby("metric"), ("All", figures)):
        row(name, own.loss.nunique(), len(own), f"{own.covered.mean():.1%}", f"{own.width.median():.1%}")
    print()


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=["ten", "hurence", "steps", "others", "coverage", "finding"])
    parser.add_argument("--seed", type=int, default=0, help="for the lines that are removed, and for the repair")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        nasa = Log([options.data / NASA], Path(folder), options.seed)
        hurence = Log(sorted((options.data / HURENCE).iterdir())[:2], Path(folder), options.seed)
        ten = [each for hours in ((12, 24), (36, 48)) for each in five_losses(hours, ("/shuttle/", "/history/"))]
        weeks = [each for hours in ((48, 144), (192, 288)) for each in five_losses(hours, ("/node/", "/user"))]
        if "ten" in options.parts:
            report(nasa, ten)
        if "hurence" in options.parts:
            report(hurence, weeks)
        if "steps" in options.parts:
            report_steps(nasa, ten)
            report_steps(hurence, weeks)
        if "finding" in options.parts:
            report_findings(nasa, hurence)
        if "others" in options.parts:
            report(
                nasa, [Damage(None, 0.5), Damage(None, 0.9), Damage((12, 36), 1 / 3, unit="visitor"), Damage((36, 42))]
            )
        if "coverage" in options.parts:
            trials = [
                (nasa, *each)
                for each in varied_losses(68, ["/shuttle/", "/history/", "/shuttle/missions/"], [6, 12, 18], 36)
            ]
            report_coverage(trials + [(hurence, *each) for each in varied_losses(330, ["/node/"], [24, 48], 10)])
