"""Who sent each request, as a hash. It stays inside a run: a hash of an address can be undone by trying them all."""

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, lru_cache
from ipaddress import ip_network
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Words
from krimp_spark.kernels.dictionaries import per_line
from krimp_spark.kernels.randomness import text_hashes
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.parser import Requests

_HOP = re.compile(r"\[([^\]%]*).*|([\d.]+):\d+|([^%]*).*")  # the address within brackets, a port or a zone
_FORWARDED_FOR = re.compile(r"""(?i)for=(?:\\x22|\\?")?([^;,"\\ ]+)""")  # in the header Forwarded
_MAPPED_IPV4 = 0xFFFF << 32
_SAMPLED_LINES = 50
# The networks that Cloudflare and Fastly publish as theirs.
_CDN_NETWORKS = tuple(
    """173.245.48.0/20 103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 141.101.64.0/18 108.162.192.0/18 190.93.240.0/20
    188.114.96.0/20 197.234.240.0/22 198.41.128.0/17 162.158.0.0/15 104.16.0.0/13 104.24.0.0/14 172.64.0.0/13
    131.0.72.0/22 2400:cb00::/32 2606:4700::/32 2803:f800::/32 2405:b500::/32 2405:8100::/32 2a06:98c0::/29
    2c0f:f248::/32 23.235.32.0/20 43.249.72.0/22 103.244.50.0/24 151.101.0.0/16 157.52.64.0/18 167.82.0.0/17
    199.27.72.0/21 199.232.0.0/16""".split()  # noqa: SIM905
)


class Clients(NamedTuple):
    """Two readings of who sent each request. They differ where a public address forwarded it."""

    nearest: Words  # the last address on its way that is no trusted proxy's; any before it may be forged
    first: Words  # the first address on its way that is no trusted proxy's


class _Client(NamedTuple):
    nearest: bytes
    first: bytes
    is_proxy: bool  # whether all of the chain is trusted


def clients(requests: Requests, trusted_proxies: tuple[str, ...]) -> Clients:
    trusted, peers, hosts = trusted_proxies + _CDN_NETWORKS, requests.text(v.ADDRESS), requests.text(v.HOST)
    # Logged before the address, a chain of one hop cannot be told from a host by its looks.
    chains = [(hosts, _fits(hosts, r"^([\d.]+|[\da-f:]*::[\da-f:]*)$"))]
    chains += [(own, _fits(own, r"\d\.\d|:")) for own in map(requests.text, (v.FORWARDED, v.CLIENT))]
    needs_a_look = np.array(pc.match_substring_regex(peers.dictionary, r"[:, ]|^-?$"), bool)
    for _, is_given in chains:
        needs_a_look[peers.indices.filter(is_given).drop_null().to_numpy()] = True
    nearest, first, peer_is_proxy = _looked_up(peers, needs_a_look, lambda text: _client(text, trusted, True))
    for texts, is_given in chains:  # a later one says more
        if is_given.any():
            everything = np.ones(len(texts.dictionary), bool)
            own_nearest, own_first, is_inside = _looked_up(texts, everything, lambda t: _client(t, trusted, False))
            is_believed = is_given & peer_is_proxy & (own_nearest != 0) & ((texts is not hosts) | ~is_inside)
            nearest = np.where(is_believed, own_nearest, nearest)
            first = np.where(is_believed | (is_given & ~is_inside & (texts is not hosts)), own_first, first)
    return Clients(nearest, nearest if np.array_equal(first, nearest) else first)


def count_from_cdn(requests: Requests, found: Clients, lines: Flags) -> int:
    """Estimate how many of some lines have no client, or only a CDN's server for one."""
    places = np.flatnonzero(lines)
    sample = places[:: 1 + len(places) // _SAMPLED_LINES]
    peers = [
        bytes(requests.data[max(start - 1, 0) : max(end - 1, 0)]) for start, end in requests.spans[v.ADDRESS, sample]
    ]
    named = [_client(peer, _CDN_NETWORKS, True) for peer in peers]
    is_last = found.first[sample] == text_hashes(pa.array([own.nearest for own in named], pa.binary()))
    return round(len(places) * np.mean(is_last & [own.is_proxy for own in named])) if named else 0


def own_keys(requests: Requests, setting: str) -> Words:
    """The cookie, user or field that `logs.visitor` names, or 0 on a line without it."""
    kind, _, name = setting.partition(":")
    fields, cookies = requests.text(v.VISITOR), requests.text(v.COOKIES, kind == "cookie")
    keys = _nonblank_hashes(fields.dictionary, fields)
    if kind != "cookie":
        return keys
    # IIS writes a space as +, and CloudFront as %20 or %2520.
    pattern = rf'(?:^|[; +]|%20|%2520){re.escape(name)}=(?P<value>[^;"\\]*)'
    values = pc.struct_field(pc.extract_regex(cookies.dictionary, pattern), 0).fill_null(b"")
    return np.where(keys != 0, keys, _nonblank_hashes(values, cookies))


def _fits(texts: pa.Array, pattern: str) -> Flags:
    return per_line(texts, np.array(pc.match_substring_regex(texts.dictionary, pattern), bool), False)


def _nonblank_hashes(values: pa.Array, lines: pa.Array) -> Words:
    return per_line(lines, text_hashes(values) * np.array(pc.not_equal(values, b"-"), bool), 0)


def _looked_up(texts: pa.Array, chosen: Flags, look_up: Callable[[bytes], _Client]) -> tuple[Words, Words, Flags]:
    """Most addresses are plain IPv4 and can be hashed as they stand. Only the `chosen` ones pass through Python."""
    hashes, is_proxy = np.tile(text_hashes(texts.dictionary), (2, 1)), np.zeros(len(chosen), bool)
    found = [look_up(text) for text in texts.dictionary.filter(chosen).to_pylist()]
    for reading in range(2):
        hashes[reading, chosen] = text_hashes(pa.array([each[reading] for each in found], pa.binary()))
    is_proxy[chosen] = [each.is_proxy for each in found]
    return per_line(texts, hashes[0], 0), per_line(texts, hashes[1], 0), per_line(texts, is_proxy, True)


@lru_cache(maxsize=200_000)
def _client(chain: bytes, trusted: tuple[str, ...], may_be_name: bool) -> _Client:
    """Follow a chain of addresses from its end. IIS writes a space as +, and CloudFront as %20."""
    text, inner, outside = chain.decode(errors="replace"), b"", list[bytes]()
    for hop in reversed(_FORWARDED_FOR.findall(text) or re.sub(r"[,+]|%20", " ", text).split()):
        if (address := _address(hop)) is None:
            outside += [hop.encode()] * (may_be_name and not outside and hop not in ("-", "unix:"))
            break
        number, inner = address[0], address[1].encode()
        outside += [inner] * (bisect_right(_edges(trusted), number) % 2 == 0)
    return _Client(outside[0], outside[-1], False) if outside else _Client(inner, inner, True)


def _address(hop: str) -> tuple[int, str] | None:
    """As an IPv6 number, and in its one usual spelling."""
    match = _HOP.fullmatch(hop)
    text = next(filter(None, match.groups()), "") if match else ""
    try:
        packed = inet_pton(AF_INET6, text if ":" in text else f"::ffff:{text}")
    except OSError, ValueError:
        return None
    number = int.from_bytes(packed)
    return number, inet_ntop(AF_INET, packed[12:]) if number >> 32 == 0xFFFF else inet_ntop(AF_INET6, packed)


@cache
def _edges(networks: tuple[str, ...]) -> list[int]:
    """Return where the networks start and end, in turn, as IPv6 numbers."""
    parsed, edges = [ip_network(text, strict=False) for text in networks], list[int]()
    for first, size in sorted(
        (int(each[0]) + _MAPPED_IPV4 * (each.version == 4), each.num_addresses) for each in parsed
    ):
        edges[-1:] = (
            [max(edges[-1], first + size)] if edges and first <= edges[-1] else [*edges[-1:], first, first + size]
        )
    return edges
