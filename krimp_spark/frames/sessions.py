"""Parsed logs to sessions."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from krimp_spark.engine.table import Source
from krimp_spark.engine.writing import Derived
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.frames.parsing import Parsed
from krimp_spark.frames.robots import robot_marker
from krimp_spark.logs import hosts, ids
from krimp_spark.logs.outages import outages
from krimp_spark.logs.pieces import Piece
from krimp_spark.logs.sessions import ORDER, SessionRules, sessions_of, with_own_keys
from krimp_spark.logs.views import VIEW
from krimp_spark.progress import stage
from krimp_spark.settings import Gap, Settings
from krimp_spark.texts import encoded_columns, per_line


def _fields(kind: T.DataType, names: str) -> list[T.StructField]:
    return [T.StructField(name, kind) for name in names.split()]


_LONG, _TEXT, _FLAG = T.LongType(), T.StringType(), T.BooleanType()
_VIEWS = [
    *_fields(_LONG, "visitor time"),
    *_fields(T.ByteType(), "kind"),
    *_fields(_TEXT, "traits page referrer"),
    *_fields(_FLAG, "is_internal"),
]
_PUBLISHED = [
    *_fields(T.TimestampType(), "start end"),
    *_fields(_LONG, "page_views"),
    *_fields(_TEXT, "entry_page exit_page"),
    *_fields(T.ArrayType(_TEXT), "pages pages_unknown"),
    *_fields(T.MapType(_TEXT, T.DoubleType()), "dwell"),
    *_fields(_TEXT, "device browser os referrer"),
    *_fields(_FLAG, "censored"),
]
_PRIVATE = [
    *_fields(_TEXT, "fate"),
    *_fields(_FLAG, "was_cut"),
    *_fields(_LONG, "assets robots_txt digest details"),
    *_fields(_FLAG, "is_filtered"),
]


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
            schema = T.StructType(_VIEWS + _fields(_LONG, "own_key"))
            views = views.sorted_by(("visitor", "time", "own_key"), schema, tally.kept)
            views = views.stream(lambda batches: map(encoded_columns, with_own_keys(batches, rules.idle)))
        views = views.sorted_by(ORDER, T.StructType(_VIEWS), tally.kept)
        sessions = views.stream(lambda batches: sessions_of(batches, rules)).map(ids.with_digests)
        in_order = sessions.sorted_by(ids.ORDER, T.StructType(_PUBLISHED + _PRIVATE), tally.kept)
        everything = in_order.stream(ids.with_ids).persisted()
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


def _rows(piece: Piece, site: hosts.Site) -> pa.RecordBatch:
    views, referrers = piece.sifted.views, site.referrers(piece.sifted.views)
    is_internal = per_line(referrers, np.array(pc.equal(referrers.dictionary, hosts.INTERNAL), bool), False)
    own = {name: views[name] for name in ("visitor", "time", "kind", "traits")}
    own |= {"page": site.pages(views), "referrer": referrers, "is_internal": is_internal}
    if "own_key" in views.schema.names:
        own["own_key"] = views["own_key"]
    return pa.record_batch(own)
