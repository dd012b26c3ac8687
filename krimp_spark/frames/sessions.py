"""Log lines to sessions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from krimp_spark.engine.spark_partitions import Batches, SparkPartitions
from krimp_spark.logs import referrers
from krimp_spark.logs.parser import REASONS
from krimp_spark.logs.sessions import SessionRules, sessions_of
from krimp_spark.logs.views import Sifted, Tally, sift
from krimp_spark.progress import stage
from krimp_spark.settings import Gap, LogSettings

_TRAITS = "device string, browser string, os string"
_VIEWS = f"visitor long, time long, page string, referrer string, {_TRAITS}"
_SESSIONS = (
    "start long, end long, page_views long, entry_page string, exit_page string, pages array<string>, "
    f"pages_unknown array<string>, dwell map<string, double>, {_TRAITS}, referrer string, censored boolean"
)
# Computed from the requested pages, so a gap distorts them.
DERIVED_FROM_PAGES = ("start", "end", "page_views", "entry_page", "exit_page", "dwell", "censored")

Split = tuple[str, int]  # a file, and an offset in it


class Piece(NamedTuple):
    """Consecutive lines of one split."""

    split: Split
    first_position: int
    n_lines: int
    sifted: Sifted


class Census(NamedTuple):
    tally: Tally
    lines: Counter[Split]
    not_blank: Counter[str]  # by file
    rejected: Counter[str]  # by file
    first_positions: dict[Split, int]

    @classmethod
    def of(cls, piece: Piece) -> "Census":
        (file, _), tally = piece.split, piece.sifted.tally
        return cls(
            tally,
            Counter({piece.split: piece.n_lines}),
            Counter({file: piece.n_lines - tally.filtered["blank"]}),
            Counter({file: len(piece.sifted.rejected)}),
            {piece.split: piece.first_position},
        )

    def merge(self, other: "Census") -> "Census":
        self.lines.update(other.lines)
        self.not_blank.update(other.not_blank)
        self.rejected.update(other.rejected)
        for split, position in other.first_positions.items():
            self.first_positions[split] = min(position, self.first_positions.get(split, position))
        return self._replace(tally=self.tally.merge(other.tally))


class Sessionised(NamedTuple):
    sessions: DataFrame
    rejects: DataFrame  # file, line and reason, but no text: that could hold an address
    census: Census
    site_hosts: list[str]


def sessionise(lines: DataFrame, settings: LogSettings, gaps: tuple[Gap, ...] = ()) -> Sessionised:
    """`lines` is as `read_lines` gives it, and not empty. They are parsed once, and the result is persisted."""
    pieces = SparkPartitions.of(lines).stream(lambda batches: _pieces(batches, settings)).persisted()
    with stage("parse", "Parsing the logs"):
        census = pieces.map(Census.of).reduce(Census.merge)
    tally = census.tally
    site_hosts = list(settings.site_hosts) or referrers.infer_site_hosts(tally.asset_referrers)
    rules = SessionRules(
        60 * settings.idle_minutes,
        3600 * settings.max_session_hours,
        gaps,
        (tally.first_time, tally.last_time),
    )

    views = pieces.map(lambda piece: _labelled(piece.sifted.views, site_hosts)).to_frame(_VIEWS)
    # Within one second, a view that came from outside goes first; the rest is only there to be repeatable.
    ties = F.col("referrer") == referrers.INTERNAL, "page", "referrer"
    in_order = views.repartition("visitor").sortWithinPartitions("visitor", "time", *ties)
    sessions = SparkPartitions.of(in_order).stream(lambda batches: sessions_of(batches, rules)).to_frame(_SESSIONS)
    return Sessionised(_with_ids(sessions), _rejects(pieces, census), census, site_hosts)


def _pieces(batches: Batches, settings: LogSettings) -> Iterator[Piece]:
    for batch in filter(len, batches):
        files, splits = batch["file"], batch["split"].to_numpy()
        changes = np.array(pc.not_equal(files[1:], files[:-1]), bool) | (splits[1:] != splits[:-1])
        firsts = np.flatnonzero(np.append(True, changes)).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(batch)], strict=True):
            split = files[first].as_py(), int(splits[first])
            yield Piece(split, batch["position"][first].as_py(), end - first, sift(batch["line"][first:end], settings))


def _labelled(views: pa.RecordBatch, site_hosts: list[str]) -> pa.RecordBatch:
    hosts = views["referrer"]
    labels = pa.array([referrers.label(host, site_hosts) for host in hosts.dictionary.to_pylist()], pa.string())
    columns = {name: views[name] for name in views.column_names} | {"referrer": labels.take(hosts.indices)}
    return pa.record_batch(
        {
            name: cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
            for name, cells in columns.items()
        }
    )


def _with_ids(sessions: DataFrame) -> DataFrame:
    """An id is a hash of what the session did, and its rank among the sessions that did the same."""
    digest = F.xxhash64("start", "end", "page_views", "entry_page", "exit_page", "pages")
    others = "device", "browser", "os", "referrer", F.to_json("dwell")
    rank = F.row_number().over(Window.partitionBy("digest").orderBy(*others))
    return sessions.withColumn("digest", digest).select(
        F.format_string("%016x-%d", "digest", rank).alias("session_id"),
        F.timestamp_seconds("start").alias("start"),
        F.timestamp_seconds("end").alias("end"),
        *sessions.columns[2:],
    )


def _rejects(pieces: SparkPartitions[Piece], census: Census) -> DataFrame:
    shifts: dict[Split, int] = {}
    lines_before: Counter[str] = Counter()
    for split in sorted(census.lines):
        shifts[split] = 1 + lines_before[split[0]] - census.first_positions[split]
        lines_before[split[0]] += census.lines[split]

    def rows(piece: Piece) -> pa.RecordBatch:
        numbers = piece.sifted.rejected + piece.first_position + shifts[piece.split]
        file = pa.repeat(unquote(piece.split[0]), len(numbers))
        return pa.record_batch({"file": file, "line": numbers, "reason": pa.array(REASONS).take(piece.sifted.reasons)})

    return pieces.map(rows).to_frame("file string, line long, reason string")


def is_sessions(columns: Sequence[str]) -> bool:
    return {"pages", "pages_unknown", "entry_page"} <= set(columns)
