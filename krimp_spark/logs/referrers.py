"""Referrers as `none`, `internal` or an outside host."""

import re
from collections import Counter
from collections.abc import Collection

from krimp_spark.logs.agents import NONE

INTERNAL = "internal"
ADDRESS = "ip-address"  # stands for any numeric host, which could be a client's
_LEAST_SHARE = 0.05


def host_name(authority: bytes) -> str:
    return re.sub(r"\.?(:\d*)?$", "", authority.decode(errors="backslashreplace").lower(), count=1)


def infer_site_hosts(asset_referrers: Counter[str]) -> list[str]:
    """A site's own pages ask for nearly all of its assets; other sites only link to a few."""
    by_site: Counter[str] = Counter()
    for host, count in asset_referrers.items():
        by_site[_site(host)] += count
    return sorted(host for host, count in by_site.items() if count >= _LEAST_SHARE * by_site.total())


def label(host: str, site_hosts: Collection[str]) -> str:
    if not host:
        return NONE
    if any(_site(host) == _site(own.lower()) for own in site_hosts):
        return INTERNAL
    return ADDRESS if is_numeric(host) else host


def is_numeric(host: str) -> bool:
    return bool(re.fullmatch(r"[\d.]+|\[.*", host))


def _site(host: str) -> str:
    return host.removeprefix("www.")
