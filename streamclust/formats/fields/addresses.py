"""Visitors that are known only by their address and user agent."""

from collections.abc import Collection
from functools import cache
from ipaddress import IPv6Network, ip_network

import numpy as np

from streamclust.columns.arrays import Bytes, Hashes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    ANY_CASE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    DOT,
    OPEN_BRACKET,
    QUOTE,
    SPACE,
    fetch_ahead,
    find,
    find_either,
    hex_digit,
    peek,
    read_digits,
)
from streamclust.columns.strings import Strings, tail_word, u64
from streamclust.columns.text import joined, only

_PRIVATE = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "169.254.0.0/16"),
    *("100.64.0.0/10", "::1/128", "fc00::/7", "fe80::/10"),
)
# As published at https://www.cloudflare.com/ips/.
_CLOUDFLARE = (
    *("173.245.48.0/20", "103.21.244.0/22", "103.22.200.0/22", "103.31.4.0/22", "141.101.64.0/18"),
    *("108.162.192.0/18", "190.93.240.0/20", "188.114.96.0/20", "197.234.240.0/22"),
    *("198.41.128.0/17", "162.158.0.0/15", "104.16.0.0/13", "104.24.0.0/14", "172.64.0.0/13"),
    *("131.0.72.0/22", "2400:cb00::/32", "2606:4700::/32", "2803:f800::/32", "2405:b500::/32"),
    *("2405:8100::/32", "2a06:98c0::/29", "2c0f:f248::/32"),
)
_PRIVATE_COUNT = len(_PRIVATE)
_IPV4_IN_IPV6 = 0xFFFF << 32
_MAPPED = u64(int.from_bytes(b"ffff:", "little")) | ANY_CASE
_ZERO = np.uint8(ord("0"))
_NO_ADDRESS, _INTERNAL, _TRUSTED, _PUBLIC = range(4)


class Proxies:
    """Finds the client behind the proxies that `InputSettings.trusted_proxies` describes."""

    def __init__(self, trusted: Collection[str]) -> None:
        own = [network for network in trusted if network != "cloudflare"]
        named = _CLOUDFLARE if "cloudflare" in trusted else ()
        self._networks = np.array([_words(network) for network in (*_PRIVATE, *named, *own)])
        self._is_strict = bool(own)

    def clients(self, peer: Strings, forwarded_for: Strings | None) -> Strings:
        """The client's address, without a port. Either column may hold a list of addresses."""
        chain = peer if forwarded_for is None else joined(forwarded_for, ",", peer)
        if _all_bare(chain):
            return chain
        return Strings(chain.data, *_find_clients(chain, self._networks, self._is_strict))


def with_agent(address: Strings, agent: Strings) -> Strings:
    """A visitor id: the address, then a dash and eight hex digits of any user agent's hash."""
    agent = only(agent, address.end > address.start)
    digits = bytearray((agent.hashes() >> u64(32)).astype(">u4").tobytes().hex(), "ascii")
    tags = Strings.packed(np.frombuffer(digits, np.uint8), np.arange(0, len(digits) + 1, 8))
    return joined(address, "-", only(tags, agent.end > agent.start))


@cache
def _words(text: str) -> Hashes:
    """A network's first and last address in IPv6 form, each as two 64-bit halves."""
    network = ip_network(text)
    shift = 0 if isinstance(network, IPv6Network) else _IPV4_IN_IPV6
    ends = int(network.network_address) + shift, int(network.broadcast_address) + shift
    return np.array([half for address in ends for half in divmod(address, 1 << 64)], np.uint64)


@kernel
def _all_bare(column: Strings) -> bool:
    """Whether each row is one address or name with nothing around it."""
    data, start, end = column
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        listed = find_either(data, start[row], end[row], SPACE, COMMA)
        if listed < end[row] or find_either(data, start[row], end[row], COLON, QUOTE) < end[row]:
            return False
    return True


@kernel
def _find_clients(chains: Strings, networks: Hashes, is_strict: bool) -> tuple[Ints, Ints]:
    """Where the client's address is in each list of addresses, which ends with the peer's.

    A public peer is the client. Otherwise the client is the last public address, if `is_strict` or
    a trusted proxy reported it, and else the first. If none is public, it is the first address.
    """
    data, start, end = chains
    first, last = np.zeros(len(start), np.int64), np.zeros(len(start), np.int64)
    for row in range(len(start)):
        at, is_peer, has_public, takes_last = end[row], True, False, is_strict
        while at > start[row]:
            stop = at
            while at > start[row] and data[at - 1] not in (SPACE, COMMA, QUOTE):
                at -= 1
            if stop - at > 1 or (stop > at and is_peer and at == start[row]):
                hop_start, hop_end = _without_port(data, at, stop)
                hop_start = _without_mapping(data, hop_start, hop_end)
                is_alone = is_peer and at == start[row]
                kind = _PUBLIC if is_alone else _kind(data, hop_start, hop_end, networks)
                if is_peer or kind == _PUBLIC or (kind != _NO_ADDRESS and not has_public):
                    first[row], last[row] = hop_start, hop_end
                if kind == _PUBLIC and (is_peer or takes_last):
                    break
                takes_last = takes_last or kind == _TRUSTED
                is_peer, has_public = False, has_public or kind == _PUBLIC
            at -= 1
    return first, last


@inlined
def _without_port(data: Bytes, start: int, end: int) -> tuple[int, int]:
    colon = find(data, start, end, COLON)
    if data[start] == OPEN_BRACKET and colon < end:
        return start + 1, find(data, start, end, CLOSE_BRACKET)
    has_port = colon + 1 < end and read_digits(data, colon + 1, end)[1] == end
    return start, colon if has_port else end


@inlined
def _without_mapping(data: Bytes, start: int, end: int) -> int:
    """Where an address begins, after the ::ffff: that an IPv6 socket puts before an IPv4 one."""
    at = start
    while at < end and data[at] in (COLON, _ZERO):
        at += 1
    is_mapped = start < at < end - 5 and tail_word(data, at, at + 5) | ANY_CASE == _MAPPED
    return at + 5 if is_mapped and find(data, at, end, DOT) < end else start


@inlined
def _kind(data: Bytes, start: int, end: int, networks: Hashes) -> int:
    is_valid, high, low = _parse(data, start, end)
    if not is_valid:
        return _NO_ADDRESS
    for row in range(len(networks)):
        is_high_within = networks[row, 0] <= high <= networks[row, 2]
        if is_high_within and networks[row, 1] <= low <= networks[row, 3]:
            return _INTERNAL if row < _PRIVATE_COUNT else _TRUSTED
    return _PUBLIC


@inlined
def _parse(data: Bytes, at: int, end: int) -> tuple[bool, np.uint64, np.uint64]:
    """Whether the text is an IP address, and the two 64-bit halves of its IPv6 form."""
    high = low = u64(0)
    if find(data, at, end, DOT) < end:
        while find(data, at, end, COLON) < end:  # As in 64:ff9b::10.0.0.1.
            at = find(data, at, end, COLON) + 1
        for index in range(4):
            number, stop = read_digits(data, at, end)
            if not (0 < stop - at <= 3 and number < 256) or (stop == end) != (index == 3):
                return False, high, low
            low, at = low << u64(8) | u64(number), stop + 1
        return True, high, low | u64(_IPV4_IN_IPV6)
    colons = 0
    for position in range(at, end):
        colons += data[position] == COLON
    if not 2 <= colons <= 8:
        return False, high, low
    is_inside = False
    while at <= end:
        stop, group = find(data, at, end, COLON), 0
        for position in range(at, stop):
            group = group << 4 | hex_digit(peek(data, position, end))
        if group < 0 or stop - at > 4:
            return False, high, low
        for _ in range(8 - colons if is_inside and at == stop < end else 1):  # A gap of zeros.
            high, low = high << u64(16) | low >> u64(48), low << u64(16) | u64(group)
        at, is_inside = stop + 1, True
    return True, high, low
