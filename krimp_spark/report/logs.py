"""What `sessionise` reports."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import shorten
from typing import Any

from krimp_spark.logs import window
from krimp_spark.logs.parsing import ParsedLogs
from krimp_spark.logs.pipeline import Sessionised
from krimp_spark.logs.sessions.building import TOO_FAST
from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.logs.sessions.hosts import holds_address
from krimp_spark.logs.sessions.robots import IMPUTED_ROBOT
from krimp_spark.report import log_charts
from krimp_spark.report.outcome import Outcome
from krimp_spark.settings.schema import Gap, Settings

_LEAST_VIEWS_TO_JUDGE = 50


def sessionise_outcome(result: Sessionised, found: SessionCounts, outages: list[Gap], settings: Settings) -> Outcome:
    counts = _counts(result.parsed, found)
    metrics = {
        "site_hosts": [host for host in result.site.hosts if not holds_address(host)],
        "main_host": result.site.main_host,
        "outages": [gap.model_dump(mode="json") for gap in outages],
    }
    notes = [*_input_notes(result.parsed, settings), *_session_notes(counts, result, settings), *_outage_notes(outages)]
    summary = _summary(counts)
    findings = [f"{summary[1].removesuffix('.')}, from {counts['lines']:,} lines.", *summary[2:]]
    sections = [log_charts.lines_by_status(counts), log_charts.losses(found, settings.gaps, outages)]
    return Outcome(summary, counts, metrics, notes, [], findings, sections)


def _counts(parsed: ParsedLogs, found: SessionCounts) -> dict[str, Any]:
    filtered = parsed.filtered + Counter({reason: n for reason, n in found.views_by_reason.items() if reason})
    return {
        "lines": parsed.n_lines,
        "kept": found.views_by_reason[None],
        "filtered": filtered.total(),
        "rejected": parsed.n_rejected,
        **{name: own.total() for name, own in found.by_hour.items()},
        "robots_by_rate": found.by_reason[TOO_FAST],
        "robots_imputed": found.by_reason[IMPUTED_ROBOT],
        "filtered_by_reason": dict(sorted(filtered.items())),
        "files": len(parsed.summary.files.keys() | parsed.skipped.keys()),
        "files_outside_window": parsed.logs.n_unread_files,
    }


def _summary(counts: dict[str, Any]) -> list[str]:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts["filtered_by_reason"].items())
    in_gaps = f", {counts['in_gaps']:,} of them in a declared gap" if counts["in_gaps"] else ""
    details = {
        "files_outside_window": "Left {:,} files unread, which lie outside the window.",
        "cut": "{:,} sessions are parts of activity that outlasted logs.max_session_hours.",
        "robots_by_rate": "Left out {:,} sessions that were faster than logs.max_views_per_minute.",
        "robots_imputed": "Left out {:,} sessions without agents that behave like robots'. They are in robots/.",
    }
    return [
        f"Read {counts['lines']:,} lines: {counts['kept']:,} kept, {counts['filtered']:,} filtered"
        f"{f' ({reasons})' if reasons else ''}, {counts['rejected']:,} rejected.",
        f"Built {counts['sessions']:,} sessions{in_gaps}.",
        *(text.format(counts[name]) for name, text in details.items() if counts[name]),
    ]


def _input_notes(parsed: ParsedLogs, settings: Settings) -> Iterator[str]:
    counts = parsed.summary.counts
    for why in sorted({why for why, _ in parsed.skipped.values()}):
        names = ", ".join(sorted(file.rpartition("/")[2] for file, own in parsed.skipped.items() if own[0] == why))
        yield f"Passed over ({why}): {shorten(names, 300)}."
    busiest = max(counts.busiest.values(), default=0)
    if busiest > max(counts.kept / 2, _LEAST_VIEWS_TO_JUDGE):
        yield (
            f"One address is behind {busiest / counts.kept:.0%} of the page views. If it is a proxy, its visitors are "
            "merged: log X-Forwarded-For and put the proxy in logs.trusted_proxies, or set logs.visitor."
        )
    if n_views := counts.n_without_status:
        yield f"{n_views:,} page views come from lines with no status, so failed requests among them are counted."
    if parsed.is_mixed:
        yield "Only some lines have agents, so in all of them visitors are told apart without the agent."
    for gap in settings.gaps if window.wanted(settings.logs) == window.ALWAYS else ():
        if gap.end.timestamp() <= parsed.logged.start or gap.start.timestamp() > parsed.logged.end:
            yield f"The gap that starts at {gap.start.isoformat()} lies outside these logs."


def _session_notes(counts: dict[str, Any], result: Sessionised, settings: Settings) -> Iterator[str]:
    if counts["without_agent"]:
        robots = (
            f" Robots among them could not be filtered: {result.why_robots_stay}." if result.why_robots_stay else ""
        )
        yield f"{counts['without_agent']:,} sessions have no agent, so no device, browser or os.{robots}"
    if counts["sessions"] > counts["without_agent"] and not result.site.hosts:
        yield "No asset request has a referrer, so no referrer is known as internal. Set logs.site_hosts."
    elif window.wanted(settings.logs) != window.ALWAYS and result.site.hosts and not settings.logs.site_hosts:
        yield "The site's hosts were inferred from this window. Set logs.site_hosts and main_host to keep days alike."


def _outage_notes(outages: list[Gap]) -> Iterator[str]:
    tables = (
        f"\n[[gaps]]\nstart = {gap.start:%Y-%m-%dT%H:%M:%SZ}\nend = {gap.end:%Y-%m-%dT%H:%M:%SZ}\n"
        f"paths = {_toml_texts(gap.paths)}\n"
        for gap in outages
    )
    if outages:
        yield (
            "Parts of the site fell silent while the rest went on. Nothing was filled there. If they were served "
            f"but not logged, put this in your settings:\n{''.join(tables)}"
        )


def _toml_texts(texts: Sequence[str]) -> str:
    """Write a list in TOML, with escapes for the characters that a terminal would obey."""
    return "".join(
        each if each.isprintable() else f"\\U{ord(each):08x}" for each in json.dumps(texts, ensure_ascii=False)
    )
