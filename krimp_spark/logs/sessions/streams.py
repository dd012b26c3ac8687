"""Each visitor's requests, brought together in the order of time, with duplicates and background calls marked."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Words
from krimp_spark.kernels.dictionaries import codes_of, in_order, per_line, shared_dictionary
from krimp_spark.kernels.hashing import combined
from krimp_spark.kernels.randomness import text_hashes
from krimp_spark.logs.sessions import duplicates, navigation
from krimp_spark.logs.sessions.channels import channels_of
from krimp_spark.logs.sessions.hosts import INTERNAL, Site
from krimp_spark.logs.sessions.pages import pages_of
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import LAST_VIEW_KIND, clock_of
from krimp_spark.logs.sessions.views import LineCounts
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.shards import coalesced, sharded
from krimp_spark.settings.logs import LogSettings
from krimp_spark.tables.columns import with_columns

Batches = Partitions[pa.RecordBatch]
# At one instant, a view that came from outside goes first, and traces go last. The rest makes the order repeatable.
ORDER = "visitor", "time", "precedence", "path", "line", "source", "kind"
_VIEWS_PER_SHARD, _LEAST_SHARDS = 125_000, 4


def visitor_streams(parsed: Batches, counts: LineCounts, site: Site, settings: LogSettings) -> Batches:
    """Give batches of the rows that `rows.py` describes, with `page`. Each has all rows of its visitors, in ORDER."""
    if settings.has_own_keys and counts.kept and not counts.n_with_own_key:
        raise InputError(f"No page view has the visitor key {settings.visitor}. Check logs.visitor against the format.")
    rows = parsed.map(partial(named_rows, site, bool(counts.n_with_id)))
    if counts.n_with_id:
        rows = shuffled(rows, "request_id", counts.kept).map(_with_layers_marked)
    if settings.has_own_keys:
        rows = shuffled(rows, "visitor", counts.kept).map(partial(with_own_keys, idle=60_000 * settings.idle_minutes))
    return shuffled(rows, "visitor", counts.kept).map(partial(judged, settings=settings))


def shuffled(batches: Batches, key: str, n_views: int) -> Batches:
    """Bring the rows with the same `key`, which is a hash, into one batch."""
    n_shards = _LEAST_SHARDS * (1 + n_views // (_LEAST_SHARDS * _VIEWS_PER_SHARD))
    batches = batches.stream(partial(coalesced, n_shards=n_shards))
    shards = sharded(batches, lambda rows: _words(rows, key) >> np.uint64(8), n_shards)
    return shards.map(lambda shard: shard[1])


def named_rows(site: Site, has_ids: bool, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Name a block's paths and referrers, and choose its visitors. That can be done only once the site is known."""
    names, referrers = rows.schema.names, site.referrers(rows)
    is_internal = per_line(referrers, np.array(pc.equal(referrers.dictionary, INTERNAL), bool), False)
    is_trace, sources = rows["kind"].to_numpy() > LAST_VIEW_KIND, site.sources(rows, is_internal)
    columns = {
        "visitor": rows["relayed_visitor" if site.is_relayed and "relayed_visitor" in names else "visitor"],
        **{name: rows[name] for name in ("time", "kind", "count", "line", "before", "after", "traits")},
        **{name: rows[name] for name in ("own_key", "campaign", "server") if name in names},
        "path": site.paths(rows),
        "source": sources,
        "referrer": referrers,
        "channel": channels_of(referrers, rows["tagged_channel"].to_numpy()),
        "precedence": np.where(is_trace, 2, is_internal).astype(np.int8),
        "reason": np.zeros(len(rows), np.int8),
    }
    if has_ids:  # a row without an id gets one of its own, which spreads such rows over the shards
        ids = _words(rows, "request_id") if "request_id" in names else np.zeros(len(rows), np.uint64)
        of_request = combined(ids, per_line(rows["path"], text_hashes(rows["path"].dictionary), 0))
        columns |= {"request_id": np.where(ids, of_request, _words(rows, "visitor")).view(np.int64), "has_id": ids != 0}
    return pa.record_batch(columns)


def with_own_keys(rows: pa.RecordBatch, idle: int) -> pa.RecordBatch:
    """Give rows their own keys as visitors. `idle` is in milliseconds.

    A first view has no cookie yet, so one without a key takes the next that its address shows within the idle time.
    """
    rows = in_order(rows, ("visitor", "time", "own_key"))
    visitors, keys, clock = rows["visitor"].to_numpy(), rows["own_key"].to_numpy(), clock_of(rows)
    keyed = np.minimum.accumulate(np.where(keys != 0, np.arange(len(rows)), len(rows) - 1)[::-1])[::-1]
    takes = (keys[keyed] != 0) & (clock[keyed] - clock <= idle)
    return with_columns(rows.drop_columns("own_key"), {"visitor": pa.array(np.where(takes, keys[keyed], visitors))})


def judged(rows: pa.RecordBatch, settings: LogSettings) -> pa.RecordBatch:
    """Sort some visitors' rows, and give a reason to each possible view that turns out to be none."""
    rows = in_order(rows, ORDER)
    is_copy = duplicates.are_copies(*(_words(rows, name) for name in ("line", "before", "after")))
    reasons, (paths, sources) = rows["reason"].to_numpy(), shared_dictionary(rows["path"], rows["source"])
    # Where ids have already shown the copies of a line, its contexts would only pick another copy to keep.
    is_copy[is_copy] = ~np.isin(rows["line"].filter(is_copy), rows["line"].filter(reasons > 0))
    reasons = np.where(is_copy, Reason.DUPLICATE, reasons)
    stream = navigation.Stream(clock_of(rows), np.array(rows["kind"]), codes_of(paths), codes_of(sources))
    reasons = navigation.judged(stream, reasons.astype(np.int8), len(paths.dictionary), 60_000 * settings.idle_minutes)
    rows = with_columns(rows, {"path": paths, "source": sources, "reason": pa.array(reasons)})
    return rows.drop_columns(["line", "before", "after", "precedence"]).append_column("page", pages_of(paths, settings))


def _with_layers_marked(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Of the lines with one id and path, keep the earliest of those that tell most: it is the outermost layer's."""
    n_unknown = sum(np.array(rows[name].is_null(), np.int8) for name in ("traits", "referrer"))
    rows = in_order(rows.append_column("n_unknown", pa.array(n_unknown)), ("request_id", "n_unknown", "time", "line"))
    is_copy = duplicates.are_later_layers(_words(rows, "request_id"), rows["time"].to_numpy()) & np.array(
        rows["has_id"]
    )
    marked = with_columns(rows, {"reason": pa.array((Reason.DUPLICATE * is_copy).astype(np.int8))})
    return marked.drop_columns(["request_id", "has_id", "n_unknown"])


def _words(rows: pa.RecordBatch, name: str) -> Words:
    return rows[name].to_numpy().view(np.uint64)
