"""The names that occur in the input: which are near a configured one, and what they look like."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from streamclust.columns.arrays import Codes
from streamclust.columns.strings import u64
from streamclust.formats.catalog.usual import bare_name
from streamclust.segments.retained import MIN_VISITORS
from streamclust.sessions.clicks import Clicks

SAME, NEAR = 1.0, 0.75  # Of `likeness`.
SHOWN = 3  # The most names that a finding offers.

_MAX_NAMES = 2000
_LONGEST_COMPARED = 100
# Listing a batch's names is slow, so after the first clicks only some batches are listed.
_LISTED_FIRST, _LISTED_EVERY = 100_000, 32


class SeenNames:
    """The commonest values of one field of the clicks, in bounded memory."""

    def __init__(self, field: str, unnamed: str = "") -> None:
        """The empty name is listed as `unnamed`, unless that is empty too."""
        self._field, self._unnamed = field, unnamed
        self._counts: Counter[str] = Counter()
        # Each visitor sets one of 64 bits, which shows that there were several and identifies none.
        self._visitors: dict[str, int] = {}
        self._clicks = self._batches = 0

    def add(self, clicks: Clicks) -> None:
        if self._clicks < _LISTED_FIRST or not self._batches % _LISTED_EVERY:
            self._list(clicks, clicks.rows[self._field])
        self._clicks, self._batches = self._clicks + len(clicks), self._batches + 1

    def quotable(self) -> list[str]:
        """The names, the commonest first. A page that few visitors have seen may be private."""
        least = 1 if self._field == "event" else MIN_VISITORS
        ranked = (name for name, _ in self._counts.most_common())
        return [name for name in ranked if name and self._visitors[name].bit_count() >= least]

    def _list(self, clicks: Clicks, codes: Codes) -> None:
        counts, visitors = np.bincount(codes), np.zeros(clicks.names.size, np.uint64)
        bits = u64(1) << clicks.names.hashes() % u64(64)
        np.bitwise_or.at(visitors, codes, bits[clicks.rows["visitor"]])
        used = np.flatnonzero(counts)
        used = used[np.argsort(-counts[used], kind="stable")[:_MAX_NAMES]]
        names = (name or self._unnamed for name in clicks.names.take(used).to_list())
        for name, count, mask in zip(
            names, counts[used].tolist(), visitors[used].tolist(), strict=True
        ):
            self._counts[name] += count
            self._visitors[name] = self._visitors.get(name, 0) | mask
        if len(self._counts) > 2 * _MAX_NAMES:
            self._counts = Counter(dict(self._counts.most_common(_MAX_NAMES)))
            self._visitors = {name: self._visitors[name] for name in self._counts}


def nearest(patterns: Sequence[str], names: Iterable[str]) -> dict[str, float]:
    """The few `names` that are nearest to any of the patterns, each with its `likeness`.

    >>> list(nearest(["Purchase"], ["page_view", "purchased", "purchase"]))
    ['purchase', 'purchased']
    """
    scores = {name: max(likeness(pattern, name) for pattern in patterns) for name in names}
    best = heapq.nlargest(SHOWN, scores, key=scores.__getitem__)
    return {name: scores[name] for name in best if scores[name] >= NEAR}


@lru_cache(maxsize=1 << 15)
def likeness(pattern: str, name: str) -> float:
    """`SAME` if only letter case and punctuation differ, and at least `NEAR` for a likely slip.

    >>> likeness("Add To Cart", "add_to_cart") == SAME
    True
    >>> likeness("/products/*", "/product/7") > NEAR > likeness("/products/*", "/pricing")
    True
    """
    if "*" in pattern:
        piece = max(pattern.casefold().split("*"), key=len)
        shared = SequenceMatcher(None, piece, name.casefold()[:_LONGEST_COMPARED])
        return shared.find_longest_match().size / (len(piece) + 0.1)
    wanted, found = bare_name(pattern), bare_name(name)
    if wanted == found:
        return SAME
    if len(wanted) > 3 and wanted in found:
        return NEAR
    shared = SequenceMatcher(None, wanted, found[:_LONGEST_COMPARED])
    return min(shared.ratio(), 0.99) if shared.quick_ratio() >= NEAR else 0.0


def _words(name: str) -> str:
    """
    >>> _words("videoHeartbeat"), _words("$Page-Load")
    ('video heartbeat', 'page load')
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


_GESTURE = re.compile(r"\b(click(ed)?|tap(ped)?|press(ed)?|submit(ted)?|button|link)\b")
_HEARTBEAT = re.compile(
    r"\b(heart ?beats?|ping|keep ?alive|still (here|active|alive)|tick|pulse|idle|unload"
    r"|time (on (page|site)|spent)|(engaged|engagement|active|dwell) time|scroll(ed)?|impressions?"
    r"|mouse ?move|visibility ?changed?|web ?vitals?|lcp|cls|inp|ttfb"
    r"|page ?(exit|leave|hide|hidden)|visible|(banner|popup|modal|ad) (shown|displayed))\b"
)
_ORDER = re.compile(
    r"(new |place |placed |complete |completed |confirm |make )?(order|purchase|sale|booking)"
    r"|paid|bought|conversion|complete (checkout|payment)"
    r"|(\w+ )*(order|purchase|checkout|payment|booking|transaction|subscription) "
    r"(complete|completed|success|successful|succeeded|placed|confirmed|confirmation|paid|done"
    r"|finished|made|created)|(\w+ )+(purchase|purchased)"
)
_NO_ORDER = re.compile(
    r"\b(begin|start(ed)?|initiate|view(ed)?|cancel(l?ed)?|refund(ed)?|fail(ed)?|restore|not)\b"
)
_VIEW = re.compile(
    r"(\w+ )*(page|screen|route|url|site) ?(view|viewed|load|loaded|visit|visited|open|opened"
    r"|change|changed|hit|shown|impression)s?"
    r"|(view|viewed|visit|visited|load|loaded|open|opened) (\w+ )*(page|screen)"
    r"|visit|hit|load|navigate|navigation"
)


def looks_automatic(name: str) -> bool:
    """
    >>> list(map(looks_automatic, ["videoHeartbeat", "shipping", "scroll_to_top_click"]))
    [True, False, False]
    """
    words = _words(name)
    return bool(_HEARTBEAT.search(words) and not _GESTURE.search(words))


def looks_like_an_order(name: str) -> bool:
    """
    >>> list(map(looks_like_an_order, ["Payment Succeeded", "sort_order", "begin_purchase"]))
    [True, False, False]
    """
    words = _words(name)
    return bool(_ORDER.fullmatch(words) and not (_NO_ORDER.search(words) or _GESTURE.search(words)))


def looks_like_a_view(name: str) -> bool:
    """
    >>> list(map(looks_like_a_view, ["pageLoad", "Viewed Home Page", "review", "share_page"]))
    [True, True, False, False]
    """
    return bool(_VIEW.fullmatch(_words(name)))
