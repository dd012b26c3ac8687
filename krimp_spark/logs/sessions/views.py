"""The first verdict on each line: it may be a view, it is filtered, or it is rejected.

Possible views become rows, and so do *traces*: requests that are no views but show that a page was seen. `rows.py`
explains the rows and their kinds. The last verdict comes after the shuffle, in `streams.py`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Ints, Words
from krimp_spark.kernels.dictionaries import compacted, only, per_line, relabelled, with_labels
from krimp_spark.kernels.hashing import combined
from krimp_spark.kernels.randomness import text_hashes
from krimp_spark.logs import clocks, window
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.known import IIS
from krimp_spark.logs.formats.parser import NO_STATUS, READ, UTC_UNLESS_TOLD, Requests, parse
from krimp_spark.logs.profiles import LogProfile, most_often
from krimp_spark.logs.sessions import channels, duplicates, pages, rows, visitors
from krimp_spark.logs.sessions.agents import classify, spelt_out
from krimp_spark.logs.sessions.filters import PARTIAL_CONTENT, judge
from krimp_spark.logs.sessions.hosts import host_name, served_host
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.settings.logs import LogSettings
from krimp_spark.storage.text import SplitName

_NO_ROW = -1
_BUSIEST = 8  # so many of the busiest clients are counted, to tell whether one is a proxy


@dataclass
class LineCounts:
    """Counts over some lines. Those of two parts merge into the whole's."""

    kept: int = 0  # the lines that may be views; the numbers that start with n_ count among these
    n_with_own_key: int = 0  # they have the cookie, user or field that logs.visitor names
    n_with_id: int = 0
    n_without_status: int = 0
    n_taken_for_utc: int = 0
    n_from_cdn: int = 0  # estimated: their client is a CDN's server, or is not given at all
    filtered: Counter[Reason] = field(default_factory=Counter)
    busiest: Counter[int] = field(default_factory=Counter)  # at least so many come from each of these clients

    def merge(self, other: LineCounts) -> LineCounts:
        merged = LineCounts(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))
        merged.busiest = Counter(dict(merged.busiest.most_common(_BUSIEST)))
        return merged


class ParseOptions(NamedTuple):
    settings: LogSettings
    directive: str = ""  # the W3C #Fields in force
    is_mixed: bool = False  # some views have an agent and some lack one, so agents are no part of a visitor's key
    history_days: int = 0  # before the window, for `repair` to learn from
    sections: tuple[str, ...] = ()  # globs of lost pages; a trace that matches keeps its path, as it may be lost too
    second_passes: Mapping[SplitName, clocks.SecondPasses] = {}  # with lines counted from the split's first


class RunPlace(NamedTuple):
    """Where some consecutive lines of one file lie."""

    lines: slice  # in the batch
    offset: int = 0  # a number that differs for each run of the file
    second_passes: clocks.SecondPasses = frozendict()  # with lines counted from the run's first


class Classified(NamedTuple):
    rows: pa.RecordBatch  # as `rows.py` says, but with each host and referrer still as it was logged
    rejected: Ints  # places in the batch
    reasons: pa.Array  # why each of those fits no format
    counts: LineCounts
    profiles: list[LogProfile]  # one for each run of lines
    quarters: list[clocks.Quarters]  # likewise


class _Lines(NamedTuple):
    """What is known of each line of a batch. Texts are dictionary-encoded."""

    requests: Requests
    time: Ints
    path: pa.Array
    source: pa.Array  # the referrer's path, if that may be a page
    referrer: pa.Array  # its host
    host: pa.Array
    traits: pa.Array  # device, browser and system
    reason: Ints  # why it is no view, whatever its agent and its time
    agents_reason: Ints
    is_sure: Flags  # a header says that it is a navigation
    clients: visitors.Clients
    agent: Words

    @classmethod
    def of(cls, requests: Requests, time: Ints, options: ParseOptions) -> _Lines:
        settings, logged_agents = options.settings, requests.text(v.AGENT)
        naming = pages.Naming.of(settings, options.directive.startswith(IIS))
        (path, by_path), (source, by_source) = (
            pages.named(requests.text(own), requests.text(query) if naming.reads_queries else None, naming)
            for own, query in ((v.PATH, v.QUERY), (v.REFERRER_PATH, v.REFERRER_QUERY))
        )
        texts = [spelt_out(agent) for agent in logged_agents.dictionary.to_pylist()]
        agents, verdicts = list(map(classify, texts)), judge(requests, by_path)
        return cls(
            requests,
            time,
            path,
            only(source, by_source == 0),
            relabelled(requests.text(v.REFERRER), host_name),
            relabelled(requests.text(v.HOST), served_host),
            with_labels(logged_agents, pa.array([agent.traits for agent in agents], pa.string())),
            verdicts.reasons,
            per_line(logged_agents, np.array([agent.reason for agent in agents], np.int8), 0),
            verdicts.is_sure,
            visitors.clients(requests, settings.trusted_proxies),
            per_line(logged_agents, text_hashes(pa.array(texts, pa.string())), 0),
        )

    def visitors(self, clients: Words, options: ParseOptions) -> Words:
        if options.is_mixed:  # a known robot is still not the person who shares its address, so its key differs
            return clients + (self.agents_reason > 0)
        return clients if options.settings.visitor == "address" else combined(clients, self.agent)


def classify_lines(batch: pa.Array, options: ParseOptions, runs: Sequence[RunPlace] = ()) -> Classified:
    """Parse a batch of lines, and decide for each whether it may be a page view, is filtered, or is rejected."""
    settings, (tables, explanations, _) = options.settings, grammar(options.settings, options.directive)
    requests, runs = parse(batch, tables), runs or [RunPlace(slice(0, len(batch)))]
    earliest, latest = clocks.utc_readings(requests, settings.time_zone)
    times = [clocks.chosen_times(earliest[run.lines], latest[run.lines], run.second_passes) for run in runs]
    lines, is_read = _Lines.of(requests, np.concatenate(times), options), requests.outcome == READ
    kinds = _kinds(
        lines, is_read & window.needed(settings, options.history_days).holds(lines.time // 1000), options.is_mixed
    )
    kept, own_keys = (kinds >= 0) & (kinds <= rows.LAST_VIEW_KIND), visitors.own_keys(requests, settings.visitor)
    table = _rows(lines, kinds, own_keys, runs, options)

    reasons = np.where(lines.reason, lines.reason, lines.agents_reason)
    reasons[is_read & ~window.wanted(settings).holds(lines.time // 1000)] = Reason.OUTSIDE
    filtered = np.bincount(reasons[(requests.outcome < 0) & ~kept])  # negative: read, blank or a comment
    counts = LineCounts(
        int(kept.sum()),
        n_with_own_key=int(np.count_nonzero(own_keys[kept])),
        n_with_id=int(np.count_nonzero(table["request_id"])) if "request_id" in table.schema.names else 0,
        n_without_status=int(np.sum(requests.status[kept] == NO_STATUS)),
        n_taken_for_utc=0 if settings.time_zone else int(np.sum(requests.zone[kept] == UTC_UNLESS_TOLD)),
        n_from_cdn=visitors.count_from_cdn(requests, lines.clients, kept & (own_keys == 0)),
        filtered=+Counter(dict(zip(Reason, filtered.tolist(), strict=False))),
        busiest=_busiest(lines.clients.first[kept & (own_keys == 0)]),
    )
    rejected = np.flatnonzero(requests.outcome >= 0)
    why = pa.DictionaryArray.from_arrays(requests.outcome[rejected], explanations)
    slices = [run.lines for run in runs]
    profiles = list(_profiles(lines, slices, options))
    quarters = [clocks.repeated_quarters(earliest[own], latest[own], lines.reason[own] == 0) for own in slices]
    return Classified(table, rejected, why, counts, profiles, quarters)


def _kinds(lines: _Lines, in_reach: Flags, is_mixed: bool) -> Ints:
    """Return the kind of row that each line gives, if any."""
    requests, is_robot = lines.requests, lines.agents_reason > 0
    may_be_view, has_source = lines.reason == 0, np.array(lines.source.is_valid())
    is_asset = (lines.reason == Reason.ASSET) | (lines.reason == Reason.MEDIA)
    is_doubtful = may_be_view & ~lines.is_sure & np.array(lines.referrer.is_valid())
    is_robots_txt = per_line(lines.path, np.array(pc.equal(lines.path.dictionary, "/robots.txt"), bool), False)
    kinds = [
        (_NO_ROW, ~in_reach | (is_robot & (not is_mixed)) | (lines.reason == Reason.SUB_REQUEST)),
        (rows.ROBOTS_VIEW, may_be_view & is_robot),
        (rows.PARTIAL, may_be_view & (requests.status == PARTIAL_CONTENT)),
        (rows.UNLIKELY, is_doubtful & (requests.is_post | pages.look_embedded(lines.path))),
        (rows.DOUBTFUL, is_doubtful),
        (rows.VIEW, may_be_view),
        (rows.ASSET, is_asset & (has_source | is_mixed)),
        (rows.ROBOTS_TXT, is_robots_txt & is_mixed),
        (rows.OTHER_TRACE, has_source),
    ]
    return np.select([flags for _, flags in kinds], [kind for kind, _ in kinds], _NO_ROW).astype(np.int8)


def _rows(
    lines: _Lines, kinds: Ints, own_keys: Words, runs: Sequence[RunPlace], options: ParseOptions
) -> pa.RecordBatch:
    """Make a row of each possible view, and one of all the like traces that a visitor leaves within an instant."""
    requests, settings = lines.requests, options.settings
    is_view = (kinds >= 0) & (kinds <= rows.LAST_VIEW_KIND)
    # Whether forwarding headers can be believed is known only once all lines are read, so both keys are kept.
    keys = {"visitor": lines.visitors(lines.clients.nearest, options)}
    if lines.clients.first is not lines.clients.nearest:
        keys["relayed_visitor"] = lines.visitors(lines.clients.first, options)
    if settings.has_own_keys:
        keys["own_key"] = own_keys

    # `likeness` hashes everything that two traces must share to become one row.
    traces = np.flatnonzero(kinds > rows.LAST_VIEW_KIND)
    likeness = combined(lines.time.view(np.uint64), kinds.astype(np.uint64))
    sections = [re.sub("^[^/*]+", "", glob) for glob in options.sections]  # the paths lack their hosts as yet
    paths = only(lines.path, is_view | per_line(lines.path, globs.matches(lines.path.dictionary, sections), False))
    for texts in (paths, lines.source, lines.referrer, lines.host):
        likeness = combined(likeness, texts.indices.fill_null(-1).to_numpy().astype(np.uint64))
    for own in keys.values():
        likeness = combined(likeness, own)
    _, firsts, n_alike = np.unique(likeness[traces], return_index=True, return_counts=True)
    views, queries = np.flatnonzero(is_view), requests.text(v.QUERY, is_view)
    chosen, no_hashes = np.append(views, traces[firsts]), np.zeros(len(firsts), np.uint64)

    before, after = _contexts(lines, is_view, runs)
    hashes = {"line": requests.hashes[views], "before": before, "after": after}
    if requests.has_role[v.REQUEST_ID]:
        hashes["request_id"] = duplicates.request_ids(requests.text(v.REQUEST_ID, is_view))[views]
    texts = {name: getattr(lines, name) for name in ("source", "referrer", "host", "traits")}
    texts |= {"path": paths}
    texts |= {"server": relabelled(requests.text(v.SERVER, is_view), lambda name: name.decode(errors="replace"))}
    texts |= {"campaign": channels.campaigns(queries)} if settings.campaigns else {}
    return pa.record_batch(
        {
            **{name: own[chosen].view(np.int64) for name, own in keys.items()},
            "time": lines.time[chosen],
            "kind": kinds[chosen],
            "run": np.searchsorted([run.lines.stop for run in runs], chosen, "right").astype(np.int32),
            "count": np.append(np.ones(len(views)), n_alike).astype(np.int32),
            "tagged_channel": channels.tagged_channels(queries)[chosen],
            **{name: np.append(own, no_hashes).view(np.int64) for name, own in hashes.items()},
            **{name: compacted(own.take(chosen)) for name, own in texts.items()},
        }
    )


def _contexts(lines: _Lines, is_view: Flags, runs: Sequence[RunPlace]) -> tuple[Words, Words]:
    found = []
    for run in runs:
        read = run.lines.start + np.flatnonzero(lines.requests.outcome[run.lines] == READ)
        own = lines.requests.hashes[read], lines.time[read], lines.clients.first[read]
        found.append(duplicates.contexts(*own, np.flatnonzero(is_view[read]), run.offset))
    before, after = zip(*found, strict=True)
    return np.concatenate(before), np.concatenate(after)


def _profiles(lines: _Lines, runs: Sequence[slice], options: ParseOptions) -> Iterator[LogProfile]:
    """Profile each run's lines, whether or not they lie in the window.

    Arrow is called once for all runs, since with many small files its calls would take most of the time.
    """
    is_read, has_agent = lines.requests.outcome == READ, np.array(lines.traits.is_valid())
    is_view, is_relayed = is_read & (lines.reason == 0), lines.clients.first != lines.clients.nearest
    hosts = most_often(lines.host, is_view & (lines.agents_reason == 0), runs)
    asset_referrers = most_often(lines.referrer, is_read & (lines.reason == Reason.ASSET), runs)
    sample_rates = most_often(lines.requests.text(v.SAMPLE_RATE), is_view, runs)
    for run in runs:
        seconds, views = lines.time[run][is_read[run]] // 1000, is_view[run]
        hours, n_by_hour = np.unique(seconds // window.HOUR, return_counts=True)
        yield LogProfile(
            window.Span(float(seconds.min()), float(seconds.max())) if len(seconds) else window.NEVER,
            n_read=len(seconds),
            n_with_agent=int(np.count_nonzero(views & has_agent[run])),
            n_without_agent=int(np.count_nonzero(views & ~has_agent[run])),
            n_relayed=int(np.count_nonzero(views & is_relayed[run])),
            n_ignoring_case=int(np.count_nonzero(views)) * options.directive.startswith(IIS),
            hosts=next(hosts),
            asset_referrers=next(asset_referrers),
            sample_rates=next(sample_rates),
            hours=Counter(dict(zip(hours.tolist(), n_by_hour.tolist(), strict=True))),
        )


def _busiest(clients: Words) -> Counter[int]:
    distinct, counts = np.unique(clients, return_counts=True)
    return Counter({int(distinct[at]): int(counts[at]) for at in np.argsort(counts)[-_BUSIEST:]})
