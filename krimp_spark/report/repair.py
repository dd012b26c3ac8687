"""What `repair` reports."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from krimp_spark.logs.repair.backtests import Backtest
from krimp_spark.logs.repair.checking import described
from krimp_spark.logs.repair.pipeline import Repair
from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.logs.traffic.figures import Metric
from krimp_spark.report.content import Section, lines, table
from krimp_spark.report.findings import finding_metrics, finding_notes
from krimp_spark.report.outcome import Outcome

_HEADLINES = [metric for metric in Metric if not metric.has_key]
_MOST_DAYS_SHOWN = 62
_FIGURE = ": {estimate:,} ({lower:,} to {upper:,}), where {logged:,} were logged."


def repair_outcome(result: Repair, found: SessionCounts, daily: pa.Table) -> Outcome:
    """`daily` has the rows of `traffic/` that have no key."""
    rows = daily.sort_by("date").to_pylist()
    by_metric = {m.name.lower(): [row for row in rows if row["metric"] == m.name.lower()] for m in _HEADLINES}
    totals = {
        name: {part: sum(row[part] for row in own) for part in ("logged", "estimate", "lower", "upper")}
        for name, own in by_metric.items()
    }
    backtests = _backtest_errors([test for own in result.model.backtests for test in own] if result.model else [])
    counts = {"views_by_origin": dict(found.views_by_origin), "sessions_by_origin": dict(found.sessions_by_origin)}
    metrics = {
        "totals": totals,
        "gaps": [each.gap.model_dump(mode="json") for each in result.checked.gaps],
        "backtest_errors": backtests,
        "iterations": result.model.n_iterations if result.model else 0,
        **finding_metrics(result.findings),
    }
    summary = list(_summary(result, found, totals, backtests))
    return Outcome(
        summary, counts, metrics, [*_notes(result), *finding_notes(result.findings)], [], summary, [_section(by_metric)]
    )


def _backtest_errors(tests: Sequence[Backtest]) -> dict[str, float]:
    """Return each headline metric's mean error in percent of the truth, over the days that the backtests touched."""
    errors = {}
    for metric in _HEADLINES if tests else ():
        truth, estimates = (
            np.concatenate([own[test.metrics == metric] for test in tests for own in [getattr(test, part)]])
            for part in ("truth", "estimates")
        )
        errors[metric.name.lower()] = round(100 * float(np.abs(estimates - truth).sum() / max(truth.sum(), 1)), 1)
    return errors


def _summary(
    result: Repair, found: SessionCounts, totals: dict[str, dict[str, int]], errors: dict[str, float]
) -> Iterator[str]:
    if not result.model:
        n_views, n_sessions = (totals[name]["logged"] for name in ("views", "sessions"))
        yield f"No gap applies, so the {n_views:,} views in {n_sessions:,} sessions stand as logged."
        return
    views = found.views_by_origin
    yield f"Recovered {views['recovered']:,} views from referrers, and imputed {views['imputed']:,}."
    for name in ("views", "sessions", "bounces"):
        yield name.capitalize() + _FIGURE.format(**totals[name])
    if errors:
        stretches = (
            "stretches of the repaired log, since none is intact" if result.model.n_iterations else "intact hours"
        )
        yield (
            f"In backtests on {stretches}, the same repair was off by {errors['views']:g}% for views, "
            f"{errors['sessions']:g}% for sessions and {errors['bounces']:g}% for bounces."
        )


def _notes(result: Repair) -> Iterator[str]:
    if paths := result.checked.unknown_paths:
        yield f"No page in the logs matches {', '.join(paths)}, so nothing was put back there. Check the gap's paths."
    for gap in result.checked.outside if result.is_whole_log else ():
        yield f"{described(gap)} lies outside these logs."
    for gap, doubt in result.checked.gaps:
        if doubt:
            yield f"{described(gap)} is estimated to have lost {gap.share:.0%}. The intervals allow for that doubt."
    if result.model and not all(result.model.backtests):
        yield "Too little is intact for a backtest, so the intervals are wide."


def _section(by_metric: dict[str, list[dict[str, Any]]]) -> Section:
    days, charts = [str(row["date"]) for row in by_metric["views"]], []
    for name in ("views", "sessions") if len(days) > 1 else ():
        series = {
            label: [row[part] for row in by_metric[name]]
            for label, part in (("logged", "logged"), ("repaired", "estimate"))
        }
        charts.append(lines(f"{name.capitalize()} by day", days, series))
    cells = [
        [day, own[0]["status"], *(_with_interval(row) for row in own)]
        for day, *own in zip(days, *by_metric.values(), strict=True)
    ]
    charts.append(table("Daily figures", ["Day", "Status", *map(str.capitalize, by_metric)], cells[-_MOST_DAYS_SHOWN:]))
    return Section(title="The traffic, logged and repaired", charts=charts)


def _with_interval(row: dict[str, Any]) -> str:
    if row["lower"] == row["upper"]:
        return f"{row['estimate']:,}"
    return f"{row['estimate']:,} ({row['lower']:,} to {row['upper']:,}; logged {row['logged']:,})"
