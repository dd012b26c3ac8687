"""Sorting every line into kept, filtered or rejected. The kept ones are the page views."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark import globs
from krimp_spark.arrays import Flags, Ints
from krimp_spark.logs.agents import classify
from krimp_spark.logs.formats import FORMATS, grammar
from krimp_spark.logs.parser import BLANK, READ, Requests, parse
from krimp_spark.logs.referrers import host_name, most_frequent
from krimp_spark.settings import LogSettings

_PATH_PARAMETER = re.compile(rb";[^/;=]*=[^/;]*")  # such as ;jsessionid=, which is as private as a query


@dataclass(frozen=True)
class Tally:
    kept: int
    filtered: Counter[str]  # by reason
    first_time: float
    last_time: float
    asset_referrers: Counter[str]

    def merge(self, other: "Tally") -> "Tally":
        return Tally(
            self.kept + other.kept,
            self.filtered + other.filtered,
            min(self.first_time, other.first_time),
            max(self.last_time, other.last_time),
            most_frequent(self.asset_referrers + other.asset_referrers),
        )


class Sifted(NamedTuple):
    views: pa.RecordBatch  # visitor, time, and dictionary-encoded page, referrer, device, browser and os
    rejected: Ints  # places in the batch
    reasons: Ints  # beside `rejected`: places in `parser.REASONS`
    tally: Tally


def sift(lines: pa.Array, settings: LogSettings) -> Sifted:
    requests = parse(lines, grammar(list(FORMATS) if settings.format == "auto" else [settings.format]))
    pages = pa.array([_page(path) for path in requests.path.dictionary.to_pylist()], pa.string())
    hosts = pa.array([host_name(host) for host in requests.referrer_host.dictionary.to_pylist()], pa.string())
    agents = [classify(agent) for agent in requests.agent.dictionary.to_pylist()]

    is_asset = _per_line(requests.path, _is_asset(pages, settings.asset_extensions))
    reasons = {
        "blank": requests.outcome == BLANK,
        "not GET or POST": _per_line(requests.path, np.array(pc.equal(pages, ""), bool)),
        "error status": requests.status >= 400,
        "asset": is_asset,
        "ignored path": _per_line(requests.path, globs.matches(pages, settings.ignore_paths)),
        "robot": _per_line(requests.agent, np.array([agent.is_robot for agent in agents], bool)),
    }
    kept, filtered = requests.outcome < 0, Counter[str]()
    for reason, applies in reasons.items():
        filtered[reason] = int(np.sum(kept & applies))
        kept &= ~applies

    def relabelled(texts: pa.Array, labels: pa.Array) -> pa.Array:
        return pa.DictionaryArray.from_arrays(texts.indices.filter(kept), labels)

    views = {
        "visitor": requests.visitor[kept].view(np.int64),
        "time": requests.time[kept],
        "page": relabelled(requests.path, pages),
        "referrer": relabelled(requests.referrer_host, hosts),
    }
    for trait in ("device", "browser", "os"):
        views[trait] = relabelled(requests.agent, pa.array([getattr(agent, trait) for agent in agents], pa.string()))
    asset_referrers = _count_hosts(hosts, requests.referrer_host.indices.filter(is_asset).drop_null().to_numpy())
    rejected = np.flatnonzero(requests.outcome >= 0)
    tally = Tally(int(kept.sum()), filtered, *_time_span(requests), asset_referrers)
    return Sifted(pa.record_batch(views), rejected, requests.outcome[rejected], tally)


def _page(path: bytes) -> str:
    """Bytes that are not UTF-8 are spelt `\\xff`, as Apache spells them."""
    return _PATH_PARAMETER.sub(b"", path).decode(errors="backslashreplace")


def _is_asset(pages: pa.Array, extensions: tuple[str, ...]) -> Flags:
    endings = pc.utf8_lower(pc.struct_field(pc.extract_regex(pages, r"\.(?P<ending>\w+)$"), 0))
    known = pa.array([extension.lower().lstrip(".") for extension in extensions], pa.string())
    return np.array(pc.is_in(endings, known), bool)


def _per_line(texts: pa.Array, flags: Flags) -> Flags:
    """Spread flags on a dictionary's entries over the lines. Lines without the text get False."""
    return np.append(flags, False)[texts.indices.fill_null(-1).to_numpy()]


def _count_hosts(hosts: pa.Array, codes: Ints) -> Counter[str]:
    counts: Counter[str] = Counter()
    for host, count in zip(hosts.to_pylist(), np.bincount(codes, minlength=len(hosts)).tolist(), strict=True):
        if host and count:
            counts[host] += count
    return counts


def _time_span(requests: Requests) -> tuple[float, float]:
    times = requests.time[requests.outcome == READ].astype(float)
    return times.min(initial=np.inf), times.max(initial=-np.inf)
