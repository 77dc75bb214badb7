"""Kernels that take URLs apart and write the names of pages."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Bytes, Hashes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    AMPERSAND,
    AT_SIGN,
    COLON,
    DASH,
    DOT,
    EQUALS,
    HASH,
    LETTER_W,
    LOWER_CASE,
    PERCENT,
    QUESTION,
    SEMICOLON,
    SLASH,
    UNDERSCORE,
    fetch_ahead,
    find,
    find_either,
    hex_digit,
    hex_pair,
    is_digit,
    is_letter,
    peek,
)
from streamclust.columns.strings import Strings, copy_bytes, u64
from streamclust.columns.text import is_utf8
from streamclust.sessions.intake.tokens import TOKEN_BYTES, looks_random

MAX_PAGE_BYTES = 512

_PLACEHOLDER = np.frombuffer(b"{id}", np.uint8)
_UUID_BYTES = 36
_BANG = np.uint8(ord("!"))


class Parts(NamedTuple):
    host: Strings  # Without user, port and "www.".
    path: Strings  # Text that is no URL, such as an item's id, is a path too.
    query: Strings
    route: Strings  # A fragment that a single-page app uses as a path, such as "#/cart".


def split_urls(urls: Strings) -> Parts:
    """
    >>> [part.text(0) for part in split_urls(Strings.of(["https://a.example:81/b;c?d=e#f"]))]
    ['a.example', '/b', 'd=e', '']
    >>> [part.text(0) for part in split_urls(Strings.of(["/app#/cart?d=e"]))]
    ['', '/app', 'd=e', '#/cart']
    """
    spans = _split(urls)
    return Parts(*(Strings(urls.data, spans[at], spans[at + 1]) for at in (0, 2, 4, 6)))


def clean_paths(parts: Parts, collapse_ids: bool) -> Strings:
    """The paths with escapes decoded, cut to `MAX_PAGE_BYTES`. A host alone has the path `/`.

    A query or a fragment that was escaped, and so became part of the path, is dropped.
    """
    has_host = parts.host.end > parts.host.start
    room = int(np.minimum(parts.path.lengths, MAX_PAGE_BYTES).sum()) + len(has_host)
    return Strings.packed(*_clean(parts.path, has_host, collapse_ids, room))


def extension_code(extension: str) -> int:
    """The last eight bytes of an extension as one number, for `has_extension`."""
    return int.from_bytes(bytes(byte | LOWER_CASE for byte in extension.lstrip(".").encode()[-8:]))


@kernel
def has_extension(paths: Strings, codes: Hashes) -> Bools:
    """Which paths end in a dot and one of the extensions that `extension_code` gave."""
    data, start, end = paths
    found = np.zeros(len(start), np.bool_)
    for row in range(len(start)):
        at, code = end[row] - 1, u64(0)
        while at > start[row] and data[at] != DOT and data[at] != SLASH:
            if end[row] - at <= 8:
                code |= u64(data[at] | LOWER_CASE) << u64(8 * (end[row] - 1 - at))
            at -= 1
        if at > start[row] and data[at] == DOT:
            matches = 0
            for index in range(len(codes)):
                matches += codes[index] == code
            found[row] = matches > 0
    return found


@kernel
def _split(urls: Strings) -> Ints:
    """The start and end of each URL's host, path, query and route."""
    data, start, end = urls
    spans = np.empty((8, len(start)), np.int64)
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        at, stop = start[row], find(data, start[row], end[row], HASH)
        path_end = find(data, at, stop, QUESTION)
        host = host_end = at
        slash = find(data, at, path_end, SLASH)
        if slash > at and data[slash - 1] == COLON and peek(data, slash + 1, path_end) == SLASH:
            host, at = slash + 2, find(data, slash + 2, path_end, SLASH)
            while find(data, host, at, AT_SIGN) < at:
                host = find(data, host, at, AT_SIGN) + 1
            host_end = find(data, host, at, COLON)
            if host_end - host > 4 and data[host + 3] == DOT:
                host += 4 * (data[host] == data[host + 1] == data[host + 2] == LETTER_W)
        spans[0, row], spans[1, row] = host, host_end
        is_path = peek(data, at, path_end) == SLASH
        spans[2, row] = at
        spans[3, row] = find(data, at, path_end, SEMICOLON) if is_path else path_end
        spans[4, row], spans[5, row] = min(path_end + 1, stop), stop
        route_end = _route_end(data, stop, end[row])
        spans[6, row], spans[7, row] = stop, route_end
        if path_end == stop and peek(data, route_end, end[row]) == QUESTION:
            spans[4, row], spans[5, row] = route_end + 1, end[row]
    return spans


@inlined
def _route_end(data: Bytes, start: int, end: int) -> int:
    """Where the route ends, if the fragment at `start` begins with `#/` or `#!/`. Else `start`.

    A sign-in leaves its token in the fragment as `name=value`, which must never reach a name.
    """
    root = start + 1 + (peek(data, start + 1, end) == _BANG)
    if peek(data, root, end) != SLASH:
        return start
    at = last_slash = root
    while at < end and data[at] not in (QUESTION, HASH, AMPERSAND, SEMICOLON, EQUALS):
        if data[at] == SLASH:
            last_slash = at
        at += 1
    if peek(data, at, end) == EQUALS:
        at = last_slash
    return at if at > root + 1 else start


@kernel
def _clean(paths: Strings, has_host: Bools, collapse_ids: bool, room: int) -> tuple[Bytes, Ints]:
    data, start, end = paths
    names, offsets = np.empty(room, np.uint8), np.zeros(len(start) + 1, np.int64)
    name = np.empty(8 * MAX_PAGE_BYTES, np.uint8)
    origin = 0
    for row in range(len(start)):
        stop = min(end[row], start[row] + len(name))
        stop = _character_start(data, stop, end[row])
        length = stop - start[row]
        if find(data, start[row], stop, PERCENT) == stop:
            copy_bytes(data, start[row], stop, name, origin)
        else:
            stop = _escaped_query_start(data, start[row], stop)
            length = _decode(data, start[row], stop, 0xFF, name)
            if not is_utf8(name, origin, length):
                length = _decode(data, start[row], stop, 0x7F, name)
        if collapse_ids and length > TOKEN_BYTES and _may_hold_id(name, length):
            length = _collapse_ids(name, length)
        if length == 0 and has_host[row]:
            name[0], length = SLASH, 1
        length = _character_start(name, min(length, MAX_PAGE_BYTES), length)
        copy_bytes(name, origin, length, names, offsets[row])
        offsets[row + 1] = offsets[row] + length
    return names, offsets


@inlined
def _character_start(data: Bytes, at: int, end: int) -> int:
    while peek(data, at, end) & 0xC0 == 0x80:
        at -= 1
    return at


@inlined
def escaped_byte(data: Bytes, at: int, end: int) -> int:
    """The byte that `%3F`, `%253F` or the like at `at` stands for, or else a negative number."""
    if peek(data, at, end) != PERCENT:
        return -1
    while hex_pair(data, at + 1, end) == PERCENT:
        at += 2
    return hex_pair(data, at + 1, end)


@inlined
def _escaped_query_start(data: Bytes, start: int, end: int) -> int:
    """Where an escaped `?`, `#` or `;` is followed by `name=`, or else `end`.

    Without the `=` it is part of a name, as in `/tags/C%23`.
    """
    mark = end
    for at in range(start, end):
        escaped = escaped_byte(data, at, end)
        if data[at] == SLASH:
            mark = end
        elif mark == end and escaped in (QUESTION, HASH, SEMICOLON):
            mark = at
        elif mark < end and (data[at] == EQUALS or escaped == EQUALS):
            return mark
    return end


@inlined
def _decode(data: Bytes, at: int, end: int, highest: int, name: Bytes) -> int:
    """Decode escapes up to `highest`, but not those of control bytes or of a URL's own marks."""
    length = 0
    while at < end:
        byte = hex_pair(data, at + 1, end) if data[at] == PERCENT else -1
        if 0x20 <= byte <= highest and byte not in (0x23, 0x25, 0x2F, 0x3F, 0x7F):
            name[length], at = byte, at + 3
        else:
            name[length], at = data[at], at + 1
        length += 1
    return length


@inlined
def _may_hold_id(name: Bytes, length: int) -> bool:
    """Whether some stretch without a slash or dot is long enough."""
    at = 0
    while at + TOKEN_BYTES <= length:
        stop = find_either(name, at, length, SLASH, DOT)
        if stop - at >= TOKEN_BYTES:
            return True
        at = stop + 1
    return False


@inlined
def _collapse_ids(name: Bytes, length: int) -> int:
    """Replace the ids after the first slash, in place. Returns the new length."""
    at = filled = find(name, 0, length, SLASH)
    while at < length:
        stop = at
        while stop < length and _is_word_byte(peek(name, stop, length)):
            stop += 1
        if stop - at < TOKEN_BYTES:
            stop = min(stop + 1, length)
            if filled == at:
                at = filled = stop
        is_whole_word = True
        while at < stop:
            id_end = _id_end(name, at, stop, is_whole_word) if stop - at >= TOKEN_BYTES else at
            if id_end > at:
                for index in range(len(_PLACEHOLDER)):
                    name[filled + index] = _PLACEHOLDER[index]
                at, filled = id_end, filled + len(_PLACEHOLDER)
                continue
            piece_end = min(find_either(name, at, stop, DASH, UNDERSCORE) + 1, stop)
            while at < piece_end:
                name[filled], at, filled = name[at], at + 1, filled + 1
            is_whole_word = False
    return filled


@inlined
def _is_word_byte(byte: int) -> bool:
    return bool(is_letter(byte) | is_digit(byte) | (byte == DASH) | (byte == UNDERSCORE))


@inlined
def _id_end(name: Bytes, start: int, end: int, is_whole_word: bool) -> int:
    """Where the UUID, long hexadecimal number or random token at `start` ends, or `start`."""
    at = start
    while at - start < _UUID_BYTES and (
        peek(name, at, end) == DASH
        if at - start in (8, 13, 18, 23)
        else hex_digit(peek(name, at, end)) >= 0
    ):
        at += 1
    if at - start == _UUID_BYTES:
        return at
    at = start
    while hex_digit(peek(name, at, end)) >= 0:
        at += 1
    if at - start >= TOKEN_BYTES and (at == end or name[at] in (DASH, UNDERSCORE)):
        return at
    if is_whole_word and looks_random(name, start, end):
        return end
    piece_end = find_either(name, start, end, DASH, UNDERSCORE)
    is_long = piece_end - start >= TOKEN_BYTES
    return piece_end if is_long and looks_random(name, start, piece_end) else start
