"""Visitors that are known only by their address and user agent."""

from collections.abc import Iterable
from functools import cache
from ipaddress import IPv6Network, ip_network

import numpy as np

from streamclust.columns.arrays import Bytes, Hashes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    CLOSE_BRACKET,
    COLON,
    COMMA,
    DOT,
    OPEN_BRACKET,
    QUOTE,
    SPACE,
    find,
    find_either,
    hex_digit,
    peek,
    read_digits,
)
from streamclust.columns.strings import Strings, u64
from streamclust.columns.text import joined, only

_PRIVATE = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "169.254.0.0/16"),
    *("100.64.0.0/10", "::1/128", "fc00::/7", "fe80::/10"),
)
_IPV4_IN_IPV6 = 0xFFFF << 32
_NO_ADDRESS, _PROXY, _PUBLIC = range(3)


class Proxies:
    """Finds the client behind the proxies that `InputSettings.trusted_proxies` describes."""

    def __init__(self, trusted: Iterable[str]) -> None:
        self._networks = np.array([_words(network) for network in (*_PRIVATE, *trusted)])

    def clients(self, peer: Strings, forwarded_for: Strings | None) -> Strings:
        """The client's address, without a port. Either column may hold a list of addresses."""
        chain = peer if forwarded_for is None else joined(forwarded_for, ",", peer)
        if _all_bare(chain):
            return chain
        is_strict = len(self._networks) > len(_PRIVATE)
        return Strings(chain.data, *_find_clients(chain, self._networks, is_strict))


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
        listed = find_either(data, start[row], end[row], SPACE, COMMA)
        if listed < end[row] or find_either(data, start[row], end[row], COLON, QUOTE) < end[row]:
            return False
    return True


@kernel
def _find_clients(chains: Strings, networks: Hashes, is_strict: bool) -> tuple[Ints, Ints]:
    """Where the client's address is in each list of addresses, which ends with the peer's.

    A public peer is the client. Behind a trusted peer, the client is the last public address if
    `is_strict`, and otherwise the first. If none is public, it is the first address.
    """
    data, start, end = chains
    first, last = np.zeros(len(start), np.int64), np.zeros(len(start), np.int64)
    for row in range(len(start)):
        at, is_peer, has_public = end[row], True, False
        while at > start[row]:
            stop = at
            while at > start[row] and data[at - 1] not in (SPACE, COMMA, QUOTE):
                at -= 1
            if stop - at > 1 or (stop > at and is_peer and at == start[row]):
                hop_start, hop_end = _without_port(data, at, stop)
                kind = _kind(data, hop_start, hop_end, networks)
                if is_peer or kind == _PUBLIC or (kind == _PROXY and not has_public):
                    first[row], last[row] = hop_start, hop_end
                if kind == _PUBLIC and (is_peer or is_strict):
                    break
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
def _kind(data: Bytes, start: int, end: int, networks: Hashes) -> int:
    is_valid, high, low = _parse(data, start, end)
    if not is_valid:
        return _NO_ADDRESS
    for row in range(len(networks)):
        is_high_within = networks[row, 0] <= high <= networks[row, 2]
        if is_high_within and networks[row, 1] <= low <= networks[row, 3]:
            return _PROXY
    return _PUBLIC


@inlined
def _parse(data: Bytes, at: int, end: int) -> tuple[bool, np.uint64, np.uint64]:
    """Whether the text is an IP address, and the two 64-bit halves of its IPv6 form."""
    high = low = u64(0)
    if find(data, at, end, DOT) < end:
        while find(data, at, end, COLON) < end:  # As in ::ffff:10.0.0.1.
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
