"""Referrers as `none`, `internal` or an outside host."""

import re
from collections import Counter
from collections.abc import Collection

from krimp_spark.logs.agents import IPV4, NONE

INTERNAL = "internal"
ADDRESS = "ip-address"  # stands for any host with an address in it, which could be a client's
_LEAST_SHARE = 0.05
_MOST_HOSTS = 10_000


def host_name(authority: bytes) -> str:
    """Without its port. Empty if it is no host: then it may be part of a password."""
    match = re.fullmatch(r"([^:]+?|\[.*\])\.?(:\d*)?", authority.decode(errors="backslashreplace").lower())
    return match[1] if match else ""


def most_frequent(hosts: Counter[str]) -> Counter[str]:
    """Bounded, for the driver. The long tail counts as one host without a name."""
    if len(hosts) <= _MOST_HOSTS:
        return hosts
    kept = Counter(dict(hosts.most_common(_MOST_HOSTS)))
    return kept + Counter({"": hosts.total() - kept.total()})


def infer_site_hosts(asset_referrers: Counter[str]) -> list[str]:
    """A site's own pages ask for nearly all of its assets; other sites only link to a few."""
    by_site: Counter[str] = Counter()
    for host, count in asset_referrers.items():
        by_site[_site(host)] += count
    least = _LEAST_SHARE * by_site.total()
    return sorted(host for host, count in by_site.items() if host and count >= least)


def label(host: str, site_hosts: Collection[str]) -> str:
    if not host:
        return NONE
    if any(_site(host) == _site(own.lower()) for own in site_hosts):
        return INTERNAL
    return ADDRESS if holds_address(host) else host


def holds_address(host: str) -> bool:
    return host.startswith("[") or bool(IPV4.search(host))


def _site(host: str) -> str:
    return host.removeprefix("www.")
