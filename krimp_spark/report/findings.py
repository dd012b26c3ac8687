"""What is said of a log's losses: those that were declared, and the losses and renames that were found."""

import json
from collections.abc import Iterator, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from krimp_spark.logs.repair.finding import Finding, Findings
from krimp_spark.report.wording import counted, listed
from krimp_spark.settings.logs import Gap

_MOST_NAMED = 3


def finding_metrics(findings: Findings) -> dict[str, Any]:
    return {
        "outages": [each.gap.model_dump(mode="json") | {"sign": each.sign} for each in findings.losses],
        "missing_sources": sorted({each.source for each in findings.losses if each.source}),
        "renames": [
            {"old": old, "new": new, "time": gap.model_dump(mode="json")["start"]} for old, new, gap in findings.renames
        ],
    }


def finding_notes(findings: Findings) -> Iterator[str]:
    """A loss's note is one sentence, and then the settings that declare it."""
    for finding in findings.losses:
        if finding.source:
            advice = f"Nothing has come from {_printable(finding.source)}. Run again once it has, or else"
        else:
            advice = f"{finding.sign.capitalize()}. If those requests were served but not logged,"
        yield f"{advice} add this to the file that you pass as --config:\n{_as_toml(finding)}"
    for old, new, gap in findings.renames:
        when = f"{gap.start:%Y-%m-%d %H:%M} UTC"
        yield f"The section {_printable(old)} was renamed to {_printable(new)} at {when}. That is no loss."


def what_was_lost(gap: Gap) -> str:
    """Return a phrase such as "33% of the lines under /shop/*"."""
    share = "all" if gap.share == 1 else f"{gap.share:.0%} of the" if gap.share < 1 else "some of the"
    pages = "" if gap.whole_site else f" for {_printable(listed(gap.paths, _MOST_NAMED))}"
    return f"{share} {gap.unit}s{pages}"


def losses_in_words(gaps: Sequence[Gap], zone: str) -> str:
    """Return a phrase that says what the first few gaps lost, and when."""

    def when(gap: Gap) -> str:
        if not (gap.start and gap.end):
            return "throughout"
        start, end = (each.astimezone(ZoneInfo(zone)) for each in (gap.start, gap.end))
        until = f"{end:%H:%M}" if end.date() == start.date() else f"{end.day} {end:%b %H:%M}"
        return f"from {start.day} {start:%b %Y %H:%M} to {until} {zone}"

    phrases = [f"{what_was_lost(gap)} {when(gap)}" for gap in gaps[:_MOST_NAMED]]
    phrases += [f"lines in {counted(len(gaps) - _MOST_NAMED, 'more period')}"] * (len(gaps) > _MOST_NAMED)
    return ", and ".join(phrases)


def _as_toml(finding: Finding) -> str:
    gap = finding.gap
    settings = ["[[gaps]]", f"start = {gap.start:%Y-%m-%dT%H:%M:%SZ}", f"end = {gap.end:%Y-%m-%dT%H:%M:%SZ}"]
    settings += [f"paths = {_printable(json.dumps(gap.paths, ensure_ascii=False))}"] * bool(gap.paths)
    settings += [f"lost = {gap.share:g}"] * (gap.share < 1) + [f'unit = "{gap.unit}"'] * (gap.unit != "line")
    return "\n".join(settings)


def _printable(text: str) -> str:
    """Escape, as TOML does, the characters that a terminal would obey."""
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
