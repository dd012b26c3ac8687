"""What `sessionise` reports."""

from collections import Counter
from collections.abc import Iterator
from textwrap import shorten
from typing import Any

from krimp_spark.logs import clocks, window
from krimp_spark.logs.formats.keys import ROLES
from krimp_spark.logs.parsing import ParsedLogs
from krimp_spark.logs.pipeline import Sessionised
from krimp_spark.logs.repair.checking import described
from krimp_spark.logs.repair.finding import Findings
from krimp_spark.logs.repair.volumes import Timeline
from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.logs.sessions.hosts import holds_address
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.report.content import Section, Tile, Topic, largest_counts
from krimp_spark.report.findings import finding_metrics, finding_notes, losses_in_words
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.timeline import timeline_section, void_notes
from krimp_spark.report.wording import counted
from krimp_spark.settings.schema import Settings

_LEAST_VIEWS_TO_JUDGE = 50


def sessionise_outcome(
    result: Sessionised, found: SessionCounts, timeline: Timeline, losses: Findings, settings: Settings
) -> Outcome:
    counts, zone = _counts(result.parsed, found), settings.logs.time_zone or "UTC"
    metrics = {
        "site_hosts": [host for host in result.site.hosts if not holds_address(host)],
        "main_host": result.site.main_host,
        "fields": _fields(result.parsed),
        **finding_metrics(losses),
    }
    cautions = [
        *finding_notes(losses),
        *void_notes(timeline),
        *input_notes(result.parsed, settings),
        *_session_notes(counts, result),
    ]
    used = ", ".join(f"{field} from {' or '.join(names)}" for field, names in metrics["fields"].items())
    summary = [f"Built {counted(counts['sessions'], 'session')} from {counted(counts['lines'], 'line')}."]
    shares = "Of the lines, it kept {kept:,} as page views, filtered {filtered:,}, and could not read {rejected:,}."
    routine = [f"Read {used}."] * bool(used)
    summary += [shares.format(**counts), *routine]
    summary += [f"{counts['duplicates']:,} page views were logged twice, and count once."] * bool(counts["duplicates"])
    if suspected := losses_in_words([each.gap for each in losses.losses], zone):
        summary.append(f"The log seems to lack {suspected}.")
    sections = [timeline_section(timeline, result.rules.wanted, zone, settings.gaps, losses), _lines_section(counts)]
    names = {"sessions": "Sessions", "kept": "Page views", "lines": "Lines read"}
    tiles = [Tile(label=label, value=f"{counts[name]:,}") for name, label in names.items()]
    return Outcome(summary, counts, metrics, cautions, routine, sections, tiles)


def _counts(parsed: ParsedLogs, found: SessionCounts) -> dict[str, Any]:
    by_reason = parsed.summary.counts.filtered + found.views_by_reason
    filtered = Counter({reason.label: n for reason, n in by_reason.items() if reason})
    filtered += Counter({"error log": sum(parsed.summary.files[name].n_rejected for name in parsed.error_logs)})
    return {
        "lines": parsed.n_lines,
        "kept": found.views_by_reason[Reason.NONE],
        "filtered": filtered.total(),
        "rejected": parsed.n_rejected,
        **{name: own.total() for name, own in found.by_hour.items() if name != "added_views"},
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


def _lines_section(counts: dict[str, Any]) -> Section:
    details = {
        "rejected": "The folder rejects/ gives the file, the line and the reason for the {} that could not be read.",
        "files_outside_window": "The index showed that {} lay outside the window, so they were not read.",
        "in_gaps": "The log has {} in the hours in which a whole section was lost.",
        "cut": "Activity that lasted longer than logs.max_session_hours was cut into {}.",
        "robots_by_rate": "The limit logs.max_views_per_minute left out {}.",
        "robots_imputed": "The folder robots/ has {} without an agent that behaved as robots do, and were left out.",
    }
    nouns = {"rejected": "line", "files_outside_window": "file"}
    about = ["Only a page that a person navigated to counts as a view. Every other line is filtered."]
    about += [
        text.format(counted(counts[name], nouns.get(name, "session"))) for name, text in details.items() if counts[name]
    ]
    by_status = {"page view": counts["kept"], "could not be read": counts["rejected"], **counts["filtered_by_reason"]}
    chart = largest_counts("Lines by kind", f"of {counts['lines']:,} in all", by_status, len(by_status))
    return Section(topic=Topic.LINES, title="Where did my lines go?", paragraphs=about, charts=[chart])


def input_notes(parsed: ParsedLogs, settings: Settings) -> Iterator[str]:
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
    if any(file.quarters and not clocks.second_passes(file.quarters) for file in parsed.summary.files.values()):
        yield (
            "The clock repeated an hour when summer time ended, and the order of some lines does not show in which "
            "pass they were logged. They count in the first, so do not declare the second as a gap."
        )
    if n_views := counts.n_without_status:
        yield f"{n_views:,} page views come from lines with no status, so failed requests among them are counted."
    if parsed.whole.is_mixed:
        yield "Only some lines have agents, so in all of them visitors are told apart without the agent."
    for gap in settings.gaps if window.wanted(settings.logs) == window.ALWAYS else ():
        if gap.seconds[1] <= parsed.whole.span.start or gap.seconds[0] > parsed.whole.span.end:
            yield f"{described(gap)} lies outside these logs."


def _session_notes(counts: dict[str, Any], result: Sessionised) -> Iterator[str]:
    if counts["without_agent"]:
        robots = f" They may include robots, because {result.why_robots_stay}." if result.why_robots_stay else ""
        n_sessions = counted(counts["without_agent"], "session")
        yield f"The log has no user agent for {n_sessions}, so it does not show their device, browser or os.{robots}"
    if counts["sessions"] > counts["without_agent"] and not result.site.hosts:
        yield "No asset request has a referrer, so no referrer is known as internal. Set logs.site_hosts."
