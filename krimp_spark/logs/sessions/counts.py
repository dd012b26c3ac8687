"""Counts of sessions, for the summary and the report."""

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.dictionaries import counted
from krimp_spark.logs.sessions.building import seconds_of
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.tables import SessionBatch

_KINDS = "sessions", "in_gaps", "without_agent", "cut"


@dataclass
class SessionCounts:
    """`by_hour` counts the kept sessions of each kind, and the "added_views" of a repair.

    The others count sessions, and views, by their reason.
    """

    by_hour: dict[str, Counter[int]] = field(
        default_factory=lambda: {kind: Counter() for kind in (*_KINDS, "added_views")}
    )
    by_reason: Counter[Reason] = field(default_factory=Counter)
    views_by_reason: Counter[Reason] = field(default_factory=Counter)
    sessions_by_origin: Counter[str] = field(default_factory=Counter)
    views_by_origin: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, batch: SessionBatch) -> SessionCounts:
        sessions, reasons = batch.sessions, batch.sessions["reason"].to_numpy()
        counts = cls(by_reason=Counter(dict(zip(Reason, np.bincount(reasons).tolist(), strict=False))))
        counts.views_by_reason, hours = batch.n_rows, np.array(sessions["start"].cast(pa.int64())) // 3_600_000_000
        in_gap = np.array(sessions["pages_unknown"].value_lengths()) > 0
        for kind, applies in zip(
            _KINDS, (True, in_gap, sessions["device"].is_null(), sessions["was_cut"]), strict=True
        ):
            distinct, sizes = np.unique(hours[(reasons == Reason.NONE) & np.array(applies)], return_counts=True)
            counts.by_hour[kind].update(dict(zip(distinct.tolist(), sizes.tolist(), strict=True)))
        if "origin" in sessions.schema.names:  # only a repair needs more
            is_kept = batch.views["reason"].to_numpy() == Reason.NONE
            is_added = is_kept & np.array(pc.not_equal(batch.views["origin"], "logged"))
            distinct, sizes = np.unique(seconds_of(batch.views)[is_added] // 3600, return_counts=True)
            counts.by_hour["added_views"].update(dict(zip(distinct.tolist(), sizes.tolist(), strict=True)))
            counts.sessions_by_origin = counted(sessions["origin"].filter(reasons == Reason.NONE).dictionary_encode())
            counts.views_by_origin = counted(batch.views["origin"].filter(is_kept))
        return counts

    def merge(self, other: SessionCounts) -> SessionCounts:
        by_hour = {kind: own + other.by_hour[kind] for kind, own in self.by_hour.items()}
        return SessionCounts(by_hour, *(getattr(self, own.name) + getattr(other, own.name) for own in fields(self)[1:]))
