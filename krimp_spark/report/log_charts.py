"""The sections that show what became of a log's lines, and what it had lost."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.report.content import Section, counts, lines, table
from krimp_spark.settings.logs import Gap

_MOST_POINTS = 200
_SERIES = {"sessions": "all", "in_gaps": "in a declared gap", "without_agent": "without an agent"}
_WHEN = "%Y-%m-%d %H:%M"


def lines_by_status(figures: Mapping[str, Any]) -> Section:
    by_status = {"kept as page views": figures["kept"], "rejected": figures["rejected"]}
    by_status |= {f"filtered: {reason}": count for reason, count in figures["filtered_by_reason"].items()}
    about = ["rejects/ gives the file, the line and the reason of each rejected one."] if figures["rejected"] else []
    return Section(title="Where the lines went", paragraphs=about, charts=[counts("Lines", by_status)])


def losses(found: SessionCounts, declared: Sequence[Gap], outages: Sequence[Gap]) -> Section:
    hours = found.by_hour["sessions"]
    first, n_hours = min(hours, default=0), max(hours, default=0) - min(hours, default=0) + 1
    width, charts = -(-n_hours // _MOST_POINTS), []
    if n_hours > 1:
        starts = range(first, first + n_hours, width)
        series = {
            label: np.bincount((np.array(list(own)) - first) // width, list(own.values()), len(starts))
            for kind, label in _SERIES.items()
            if (own := found.by_hour[kind])
        }
        labels = (f"{datetime.fromtimestamp(3600 * hour, UTC):{_WHEN}}" for hour in starts)
        charts.append(
            lines(f"Sessions that start in {'each hour' if width == 1 else f'{width} hours'} (UTC)", labels, series)
        )
    rows = [
        [
            ", ".join(gap.paths) or "the whole site",
            *(f"{end.astimezone(UTC):{_WHEN}}" if end else "always" for end in (gap.start, gap.end)),
            how,
        ]
        for gaps, how in ((declared, "declared"), (outages, "found, and not filled"))
        for gap in gaps
    ]
    charts += [table("Gaps", ["Pages", "From (UTC)", "Until", "Status"], rows)] if rows else []
    about = [] if rows else ["No gap was declared, and the log shows no sign of one."]
    return Section(title="What was missing, and when", paragraphs=about, charts=charts)
