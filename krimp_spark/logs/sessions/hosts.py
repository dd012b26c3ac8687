"""Hosts: which ones are the site's, how they name its pages, and what is told of a referrer."""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags
from krimp_spark.kernels.dictionaries import compacted, only, relabelled
from krimp_spark.logs.profiles import LogProfile
from krimp_spark.logs.sessions.agents import IPV4, NONE
from krimp_spark.settings.logs import LogSettings

INTERNAL = "internal"
ADDRESS = "ip-address"  # stands for any host with an address in it, which could be a client's
_LEAST_SHARE, _MAIN_SHARE = 0.05, 0.9


class Site(NamedTuple):
    hosts: list[str]  # referrers from these are internal
    main_host: str  # its pages are bare paths, like those of lines that name no host
    is_relayed: bool = False  # whether a CDN or a public balancer stands before it

    @classmethod
    def of(cls, settings: LogSettings, profile: LogProfile, is_known_elsewhere: Callable[[str], bool]) -> Site:
        """Take what the settings say, and infer the rest from the hosts that served views and that asked for assets."""
        referring = Counter({host: n for host, n in profile.asset_referrers.items() if not is_known_elsewhere(host)})
        inferred = {*frequent_hosts(referring), *frequent_hosts(profile.hosts)}
        main = "".join(frequent_hosts(profile.hosts, _MAIN_SHARE)) if settings.main_host is None else settings.main_host
        return cls(list(settings.site_hosts) or sorted(inferred), main, profile.is_relayed)

    def paths(self, rows: pa.RecordBatch) -> pa.Array:
        """Return each row's path, dictionary-encoded. Those of any host but the main one start with its name."""
        return self._with_hosts(rows["host"], rows["path"])

    def sources(self, rows: pa.RecordBatch, is_internal: Flags) -> pa.Array:
        """Return the path that each internal referrer names, spelt as `paths` would."""
        names_hosts = is_internal & np.array(rows["host"].is_valid())
        hosts = only(relabelled(rows["referrer"], lambda host: served_host(host.encode())), names_hosts)
        return self._with_hosts(hosts, only(rows["source"], is_internal))

    def _with_hosts(self, hosts: pa.Array, paths: pa.Array) -> pa.Array:
        prefixes = relabelled(compacted(hosts), lambda host: "" if host == _site(self.main_host) else host)
        if not any(prefixes.dictionary.to_pylist()):
            return paths
        parts = prefixes.dictionary_decode().fill_null(""), paths.dictionary_decode()
        return pc.binary_join_element_wise(*parts, "").dictionary_encode()

    def referrers(self, views: pa.RecordBatch) -> pa.Array:
        """Return each view's referrer as it is published, dictionary-encoded. The page's own host is internal too."""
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
    """Return a host without its port. Text that is no host gives "", since it may be part of a password."""
    match = re.fullmatch(r"(\[[^\]]*\]|[^:]+)(:\d*)?", authority.decode(errors="backslashreplace").lower())
    return match[1].removesuffix(".") if match else ""


def served_host(authority: bytes) -> str:
    """Return the host that a request asked for, or "" for an address and whatever else a client may send there."""
    host = _site(host_name(authority))
    return host if re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", host) and not holds_address(host) else ""


def frequent_hosts(counts: Counter[str], least_share: float = _LEAST_SHARE) -> list[str]:
    """Return the hosts with a large share. A site's own pages ask for most assets; other sites link to a few."""
    by_site: Counter[str] = Counter()
    for host, count in counts.items():
        by_site[_site(host)] += count
    least = least_share * by_site.total()
    return sorted(host for host, count in by_site.items() if host != "?" and count >= least)


def holds_address(host: str) -> bool:
    return host.startswith("[") or bool(IPV4.search(host))


def _site(host: str) -> str:
    return host.lower().removeprefix("www.")
