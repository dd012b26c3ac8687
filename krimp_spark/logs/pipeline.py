"""`sessionise`: parse the lines, bring each visitor's views together, cut them into sessions, and give those ids."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.kernels.dictionaries import encoded_columns, in_order, per_line
from krimp_spark.logs.blocks import ParsedBlock
from krimp_spark.logs.parsing import ParsedLogs, parse_logs
from krimp_spark.logs.sessions import hosts, ids
from krimp_spark.logs.sessions.building import ORDER, SessionRules, sessions_of, with_own_keys
from krimp_spark.logs.sessions.outages import outages
from krimp_spark.logs.sessions.robots import robot_marker
from krimp_spark.logs.sessions.views import VIEW
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.partitions.shards import coalesced, sharded
from krimp_spark.settings.schema import Gap, Settings
from krimp_spark.storage.writing import Output

SESSIONS = pa.schema(
    {
        "session_id": pa.string(),
        **dict.fromkeys(["start", "end"], pa.timestamp("us", "UTC")),
        "page_views": pa.int64(),
        **dict.fromkeys(["entry_page", "exit_page"], pa.string()),
        **dict.fromkeys(["pages", "pages_unknown"], pa.list_(pa.string())),
        "dwell": pa.map_(pa.string(), pa.float64()),
        **dict.fromkeys(["device", "browser", "os", "referrer"], pa.string()),
        "censored": pa.bool_(),
    }
)
_VIEWS_PER_SHARD, _LEAST_SHARDS = 250_000, 4


class Sessionised(NamedTuple):
    parsed: ParsedLogs
    sessions: Partitions[pa.RecordBatch]  # all of them; those to be left out have a `filter_reason`
    site: hosts.Site
    why_robots_stay: str | None  # why robots could not be told among the sessions without an agent, if they could not


def sessionise(engine: Engine, sources: Sequence[Any], settings: Settings) -> Sessionised:
    """Turn logs into sessions. The parsed lines stay cached, and the sessions are built whenever they are read."""
    with stage("parse", "Parsing the logs"):
        parsed = parse_logs(engine, sources, settings.logs)
    site = hosts.Site.of(settings.logs, parsed.summary.counts.hosts, parsed.summary.counts.asset_referrers)
    with stage("sessions", "Building sessions"):
        sessions = _build_sessions(parsed, site, settings)
    if not parsed.is_mixed:
        return Sessionised(parsed, sessions, site, "too few lines have an agent to learn from")
    sessions = sessions.cache()
    try:
        with stage("robots", "Telling robots where there are no agents"):
            return Sessionised(parsed, sessions.map(robot_marker(sessions, settings.seed)), site, None)
    except TooLittleData as why:
        return Sessionised(parsed, sessions, site, str(why))


def sessions_table(filter_reason: str | None = None) -> Output:
    """Return the table of the sessions that are kept, or of those that are left out for one reason."""

    def rows(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
        is_wanted = pc.is_in(batch["filter_reason"], pa.array([filter_reason], pa.string()))
        return [batch.select(SESSIONS.names).filter(is_wanted)]

    return Output(SESSIONS, rows)


def undeclared_outages(result: Sessionised, declared: tuple[Gap, ...]) -> list[Gap]:
    site = result.site

    def views(block: ParsedBlock) -> pa.RecordBatch:
        rows = block.classified.views
        return pa.record_batch({"time": rows["time"], "page": site.pages(rows)}).filter(rows["kind"].to_numpy() == VIEW)

    with stage("outages", "Looking for outages"):
        return outages(result.parsed.blocks.map(views), declared)


def _build_sessions(parsed: ParsedLogs, site: hosts.Site, settings: Settings) -> Partitions[pa.RecordBatch]:
    counts, rules = parsed.summary.counts, SessionRules.of(settings.logs, settings.gaps, parsed.logged)
    views = parsed.blocks.map(partial(_views, site))
    if settings.logs.has_own_keys:
        if counts.kept and not counts.n_with_own_key:
            raise InputError(
                f"No page view has the visitor key {settings.logs.visitor}. Check logs.visitor against the format."
            )
        by_address = _sorted(views, ("visitor", "time", "own_key"), counts.kept)
        views = by_address.map(lambda rows: encoded_columns(with_own_keys(rows, rules.idle)))
    sessions = _sorted(views, ORDER, counts.kept).stream(partial(sessions_of, rules=rules))
    return _sorted(sessions.map(ids.with_hashes), ids.ORDER, counts.kept).map(ids.with_ids)


def _views(site: hosts.Site, block: ParsedBlock) -> pa.RecordBatch:
    """Name a block's pages and referrers, which can be done only once the site's hosts are known."""
    views, referrers = block.classified.views, site.referrers(block.classified.views)
    is_internal = per_line(referrers, np.array(pc.equal(referrers.dictionary, hosts.INTERNAL), bool), False)
    kept = {
        name: views[name] for name in ("visitor", "time", "kind", "traits", "own_key") if name in views.schema.names
    }
    return pa.record_batch(kept | {"page": site.pages(views), "referrer": referrers, "is_internal": is_internal})


def _sorted(batches: Partitions[pa.RecordBatch], names: Sequence[str], n_views: int) -> Partitions[pa.RecordBatch]:
    """Shuffle rows so that those with the same first key, which is a hash, meet in one sorted batch."""
    n_shards = _LEAST_SHARDS * (1 + n_views // (_LEAST_SHARDS * _VIEWS_PER_SHARD))
    shards = sharded(batches.stream(coalesced), lambda rows: rows[names[0]].to_numpy().view(np.uint64) >> 8, n_shards)
    return shards.map(lambda shard: in_order(shard[1], names))
