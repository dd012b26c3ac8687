"""Parsed logs to sessions."""

from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.errors import InputError
from krimp_spark.frames.parsing import Parsed
from krimp_spark.frames.robots import with_robots_imputed
from krimp_spark.logs import hosts
from krimp_spark.logs.census import Piece
from krimp_spark.logs.outages import outages
from krimp_spark.logs.sessions import SessionRules, sessions_of
from krimp_spark.logs.variables import visitor_names
from krimp_spark.logs.views import VIEW
from krimp_spark.progress import stage
from krimp_spark.settings import Gap, Settings

_VIEWS = "visitor long, time long, kind byte, page string, traits string, referrer string"
_SESSIONS = (
    "start long, end long, page_views long, entry_page string, exit_page string, pages array<string>, "
    "pages_unknown array<string>, dwell map<string, double>, device string, browser string, os string, "
    "referrer string, censored boolean, fate string, was_cut boolean, assets long, robots_txt long"
)
_PRIVATE_COLUMNS = "fate", "was_cut", "assets", "robots_txt"


class Sessionised(NamedTuple):
    everything: DataFrame  # with a `fate`, which is null unless the session is filtered
    site: hosts.Site
    why_robots_stay: str | None


def sessionise(parsed: Parsed, settings: Settings) -> Sessionised:
    tally, logs = parsed.census.tally, settings.logs
    if visitor_names(logs.visitor) and tally.kept and not tally.views["with own key"]:
        raise InputError(
            f"No page view has the visitor key {logs.visitor}. Check logs.visitor against the log's format."
        )
    site = hosts.Site(
        list(logs.site_hosts)
        or sorted({*hosts.frequent_hosts(tally.asset_referrers), *hosts.frequent_hosts(tally.hosts)}),
        hosts.main_host(tally.hosts) if logs.main_host is None else logs.main_host,
    )
    rules = SessionRules.of(logs, settings.gaps, tally.logged.hull(parsed.logs.unread))

    views = parsed.pieces.map(lambda piece: _rows(piece, site)).to_frame(_VIEWS)
    # At one instant, a view that came from outside goes first; the rest is only there to be repeatable.
    ties = F.col("referrer") == hosts.INTERNAL, "page", "referrer", "traits", "kind"
    in_order = views.repartition("visitor").sortWithinPartitions("visitor", "time", *ties)
    sessions = SparkPartitions.of(in_order).stream(lambda batches: sessions_of(batches, rules)).to_frame(_SESSIONS)
    if not parsed.is_mixed:
        return Sessionised(_with_ids(sessions), site, "too few lines have an agent to learn from")
    with stage("robots", "Telling robots where there are no agents"):
        everything, why_robots_stay = with_robots_imputed(_with_ids(sessions), settings.seed)
    return Sessionised(everything, site, why_robots_stay)


def published(everything: DataFrame, fate: str | None = None) -> DataFrame:
    return everything.where(F.col("fate").eqNullSafe(F.lit(fate))).drop(*_PRIVATE_COLUMNS)


def undeclared_outages(parsed: Parsed, site: hosts.Site, declared: tuple[Gap, ...]) -> list[Gap]:
    def views(piece: Piece) -> pa.RecordBatch:
        rows = piece.sifted.views
        return pa.record_batch({"time": rows["time"], "page": site.pages(rows)}).filter(rows["kind"].to_numpy() == VIEW)

    return outages(parsed.pieces.map(views), declared)


def _rows(piece: Piece, site: hosts.Site) -> pa.RecordBatch:
    views = piece.sifted.views
    texts = {"page": site.pages(views), "traits": views["traits"], "referrer": site.referrers(views)}
    numbers = {name: views[name] for name in ("visitor", "time", "kind")}
    return pa.record_batch(numbers | {name: cells.dictionary_decode() for name, cells in texts.items()})


def _with_ids(sessions: DataFrame) -> DataFrame:
    """An id is a hash of what the session did, and its rank among the sessions that did the same."""
    digest = F.xxhash64("start", "end", "page_views", "entry_page", "exit_page", "pages")
    others = "fate", "device", "browser", "os", "referrer", F.to_json("dwell"), "assets", "robots_txt"
    rank = F.row_number().over(Window.partitionBy("digest").orderBy(*others))
    return sessions.withColumn("digest", digest).select(
        F.format_string("%016x-%d", "digest", rank).alias("session_id"),
        F.timestamp_seconds("start").alias("start"),
        F.timestamp_seconds("end").alias("end"),
        *sessions.columns[2:],
    )
