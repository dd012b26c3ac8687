"""The tables `sessions/` and `views/`, made of visitors' streams."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.dictionaries import compacted, distinct, plain_columns
from krimp_spark.logs.sessions import ids
from krimp_spark.logs.sessions.building import TIME, TRAITS, SessionRules, bounds, seconds_of, summarised
from krimp_spark.logs.sessions.channels import CAMPAIGN_COLUMNS
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import LAST_VIEW_KIND
from krimp_spark.logs.sessions.streams import Batches, shuffled
from krimp_spark.partitions.interface import Partitions
from krimp_spark.storage.writing import Output
from krimp_spark.tables.columns import with_columns

SESSIONS = pa.schema(
    {
        "session_id": pa.string(),
        **dict.fromkeys(["start", "end"], TIME),
        "page_views": pa.int64(),
        **dict.fromkeys(["entry_page", "exit_page"], pa.string()),
        **dict.fromkeys(["pages", "pages_unknown"], pa.list_(pa.string())),
        "dwell": pa.map_(pa.string(), pa.float64()),
        **dict.fromkeys([*TRAITS, "referrer"], pa.string()),
        "censored": pa.bool_(),
        "channel": pa.string(),
    }
)
VIEWS = pa.schema(
    {"session_id": pa.string(), "position": pa.int32(), "time": TIME}
    | {"page": pa.string(), "path": pa.string(), "dwell": pa.float64()}
)
_CARRIED = "visitor time page path traits referrer channel campaign origin server in_session is_first was_cut".split()  # noqa: SIM905


class SessionBatch(NamedTuple):
    sessions: pa.RecordBatch  # one that is left out has a `reason`
    views: pa.RecordBatch  # of those sessions, in the same order
    n_rows: Counter[Reason]  # the possible views by reason, also those that are in no session


def session_batches(streams: Batches, n_views: int, rules: SessionRules) -> Partitions[SessionBatch]:
    """`streams` have the columns that `with_sessions` adds."""
    return shuffled(streams.map(partial(_with_hashes, rules)), "hash", n_views).map(partial(_session_batch, rules))


def sessions_schema(has_campaigns: bool, has_visitor_ids: bool) -> pa.Schema:
    added = [*CAMPAIGN_COLUMNS * has_campaigns, *["visitor_id"] * has_visitor_ids]
    return pa.schema([*SESSIONS, *((name, pa.string()) for name in added)])


def sessions_table(schema: pa.Schema, reason: Reason = Reason.NONE) -> Output:
    """Return the table of the sessions that are kept, or of those that are left out for one reason."""

    def rows(batch: SessionBatch) -> list[pa.RecordBatch]:
        return [
            plain_columns(batch.sessions.select(schema.names).filter(batch.sessions["reason"].to_numpy() == reason))
        ]

    return Output(schema, rows)


def views_table(schema: pa.Schema = VIEWS) -> Output:
    def rows(batch: SessionBatch) -> list[pa.RecordBatch]:
        views, (firsts, lasts) = batch.views, bounds(batch.views["is_first"])
        sessions = np.repeat(np.arange(len(firsts), dtype=np.int32), lasts - firsts + 1)
        places, seconds = np.arange(len(views)), seconds_of(views)
        columns = {
            "session_id": pa.DictionaryArray.from_arrays(sessions, batch.sessions["session_id"]),
            "position": (1 + places - firsts[sessions]).astype(np.int32),
            "time": pa.array(seconds * 10**6, TIME),
            "dwell": pa.array(np.diff(seconds, append=seconds[-1:]).astype(float), mask=places == lasts[sessions]),
        }
        table = pa.record_batch({name: columns[name] if name in columns else views[name] for name in schema.names})
        kept = table.filter(views["reason"].to_numpy() == Reason.NONE)
        # A file's dictionaries must not hold what was left out.
        encoded = (field.name for field in kept.schema if pa.types.is_dictionary(field.type))
        return [with_columns(kept, {name: distinct(compacted(kept[name])) for name in encoded})]

    return Output(schema, rows)


def _with_hashes(rules: SessionRules, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the traces, leave out what starts outside the window, and give each view its session's hash."""
    kinds, reasons = rows["kind"].to_numpy(), np.array(rows["reason"])
    rows = rows.select([name for name in _CARRIED if name in rows.schema.names])
    in_session, hashes, starts = np.array(rows["in_session"]), np.array(rows["visitor"]), seconds_of(rows)
    views = rows.select(["time", "page", "is_first"]).filter(in_session)
    sessions = np.cumsum(np.array(views["is_first"])) - 1
    hashes[in_session] = ids.session_hashes(views).view(np.int64)[sessions]
    starts[in_session] = starts[np.array(rows["is_first"])][sessions]
    reasons[~rules.wanted.holds(starts)] = Reason.OUTSIDE
    rows = rows.append_column("hash", pa.array(hashes)).append_column("reason", pa.array(reasons))
    return rows.filter(kinds <= LAST_VIEW_KIND)


def _session_batch(rules: SessionRules, rows: pa.RecordBatch) -> SessionBatch:
    n_rows = +Counter(dict(zip(Reason, np.bincount(rows["reason"].to_numpy()).tolist(), strict=False)))
    views, session_ids = ids.ranked(rows.filter(rows["in_session"]), bool(rules.visitor_key))
    views = with_columns(views, {"page": distinct(views["page"])})
    return SessionBatch(summarised(views, rules).add_column(0, "session_id", session_ids), views, n_rows)
