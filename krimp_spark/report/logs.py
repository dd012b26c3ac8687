"""What `sessionise` reports."""

from collections import Counter
from collections.abc import Iterator
from textwrap import shorten
from typing import Any

from krimp_spark.logs import window
from krimp_spark.logs.formats.keys import ROLES
from krimp_spark.logs.parsing import ParsedLogs
from krimp_spark.logs.pipeline import Sessionised
from krimp_spark.logs.repair.checking import described
from krimp_spark.logs.repair.finding import Findings
from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.logs.sessions.hosts import holds_address
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.report import log_charts
from krimp_spark.report.findings import finding_metrics, finding_notes
from krimp_spark.report.outcome import Outcome
from krimp_spark.settings.schema import Settings

_LEAST_VIEWS_TO_JUDGE = 50


def sessionise_outcome(result: Sessionised, found: SessionCounts, losses: Findings, settings: Settings) -> Outcome:
    counts = _counts(result.parsed, found)
    metrics = {
        "site_hosts": [host for host in result.site.hosts if not holds_address(host)],
        "main_host": result.site.main_host,
        "fields": _fields(result.parsed),
        **finding_metrics(losses),
    }
    notes = [*_input_notes(result.parsed, settings), *_session_notes(counts, result), *finding_notes(losses)]
    used = ", ".join(f"{field} from {' or '.join(names)}" for field, names in metrics["fields"].items())
    summary, routine = _summary(counts), [f"Read {used}."] if used else []
    findings = [f"{summary[1].removesuffix('.')}, from {counts['lines']:,} lines.", *summary[2:]]
    sections = [
        log_charts.lines_by_status(counts),
        log_charts.losses(found, settings.gaps, [each.gap for each in losses.losses]),
    ]
    return Outcome(summary, counts, metrics, notes, routine, findings, sections)


def _counts(parsed: ParsedLogs, found: SessionCounts) -> dict[str, Any]:
    by_reason = parsed.summary.counts.filtered + found.views_by_reason
    filtered = Counter({reason.label: n for reason, n in by_reason.items() if reason})
    filtered += Counter({"error log": sum(parsed.summary.files[name].n_rejected for name in parsed.error_logs)})
    return {
        "lines": parsed.n_lines,
        "kept": found.views_by_reason[Reason.NONE],
        "filtered": filtered.total(),
        "rejected": parsed.n_rejected,
        **{name: own.total() for name, own in found.by_hour.items()},
        "duplicates": by_reason[Reason.DUPLICATE],
        "robots_by_rate": found.by_reason[Reason.TOO_FAST],
        "robots_imputed": found.by_reason[Reason.IMPUTED_ROBOT],
        "filtered_by_reason": dict(sorted(filtered.items())),
        "files": len(parsed.summary.files),
        "files_outside_window": parsed.n_unread_files,
    }


def _fields(parsed: ParsedLogs) -> dict[str, list[str]]:
    """Return the JSON keys or the columns that each field was read from."""
    used = {field: sorted(name for own, name in parsed.summary.names if own == role) for field, role in ROLES.items()}
    return {field: names for field, names in used.items() if names}


def _summary(counts: dict[str, Any]) -> list[str]:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts["filtered_by_reason"].items())
    in_gaps = f", {counts['in_gaps']:,} of them in a declared gap" if counts["in_gaps"] else ""
    details = {
        "files_outside_window": "Left {:,} files unread, which lie outside the window.",
        "duplicates": "{:,} page views were logged twice, and count once.",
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
    if names := ", ".join(sorted(file.rpartition("/")[2] for file in parsed.error_logs)):
        yield f"Passed over (error log): {shorten(names, 300)}."
    remedy = "Log X-Forwarded-For or the CDN's header for the client, or set logs.visitor."
    busiest, few_busiest = max(counts.busiest.values(), default=0), counts.busiest.total()
    if counts.n_from_cdn > counts.kept / 5:
        yield (
            f"About {counts.n_from_cdn / counts.kept:.0%} of the page views name only a CDN or a proxy, and not its "
            f"client, so their visitors cannot be told apart. {remedy}"
        )
    elif busiest > max(counts.kept / 2, _LEAST_VIEWS_TO_JUDGE):
        yield (
            f"One address is behind {busiest / counts.kept:.0%} of the page views. If it is a proxy, its visitors "
            f"cannot be told apart. {remedy}"
        )
    elif few_busiest > max(0.8 * counts.kept, 10 * _LEAST_VIEWS_TO_JUDGE):
        yield (
            f"{len(counts.busiest)} addresses are behind {few_busiest / counts.kept:.0%} of the page views. If they "
            f"are proxies, their visitors cannot be told apart. {remedy}"
        )
    if counts.n_taken_for_utc:
        yield "HAProxy's times name no zone, and were taken for UTC. If its clock is another, pass --time-zone."
    if n_views := counts.n_without_status:
        yield f"{n_views:,} page views come from lines with no status, so failed requests among them are counted."
    if parsed.whole.is_mixed:
        yield "Only some lines have agents, so in all of them visitors are told apart without the agent."
    for gap in settings.gaps if window.wanted(settings.logs) == window.ALWAYS else ():
        if gap.seconds[1] <= parsed.whole.span.start or gap.seconds[0] > parsed.whole.span.end:
            yield f"{described(gap)} lies outside these logs."


def _session_notes(counts: dict[str, Any], result: Sessionised) -> Iterator[str]:
    if counts["without_agent"]:
        robots = (
            f" Robots among them could not be filtered: {result.why_robots_stay}." if result.why_robots_stay else ""
        )
        yield f"{counts['without_agent']:,} sessions have no agent, so no device, browser or os.{robots}"
    if counts["sessions"] > counts["without_agent"] and not result.site.hosts:
        yield "No asset request has a referrer, so no referrer is known as internal. Set logs.site_hosts."
