"""Masks e-mail addresses in the names of pages, campaigns and events."""

import re

import numpy as np

from streamclust.columns.arrays import Bools
from streamclust.columns.jit import kernel
from streamclust.columns.scan import AT_SIGN, PERCENT, SLASH, find_either, peek
from streamclust.columns.strings import Strings
from streamclust.sessions.intake.urls import escaped_byte

_PLACEHOLDER = "{email}"
_ESCAPE = r"%(?:25)*([0-9a-f]{2})"  # Each time that a URL is escaped again, % becomes %25.
_ESCAPES = re.compile(_ESCAPE, re.IGNORECASE)
_ADDRESS_BYTE = re.compile(r"[\w.+'@-]", re.ASCII)
_LETTER = r"[^\W\d_]|%(?:25)*[89a-f][0-9a-f]"
# Every word is consumed whole, whether it is an address or not, so the search takes linear time.
_WORDS = re.compile(
    rf"(?P<mailbox>@?(?:{_LETTER}|[\d_.+'-])++)(?:@(?P<domain>(?:{_LETTER}|[\d.-])++))?|{_ESCAPE}",
    re.IGNORECASE,
)
_DOMAIN = re.compile(rf"(?:[^.]+\.)+(?:{_LETTER}){{2}}[^.]*\.*", re.IGNORECASE)
# What follows the @ in `logo@2x.png`, `vue@3.4.min.js` and `icon@dark.svg`.
_FILE_NAME = re.compile(
    r"(?:\dx\b|v?\d+\.\d).*|"
    r"[^.]+\.(?:png|jpe?g|gif|webp|avif|svg|ico|css|m?js|json|html?|php|pdf)",
    re.IGNORECASE,
)


def without_emails(texts: Strings) -> Strings:
    """The texts with `{email}` for each address, however often it was percent-encoded.

    >>> without_emails(Strings.of(["/to/ann%2540example.org/", "/logo@2x.png", "/@ann"])).to_list()
    ['/to/{email}/', '/logo@2x.png', '/@ann']
    """
    suspects = np.flatnonzero(_with_at_sign(texts))
    if not len(suspects):
        return texts
    masked = Strings.of(map(_masked, texts.take(suspects).to_list()))
    rows = np.arange(texts.size)
    rows[suspects] = texts.size + np.arange(len(suspects))
    return Strings.concat([texts, masked]).take(rows)


def _masked(text: str) -> str:
    plain = _ESCAPES.sub(_unescaped, text)
    masked = _WORDS.sub(lambda word: _PLACEHOLDER if _is_address(word) else word[0], plain)
    return text if masked == plain else masked


def _unescaped(escape: re.Match[str]) -> str:
    """Escapes that can't be part of an address stay, because they may mean something in a URL."""
    character = chr(int(escape[1], 16))
    return character if _ADDRESS_BYTE.match(character) else escape[0]


def _is_address(word: re.Match[str]) -> bool:
    """Whether the word is an e-mail address. The profile `@ann@mastodon.social` is not."""
    domain = word["domain"]
    if not domain or word["mailbox"].startswith("@"):
        return False
    return bool(_DOMAIN.fullmatch(domain) and not _FILE_NAME.fullmatch(domain))


@kernel
def _with_at_sign(texts: Strings) -> Bools:
    """Which rows have an @, escaped or not, other than right after a slash."""
    data, start, end = texts
    found = np.zeros(len(start), np.bool_)
    for row in range(len(start)):
        at = start[row]
        while at < end[row] and not found[row]:
            at = find_either(data, at + 1, end[row], AT_SIGN, PERCENT)
            is_sign = peek(data, at, end[row]) == AT_SIGN
            is_sign |= escaped_byte(data, at, end[row]) == AT_SIGN
            found[row] = is_sign and data[at - 1] != SLASH
    return found
