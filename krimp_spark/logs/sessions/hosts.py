"""Hosts: which ones are the site's, how they name its pages, and what is told of a referrer."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.dictionaries import relabelled
from krimp_spark.logs.sessions.agents import IPV4, NONE

INTERNAL = "internal"
ADDRESS = "ip-address"  # stands for any host with an address in it, which could be a client's
_LEAST_SHARE, _MAIN_SHARE = 0.05, 0.9


class Site(NamedTuple):
    hosts: list[str]  # referrers from these are internal
    main_host: str  # its pages are bare paths, like those of lines that name no host

    def pages(self, views: pa.RecordBatch) -> pa.Array:
        """Dictionary-encoded. Those of any host but the main one start with its name."""
        prefixes = relabelled(views["host"], lambda host: "" if host == _site(self.main_host) else host)
        if not any(prefixes.dictionary.to_pylist()):
            return views["page"]
        parts = prefixes.dictionary_decode().fill_null(""), views["page"].dictionary_decode()
        return pc.binary_join_element_wise(*parts, "").dictionary_encode()

    def referrers(self, views: pa.RecordBatch) -> pa.Array:
        """Dictionary-encoded. One from the very host that served the page is internal too."""
        labels, hosts = relabelled(views["referrer"], self.label), views["host"]
        if hosts.null_count == len(hosts):
            return labels
        sites = relabelled(views["referrer"], lambda host: _site(host) or "-")
        is_own = pc.equal(sites.dictionary_decode(), hosts.dictionary_decode()).fill_null(False)
        return pc.if_else(is_own, INTERNAL, labels.dictionary_decode()).dictionary_encode()

    def label(self, referrer: str) -> str:
        if not referrer:
            return NONE
        if any(_site(referrer) == _site(own) for own in self.hosts):
            return INTERNAL
        return ADDRESS if holds_address(referrer) else referrer


@lru_cache(maxsize=100_000)
def host_name(authority: bytes) -> str:
    """Without its port. Empty if it is no host: then it may be part of a password."""
    match = re.fullmatch(r"(\[[^\]]*\]|[^:]+)(:\d*)?", authority.decode(errors="backslashreplace").lower())
    return match[1].removesuffix(".") if match else ""


def served_host(authority: bytes) -> str:
    """Empty for an address, and for whatever else a client may send as a host."""
    host = _site(host_name(authority))
    return host if re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", host) and not holds_address(host) else ""


def frequent_hosts(counts: Counter[str], least_share: float = _LEAST_SHARE) -> list[str]:
    """A site's own pages ask for nearly all of its assets; other sites only link to a few."""
    by_site: Counter[str] = Counter()
    for host, count in counts.items():
        by_site[_site(host)] += count
    least = least_share * by_site.total()
    return sorted(host for host, count in by_site.items() if host and count >= least)


def main_host(served: Counter[str]) -> str:
    return "".join(frequent_hosts(served, _MAIN_SHARE))


def holds_address(host: str) -> bool:
    return host.startswith("[") or bool(IPV4.search(host))


def _site(host: str) -> str:
    return host.lower().removeprefix("www.")
