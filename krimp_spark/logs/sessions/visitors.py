"""Who sent each request, as a hash. It stays inside a run: a hash of an address can be undone by trying them all."""

import re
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
from krimp_spark.logs.formats.parser import Requests

_HOP = re.compile(r"\[([^\]%]*).*|([\d.]+):\d+|([^%]*).*")  # the address within brackets, a port or a zone
_MAPPED_IPV4 = 0xFFFF << 32


class _Client(NamedTuple):
    name: bytes
    is_proxy: bool


def clients(requests: Requests, trusted_proxies: tuple[str, ...]) -> Words:
    """The last address on a request's way that is no trusted proxy's. Any before it may be forged."""
    peers, chains = requests.address, requests.forwarded
    # Logged before the address, a chain of one hop cannot be told from a host by its looks.
    is_forwarded, host_is_address = _fits(chains, r"\d\.\d|:"), _fits(requests.host, r"^([\d.]+|[\da-f:]*::[\da-f:]*)$")
    needs_a_look = np.array(pc.match_substring_regex(peers.dictionary, r"[:, ]|^-?$"), bool)
    needs_a_look[peers.indices.filter(is_forwarded | host_is_address).drop_null().to_numpy()] = True
    client, is_proxy = _looked_up(peers, needs_a_look, lambda text: _client(text, trusted_proxies, True))
    for texts, is_given in ((requests.host, host_is_address & ~is_forwarded), (chains, is_forwarded)):
        if (is_relayed := is_given & is_proxy).any():
            everything = np.ones(len(texts.dictionary), bool)
            origin, is_inside = _looked_up(texts, everything, lambda text: _client(text, trusted_proxies, False))
            client = np.where(is_relayed & (origin != 0) & (is_forwarded | ~is_inside), origin, client)
    return client


def own_keys(requests: Requests, setting: str) -> Words:
    """The cookie, user or field that `logs.visitor` names, or 0 on a line without it."""
    kind, _, name = setting.partition(":")
    keys = _nonblank_hashes(requests.visitor.dictionary, requests.visitor)
    if kind != "cookie":
        return keys
    # IIS writes a space as +, and CloudFront as %20 or %2520.
    pattern = rf'(?:^|[; +]|%20|%2520){re.escape(name)}=(?P<value>[^;"\\]*)'
    values = pc.struct_field(pc.extract_regex(requests.cookies.dictionary, pattern), 0).fill_null(b"")
    return np.where(keys != 0, keys, _nonblank_hashes(values, requests.cookies))


def _fits(texts: pa.Array, pattern: str) -> Flags:
    return per_line(texts, np.array(pc.match_substring_regex(texts.dictionary, pattern), bool), False)


def _nonblank_hashes(values: pa.Array, lines: pa.Array) -> Words:
    return per_line(lines, text_hashes(values) * np.array(pc.not_equal(values, b"-"), bool), 0)


def _looked_up(texts: pa.Array, chosen: Flags, look_up: Callable[[bytes], _Client]) -> tuple[Words, Flags]:
    """Most addresses are plain IPv4 and can be hashed as they stand. Only the `chosen` ones pass through Python."""
    hashes, is_proxy = text_hashes(texts.dictionary), np.zeros(len(chosen), bool)
    found = [look_up(text) for text in texts.dictionary.filter(chosen).to_pylist()]
    hashes[chosen] = text_hashes(pa.array([each.name for each in found], pa.binary()))
    is_proxy[chosen] = [each.is_proxy for each in found]
    return per_line(texts, hashes, 0), per_line(texts, is_proxy, True)


@lru_cache(maxsize=200_000)
def _client(chain: bytes, trusted_proxies: tuple[str, ...], may_be_name: bool) -> _Client:
    client = _Client(b"", True)
    for hop in reversed(chain.decode(errors="replace").replace(",", " ").split()):
        if (address := _address(hop)) is None:
            return _Client(hop.encode(), False) if may_be_name and hop not in ("-", "unix:") else client
        number, name = address
        client = _Client(name.encode(), any(number in own for own in _ranges(trusted_proxies)))
        if not client.is_proxy:
            break
    return client


def _address(hop: str) -> tuple[int, str] | None:
    """As an IPv6 number, and in its one usual spelling."""
    match = _HOP.fullmatch(hop)
    text = next(filter(None, match.groups()), "") if match else ""
    try:
        packed = inet_pton(AF_INET6, text if ":" in text else f"::ffff:{text}")
    except (OSError, ValueError):
        return None
    number = int.from_bytes(packed)
    return number, inet_ntop(AF_INET, packed[12:]) if number >> 32 == 0xFFFF else inet_ntop(AF_INET6, packed)


@cache
def _ranges(networks: tuple[str, ...]) -> list[range]:
    parsed = (ip_network(text, strict=False) for text in networks)
    firsts = ((int(each[0]) + _MAPPED_IPV4 * (each.version == 4), each.num_addresses) for each in parsed)
    return [range(first, first + size) for first, size in firsts]
