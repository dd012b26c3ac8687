"""What is said of the losses and the renames that were found in a log."""

import json
from collections.abc import Iterator
from typing import Any

from krimp_spark.logs.repair.finding import Finding, Findings


def finding_metrics(findings: Findings) -> dict[str, Any]:
    return {
        "outages": [each.gap.model_dump(mode="json") | {"sign": each.sign} for each in findings.losses],
        "missing_sources": sorted({each.source for each in findings.losses if each.source}),
        "renames": [
            {"old": old, "new": new, "time": gap.model_dump(mode="json")["start"]} for old, new, gap in findings.renames
        ],
    }


def finding_notes(findings: Findings) -> Iterator[str]:
    for old, new, gap in findings.renames:
        when = f"{gap.start:%Y-%m-%d %H:%M} UTC"
        yield f"The section {_printable(old)} was renamed to {_printable(new)} at {when}. That is no loss."
    for missing in (each for each in findings.losses if each.source):
        when = f"{missing.gap.start:%Y-%m-%d %H:%M} to {missing.gap.end:%Y-%m-%d %H:%M} UTC"
        yield f"The source {_printable(missing.source)} has delivered no lines for {when}. Run again once it has."
    if findings.losses:
        yield (
            "The log shows signs of losses that nobody declared. Nothing was filled there. If those requests were "
            f"served but not logged, put this in your settings:\n{''.join(map(_as_toml, findings.losses))}"
        )


def _as_toml(finding: Finding) -> str:
    gap = finding.gap
    settings = [f"start = {gap.start:%Y-%m-%dT%H:%M:%SZ}", f"end = {gap.end:%Y-%m-%dT%H:%M:%SZ}"]
    settings += [f"paths = {_printable(json.dumps(gap.paths, ensure_ascii=False))}"] * bool(gap.paths)
    settings += [f"lost = {gap.share:g}", *[f'unit = "{gap.unit}"'] * (gap.unit != "line")]
    return f"\n[[gaps]]  # {finding.sign}\n" + "".join(f"{line}\n" for line in settings)


def _printable(text: str) -> str:
    """Escape, as TOML does, the characters that a terminal would obey."""
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
