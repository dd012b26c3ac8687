"""Parsed logs to sessions."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from krimp_spark.engine.table import Source
from krimp_spark.engine.writing import Derived
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.frames.parsing import Parsed
from krimp_spark.frames.robots import robot_marker
from krimp_spark.kernels.dictionaries import encoded_columns, in_order, per_line
from krimp_spark.logs.pieces import Piece
from krimp_spark.logs.sessions import hosts, ids
from krimp_spark.logs.sessions.building import ORDER, SessionRules, sessions_of, with_own_keys
from krimp_spark.logs.sessions.outages import outages
from krimp_spark.logs.sessions.views import VIEW
from krimp_spark.partitions.progress import stage
from krimp_spark.partitions.shards import enlarged, sharded
from krimp_spark.settings.schema import Gap, Settings


def _fields(kind: T.DataType, names: str) -> list[T.StructField]:
    return [T.StructField(name, kind) for name in names.split()]


_LONG, _TEXT, _FLAG = T.LongType(), T.StringType(), T.BooleanType()
_PUBLISHED = [
    *_fields(T.TimestampType(), "start end"),
    *_fields(_LONG, "page_views"),
    *_fields(_TEXT, "entry_page exit_page"),
    *_fields(T.ArrayType(_TEXT), "pages pages_unknown"),
    *_fields(T.MapType(_TEXT, T.DoubleType()), "dwell"),
    *_fields(_TEXT, "device browser os referrer"),
    *_fields(_FLAG, "censored"),
]
_GROUP_VIEWS, _LEAST_GROUPS = 250_000, 4


class Sessionised(NamedTuple):
    everything: Source  # persisted, and with a `fate`, which is null unless the session is filtered
    site: hosts.Site
    why_robots_stay: str | None


def sessionise(parsed: Parsed, settings: Settings) -> Sessionised:
    tally, logs = parsed.census.tally, settings.logs
    if logs.has_own_keys and tally.kept and not tally.views["with own key"]:
        raise InputError(
            f"No page view has the visitor key {logs.visitor}. Check logs.visitor against the log's format."
        )
    inferred = {*hosts.frequent_hosts(tally.asset_referrers), *hosts.frequent_hosts(tally.hosts)}
    main_host = hosts.main_host(tally.hosts) if logs.main_host is None else logs.main_host
    site = hosts.Site(list(logs.site_hosts) or sorted(inferred), main_host)
    rules = SessionRules.of(logs, settings.gaps, tally.logged.hull(parsed.logs.unread))

    with stage("sessions", "Building sessions"):
        views: Source = parsed.pieces.map(lambda piece: _rows(piece, site))
        if logs.has_own_keys:
            by_address = _sorted(views, ("visitor", "time", "own_key"), tally.kept)
            views = by_address.map(lambda rows: encoded_columns(with_own_keys(rows, rules.idle)))
        sessions = _sorted(views, ORDER, tally.kept).stream(partial(sessions_of, rules=rules))
        everything = _sorted(sessions.map(ids.with_digests), ids.ORDER, tally.kept).map(ids.with_ids).persisted()
    if not parsed.is_mixed:
        return Sessionised(everything, site, "too few lines have an agent to learn from")
    try:
        with stage("robots", "Telling robots where there are no agents"):
            return Sessionised(everything.map(robot_marker(everything, settings.seed)), site, None)
    except TooLittleData as why:
        return Sessionised(everything, site, str(why))


def published(fate: str | None = None) -> Derived:
    schema = T.StructType([*_fields(_TEXT, "session_id"), *_PUBLISHED])

    def rows(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
        return [batch.select(schema.names).filter(pc.is_in(batch["fate"], pa.array([fate], pa.string())))]

    return Derived(schema, rows)


def undeclared_outages(parsed: Parsed, site: hosts.Site, declared: tuple[Gap, ...]) -> list[Gap]:
    def views(piece: Piece) -> pa.RecordBatch:
        rows = piece.sifted.views
        return pa.record_batch({"time": rows["time"], "page": site.pages(rows)}).filter(rows["kind"].to_numpy() == VIEW)

    return outages(parsed.pieces.map(views), declared)


def _sorted(batches: Source, names: Sequence[str], n_views: int) -> Source:
    """Rows with the same first key, which is a hash, meet in one batch."""
    n_groups = _LEAST_GROUPS * (1 + n_views // (_LEAST_GROUPS * _GROUP_VIEWS))
    groups = sharded(batches.stream(enlarged), lambda rows: rows[names[0]].to_numpy().view(np.uint64) >> 8, n_groups)
    return cast(Source, groups.map(lambda group: in_order(group[1], names)))


def _rows(piece: Piece, site: hosts.Site) -> pa.RecordBatch:
    views, referrers = piece.sifted.views, site.referrers(piece.sifted.views)
    is_internal = per_line(referrers, np.array(pc.equal(referrers.dictionary, hosts.INTERNAL), bool), False)
    own = {name: views[name] for name in ("visitor", "time", "kind", "traits")}
    own |= {"page": site.pages(views), "referrer": referrers, "is_internal": is_internal}
    if "own_key" in views.schema.names:
        own["own_key"] = views["own_key"]
    return pa.record_batch(own)
