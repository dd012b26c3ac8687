"""What `repair` reports."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from krimp_spark.logs.repair.backtests import Backtest
from krimp_spark.logs.repair.checking import described
from krimp_spark.logs.repair.finding import LEAST_VIEWS
from krimp_spark.logs.repair.model import RepairModel
from krimp_spark.logs.repair.pipeline import Repair
from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.logs.traffic.figures import Metric
from krimp_spark.logs.window import Span
from krimp_spark.report.content import Chart, Section, Tile, Topic, bars, table
from krimp_spark.report.findings import finding_metrics, finding_notes, losses_in_words
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.timeline import Repaired, timeline_section, void_notes
from krimp_spark.report.wording import counted

type Row = dict[str, Any]  # of `traffic/`
type Totals = dict[str, dict[str, int]]  # by metric, the sum of each column over the days

_HEADLINES = [metric.name.lower() for metric in Metric if not metric.has_key]
_TILES = {"sessions": "Sessions", "views": "Page views", "visitors": "Visitors, day by day", "bounces": "Bounces"}
_RANKINGS = {
    "page_views": ("Top pages", "views"),
    "entries": ("Top entry pages", "sessions"),
    "channel": ("Channels", "sessions"),
    "funnel": ("Funnels", "sessions that took every step"),
}
_MOST_DAYS_SHOWN, _MOST_RANKED = 62, 10


def repair_outcome(result: Repair, found: SessionCounts, figures: pa.Table, of_input: Iterable[str]) -> Outcome:
    """`figures` has the rows of `traffic/` without a key, and the sums over all days for the leading keys.

    `of_input` has the notes on the lines that were read.
    """
    rows, model, zone = figures.sort_by("date").to_pylist(), result.model, result.counting.zone
    daily = {name: [row for row in rows if row["metric"] == name] for name in _HEADLINES}
    totals = {
        name: {part: sum(row[part] for row in own) for part in ("logged", "estimate", "lower", "upper")}
        for name, own in daily.items()
    }
    tests, gaps = (
        [test for own in model.backtests for test in own] if model else [],
        [g for g, _ in result.checked.gaps],
    )
    counts = {"views_by_origin": dict(found.views_by_origin), "sessions_by_origin": dict(found.sessions_by_origin)}
    metrics = {
        "totals": totals,
        "gaps": [gap.model_dump(mode="json") for gap in gaps],
        "backtest_errors": _backtest_errors(tests, "estimates"),
        "iterations": model.n_iterations if model else 0,
        **finding_metrics(result.findings),
    }
    repaired = model and Repaired(
        found.by_hour["sessions"], found.by_hour["added_views"], {name: _margins(own) for name, own in daily.items()}
    )
    sections = [
        timeline_section(result.timeline, result.counting.rules.wanted, zone, gaps, result.findings, repaired),
        _figures_section(daily, rows, is_repaired=bool(model)),
        _backtest_section(model, tests, found),
    ]
    cautions = [*finding_notes(result.findings), *void_notes(result.timeline), *_notes(result), *of_input]
    cautions, tiles = list(dict.fromkeys(cautions)), list(_tiles(totals))
    return Outcome(list(_summary(result, totals)), counts, metrics, cautions, [], sections, tiles)


def _summary(result: Repair, totals: Totals) -> Iterator[str]:
    sessions, zone = totals["sessions"], result.counting.zone
    suspected = losses_in_words([each.gap for each in result.findings.losses], zone)
    gaps = [gap for gap, _ in result.checked.gaps if result.counting.rules.wanted.widened(-1).meets(Span(*gap.seconds))]
    if not gaps:
        state = (
            "and shows no sign of a loss" if totals["views"]["logged"] >= LEAST_VIEWS else "too few to check for a loss"
        )
        state = "but it seems to have lost some" if suspected or any(void_notes(result.timeline)) else state
        yield f"The log has {counted(sessions['logged'], 'session')}, {state}."
    else:
        yield f"There were about {sessions['estimate']:,} sessions, where the log shows {sessions['logged']:,}."
        yield f"The log lost {losses_in_words(gaps, zone)}."
        yield f"With 95% confidence, there were between {sessions['lower']:,} and {sessions['upper']:,} sessions."
    if suspected:
        yield f"It {'also ' * bool(gaps)}seems to lack {suspected}. Declare that to have it repaired."


def _tiles(totals: Totals) -> Iterator[Tile]:
    for name, label in _TILES.items():
        own = totals[name]
        details = [f"{own['lower']:,} to {own['upper']:,}", f"{own['logged']:,} were logged"]
        yield Tile(label=label, value=f"{own['estimate']:,}", details=details if own["lower"] < own["upper"] else [])


def _notes(result: Repair) -> Iterator[str]:
    if paths := result.checked.unknown_paths:
        yield f"No page in the logs matches {', '.join(paths)}, so nothing was put back there. Check the gap's paths."
    for gap in result.checked.outside if result.is_whole_log else ():
        yield f"{described(gap)} lies outside these logs."
    for gap, doubt in result.checked.gaps:
        if doubt:
            yield f"{described(gap)} is estimated to have lost {gap.share:.0%}. The intervals allow for that doubt."
    if result.model and not all(result.model.backtests):
        yield "Too little is intact for a backtest, so the intervals are wide. Add the logs of days that are whole."


def _margins(days: list[Row]) -> dict[int, tuple[int, int]]:
    return {
        (row["date"] - date(1970, 1, 1)).days: (row["estimate"] - row["lower"], row["upper"] - row["estimate"])
        for row in days
    }


def _figures_section(daily: dict[str, list[Row]], rows: list[Row], is_repaired: bool) -> Section:
    columns, charts = {"logged": "logged"} | ({"repaired": "estimate"} if is_repaired else {}), []
    for metric, (title, unit) in _RANKINGS.items():
        own = (row for row in rows if row["metric"] == metric)
        top = sorted(own, key=lambda row: (-row["estimate"], row["key"]))[:_MOST_RANKED]
        series = {label: [row[column] for row in top] for label, column in columns.items()}
        charts.append(bars(title, unit, (row["key"] for row in top), series))
    about = (
        "A bounce is a session of one view. A visitor counts once on each day. "
        "The folder traffic/ has every figure for every day and page, with its interval."
    )
    return Section(
        topic=Topic.FIGURES, title="What are the figures?", paragraphs=[about], charts=[*charts, _days(daily)]
    )


def _days(daily: dict[str, list[Row]]) -> Chart:
    """A repaired day has a further row with its logged figures."""
    rows = []
    for own in list(zip(*(daily[name] for name in _TILES), strict=True))[-_MOST_DAYS_SHOWN:]:
        status = own[0]["status"]
        rows.append([f"{own[0]['date']}" + f", {status}" * (status != "complete"), *map(_with_margin, own)])
        if any(row["estimate"] != row["logged"] for row in own):
            rows.append(["\N{EM SPACE}as logged", *(f"{row['logged']:,}" for row in own)])
    title = "Day by day" if len(daily["views"]) <= _MOST_DAYS_SHOWN else f"The last {_MOST_DAYS_SHOWN} days"
    return table(title, ["Day", *map(str.capitalize, _TILES)], rows)


def _with_margin(row: Row) -> str:
    margin = max(row["upper"] - row["estimate"], row["estimate"] - row["lower"])
    return f"{row['estimate']:,}" + f" \N{PLUS-MINUS SIGN}{margin:,}" * bool(margin)


def _backtest_errors(tests: Sequence[Backtest], part: str) -> dict[str, float]:
    """Return each headline metric's mean error in percent of the truth, in the `logged` figures or the `estimates`."""
    errors = {}
    for metric, name in enumerate(_HEADLINES) if tests else ():
        truth, found = (
            np.concatenate([getattr(test, own)[test.metrics == metric] for test in tests]) for own in ("truth", part)
        )
        errors[name] = round(100 * float(np.abs(found - truth).sum() / max(truth.sum(), 1)), 1)
    return errors


def _backtest_section(model: RepairModel | None, tests: Sequence[Backtest], found: SessionCounts) -> Section:
    section = Section(topic=Topic.BACKTEST, title="Can I trust them?")
    if not model:
        section.paragraphs.append("Nothing was repaired, so every figure is a plain count of the log's lines.")
        return section
    if tests:
        before, after = (_backtest_errors(tests, part) for part in ("logged", "estimates"))
        which = "the repaired log, since too little was intact" if model.n_iterations else "the log that were intact"
        section.paragraphs.append(
            f"As a test, the same loss was inflicted on {counted(len(tests), 'part')} of {which}, and was then "
            f"repaired. Sessions came out {after['sessions']:g}% off the truth, and views {after['views']:g}%. "
            f"With no repair they were {before['sessions']:g}% and {before['views']:g}% off."
        )
        errors = {"with no repair": before, "repaired": after}
        series = {label: [own[name] / 100 for name in _TILES] for label, own in errors.items()}
        section.charts.append(
            bars("Error in the test", "of the true count", map(str.capitalize, _TILES), series, ".1%")
        )
    if doubts := [each.loss.doubt for each in model.losses if each.loss.is_total]:
        section.paragraphs.append(
            "Where no line survived, the number of sessions is a forecast from comparable hours, which the test takes "
            f"as known. Such a forecast is typically {max(doubts):.0%} off, and the intervals allow for that."
        )
    views = found.views_by_origin
    origins = {
        "recovered": "{} were put back because a later request names them as its referrer.",
        "imputed": "{} were drawn from similar sessions.",
    }
    sentences = (text.format(counted(views[origin], "view")) for origin, text in origins.items() if views[origin])
    section.paragraphs.append(" ".join(sentences))
    return section
