"""Sorting every line into kept, filtered or rejected. The kept ones are the page views."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Ints, Words
from krimp_spark.kernels.dictionaries import compacted, counted, most_frequent, per_line, relabelled, with_labels
from krimp_spark.kernels.hashing import combined
from krimp_spark.kernels.randomness import text_hashes
from krimp_spark.logs import window
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.parser import BLANK, COMMENT, NO_STATUS, READ, Requests, parse
from krimp_spark.logs.sessions import pages, visitors
from krimp_spark.logs.sessions.agents import classify, spelt_out
from krimp_spark.logs.sessions.hosts import host_name, served_host
from krimp_spark.settings.schema import LogSettings

OUTSIDE, ROBOT = "outside the window", "robot"
# The kinds of row among the views. All but the first are there only to tell robots by.
VIEW, ROBOTS_VIEW, ASSET, ROBOTS_TXT, _NO_ROW = range(5)
_LEAST_SHARE_TO_MIX = 0.005


@dataclass
class LineCounts:
    """Counts over some lines. Those of two parts merge into the whole's."""

    kept: int = 0
    filtered: Counter[str] = field(default_factory=Counter)  # by reason
    logged: window.Span = window.NEVER
    # These four count page views, robots' included.
    n_with_agent: int = 0
    n_without_agent: int = 0
    n_with_own_key: int = 0
    n_without_status: int = 0
    asset_referrers: Counter[str] = field(default_factory=Counter)
    hosts: Counter[str] = field(default_factory=Counter)
    busiest: Counter[int] = field(default_factory=Counter)  # at least so many views come from each of these clients

    def merge(self, other: "LineCounts") -> "LineCounts":
        return LineCounts(
            self.kept + other.kept,
            self.filtered + other.filtered,
            self.logged.hull(other.logged),
            self.n_with_agent + other.n_with_agent,
            self.n_without_agent + other.n_without_agent,
            self.n_with_own_key + other.n_with_own_key,
            self.n_without_status + other.n_without_status,
            most_frequent(self.asset_referrers + other.asset_referrers, ""),
            most_frequent(self.hosts + other.hosts, ""),
            Counter(dict((self.busiest + other.busiest).most_common(8))),
        )

    @property
    def mixes_formats(self) -> bool:
        """Whether a good many lines have agents, and a good many have none."""
        counts = self.n_with_agent, self.n_without_agent
        return min(counts) > _LEAST_SHARE_TO_MIX * sum(counts)


class ParseOptions(NamedTuple):
    settings: LogSettings
    directive: str = ""  # the W3C #Fields in force
    is_mixed: bool = False  # then agents are no part of a visitor's key, and what tells robots is kept


class Classified(NamedTuple):
    views: pa.RecordBatch  # visitor, time, kind; dictionary-encoded page, traits, referrer and host; perhaps own_key
    rejected: Ints  # places in the batch
    reasons: pa.Array  # beside `rejected`
    hashes: Ints  # of each line's request, or 0 if it has none; they show which files are copies
    counts: LineCounts


class _Lines(NamedTuple):
    """What is known of each line of a batch. Texts are dictionary-encoded."""

    outcome: Ints
    time: Ints
    status: Ints
    path: pa.Array
    traits: pa.Array
    referrer: pa.Array
    host: pa.Array
    is_robot: Flags
    client: Words
    client_and_agent: Words
    own_key: Words

    @classmethod
    def of(cls, requests: Requests, settings: LogSettings) -> "_Lines":
        texts = [spelt_out(agent) for agent in requests.agent.dictionary.to_pylist()]
        agents, clients = [classify(text) for text in texts], visitors.clients(requests, settings.trusted_proxies)
        return cls(
            requests.outcome,
            utc_times(requests, settings),
            requests.status,
            with_labels(requests.path, pages.paths_of(requests.path.dictionary)),
            with_labels(requests.agent, pa.array([agent.traits for agent in agents], pa.string())),
            relabelled(requests.referrer_host, host_name),
            relabelled(requests.host, served_host),
            per_line(requests.agent, np.array([agent.is_robot for agent in agents], bool), False),
            clients,
            combined(clients, per_line(requests.agent, text_hashes(pa.array(texts, pa.string())), 0)),
            visitors.own_keys(requests, settings.visitor),
        )

    def path_is(self, *patterns: str) -> Flags:
        return per_line(self.path, globs.matches(self.path.dictionary, patterns), False)


def classify_lines(batch: pa.Array, options: ParseOptions) -> Classified:
    """Parse a batch of lines, and decide for each whether it is a page view, filtered or rejected."""
    settings, (tables, reasons) = options.settings, grammar(options.settings, options.directive)
    lines = _Lines.of(parse(batch, tables), settings)
    is_read, seconds = lines.outcome == READ, lines.time // 1000
    is_asset = per_line(lines.path, pages.is_asset(lines.path.dictionary, settings.asset_extensions), False)
    no_view = {
        "not GET or POST": lines.path_is(""),
        "error status": (lines.status >= 400) | (lines.status < 100),
        "asset": is_asset,
        "ignored path": lines.path_is(*settings.ignore_paths),
    }
    in_reach = is_read & window.needed(settings).holds(seconds)
    is_view = in_reach & ~np.logical_or.reduce(list(no_view.values()))
    kept = is_view & (options.is_mixed | ~lines.is_robot)
    reasons_to_filter = {"blank": lines.outcome == BLANK, "comment": lines.outcome == COMMENT}
    reasons_to_filter |= {OUTSIDE: ~window.wanted(settings).holds(seconds), **no_view, ROBOT: lines.is_robot}

    kinds = np.select([kept & lines.is_robot, kept], [ROBOTS_VIEW, VIEW], _NO_ROW)
    if options.is_mixed:
        kinds = np.select([~in_reach | kept, is_asset, lines.path_is("/robots.txt")], [kinds, ASSET, ROBOTS_TXT], kinds)
    has_agent, has_key = np.array(lines.traits.is_valid()), lines.own_key != 0
    counts = LineCounts(
        int(kept.sum()),
        _first_reasons((lines.outcome < 0) & ~kept, reasons_to_filter),
        span_of(lines.time[is_read]),
        n_with_agent=int(np.sum(is_view & has_agent)),
        n_without_agent=int(np.sum(is_view & ~has_agent)),
        n_with_own_key=int(np.sum(is_view & has_key)),
        n_without_status=int(np.sum(is_view & (lines.status == NO_STATUS))),
        asset_referrers=counted(lines.referrer.filter(is_asset & in_reach)),
        hosts=counted(lines.host.filter(kept)),
        busiest=_busiest(lines.client[kept & ~has_key]),
    )
    rejected = np.flatnonzero(lines.outcome >= 0)
    why = pa.DictionaryArray.from_arrays(lines.outcome[rejected], reasons)
    return Classified(_views(lines, kinds, options), rejected, why, _request_hashes(lines) * is_read, counts)


def _views(lines: _Lines, kinds: Ints, options: ParseOptions) -> pa.RecordBatch:
    if options.is_mixed:
        keys = lines.client + lines.is_robot  # a known robot is still not the person who shares its address
    else:
        keys = lines.client if options.settings.visitor == "address" else lines.client_and_agent
    rows = kinds != _NO_ROW
    paths = compacted(lines.path.filter(rows))
    return pa.record_batch(
        {
            "visitor": keys[rows].view(np.int64),
            "time": lines.time[rows],
            "kind": kinds[rows].astype(np.int8),
            "page": with_labels(paths, pages.pages_of(paths.dictionary, options.settings)),
            **{name: compacted(getattr(lines, name).filter(rows)) for name in ("traits", "referrer", "host")},
            **({"own_key": lines.own_key[rows].view(np.int64)} if options.settings.has_own_keys else {}),
        }
    )


def utc_times(requests: Requests, settings: LogSettings) -> Ints:
    """Return each line's time in milliseconds since 1970 UTC. An hour that the clocks repeat counts as its first."""
    is_local = requests.is_local & (requests.outcome == READ)
    if not is_local.any():
        return requests.time
    if not settings.time_zone:
        raise InputError(
            "The logs give times with no offset from UTC. Pass the zone of their clock, as in --time-zone Europe/Oslo."
        )
    local = pa.array(requests.time, pa.timestamp("ms"))
    zoned = pc.assume_timezone(local, settings.time_zone, ambiguous="earliest", nonexistent="latest")
    return np.where(is_local, zoned.cast(pa.int64()), requests.time)


def span_of(milliseconds: Ints) -> window.Span:
    seconds = (milliseconds // 1000).astype(float)
    return window.Span(float(seconds.min(initial=np.inf)), float(seconds.max(initial=-np.inf)))


def _first_reasons(lines: Flags, reasons: dict[str, Flags]) -> Counter[str]:
    """Count each of the flagged lines under the first reason that applies to it."""
    counts: Counter[str] = Counter()
    for reason, applies in reasons.items():
        counts[reason] = int(np.count_nonzero(lines & applies))
        lines = lines & ~applies
    return +counts


def _busiest(clients: Words) -> Counter[int]:
    distinct, counts = np.unique(clients, return_counts=True)
    return Counter({int(distinct[at]): int(counts[at]) for at in np.argsort(counts)[-2:]})


def _request_hashes(lines: _Lines) -> Ints:
    hashes = combined(lines.client_and_agent, lines.time.view(np.uint64))
    for texts in (lines.path, lines.host):
        hashes = combined(hashes, per_line(texts, text_hashes(texts.dictionary), 0))
    return (hashes ^ hashes >> np.uint64(32)).astype(np.uint32) | np.uint32(1)
