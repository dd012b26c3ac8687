"""Counts of sessions, for the summary and the report."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

_KINDS = "sessions", "in_gaps", "without_agent", "cut"


@dataclass
class SessionCounts:
    """`by_hour` counts the kept sessions of each kind. The others go by filter reason, which is None if kept."""

    by_hour: dict[str, Counter[int]] = field(default_factory=lambda: {kind: Counter() for kind in _KINDS})
    by_reason: Counter[str | None] = field(default_factory=Counter)
    views_by_reason: Counter[str | None] = field(default_factory=Counter)

    @classmethod
    def of(cls, sessions: pa.RecordBatch) -> "SessionCounts":
        counts, is_kept = cls(), np.array(sessions["filter_reason"].is_null())
        hours = np.array(sessions["start"].cast(pa.int64())) // 3_600_000_000
        flags = (
            True,
            np.array(sessions["pages_unknown"].value_lengths()) > 0,
            sessions["device"].is_null(),
            sessions["was_cut"],
        )
        for kind, applies in zip(_KINDS, flags, strict=True):
            distinct, sizes = np.unique(hours[is_kept & np.array(applies)], return_counts=True)
            counts.by_hour[kind].update(dict(zip(distinct.tolist(), sizes.tolist(), strict=True)))
        groups = pa.table(sessions.select(["filter_reason", "page_views"])).group_by("filter_reason", use_threads=False)
        for row in groups.aggregate([("page_views", "count"), ("page_views", "sum")]).to_pylist():
            counts.by_reason[row["filter_reason"]] = row["page_views_count"]
            counts.views_by_reason[row["filter_reason"]] = row["page_views_sum"]
        return counts

    def merge(self, other: "SessionCounts") -> "SessionCounts":
        by_hour = {kind: own + other.by_hour[kind] for kind, own in self.by_hour.items()}
        return SessionCounts(by_hour, self.by_reason + other.by_reason, self.views_by_reason + other.views_by_reason)
