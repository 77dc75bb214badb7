"""Decides which labels are published as assignments, so that a visitor's do not flicker."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Records, grown
from streamclust.columns.durations import DAY
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import i64
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.segments.labelling.labels import UNASSIGNED, Labelled
from streamclust.sessions.batch import ENDINGS
from streamclust.sessions.erasures import Erasures
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.state.encoding import State

MIN_CONFIDENCE = 0.6
_OPEN = ENDINGS.index("open")
_SPARE_ENTRIES = 10_000
_MAX_SENT = 6  # An open session is given at most so many segments, and as many interests.
# A chance has moved materially if it has by this much, and its odds have by one of these factors.
# A fall takes more than a rise, so a chance that wavers after a rise is not published again.
_MIN_MOVE, _RISE, _FALL = 0.05, 2, 3
MAX_MOVES = 8  # So many moves are published for a session, besides the one to certainty.

_SENT = np.dtype(
    [
        ("start", np.int64),  # The start of the visitor's newest session.
        # The ids that were published for this session, the latest first. Each is stored plus one,
        # so that an empty place reads as `UNASSIGNED`.
        ("segments", np.int32, (_MAX_SENT,)),
        ("interests", np.int32, (_MAX_SENT,)),
        ("user", np.int32),  # A code of the visitors' vocabulary, which holds user ids too.
        ("chance", np.float32),  # The last that was published, or 0.
        ("moves", np.int32),  # How many times it was the only news.
    ]
)


class ChangeFeed:
    """Remembers which labels have been published for each visitor's session.

    While a session is open, a label is published when it is confident enough, and never twice.
    Its chance of converting is published when it has moved materially. When the session closes,
    its final labels are published if they differ from the last ones, or to withdraw a chance.
    """

    _sent: Records  # A row for each of `_visitors`.
    _tidy_at: int

    def __init__(self) -> None:
        self._keep(Vocabulary(), np.empty(0, _SENT))

    def select(self, labelled: Labelled) -> Labelled:
        """The sessions whose labels are to be published now."""
        sessions, labels, components = labelled
        if self._visitors.size > self._tidy_at:
            sent = self._sent[: self._visitors.size]
            # A bot's session is dropped without being closed here, so entries also expire.
            is_recent = sent["start"] > np.median(sent["start"][sent["start"] != 0]) - 2 * DAY
            self.restore(self._entries(is_recent))
        visitors = self._visitors.add(sessions.visitors)
        users = self._visitors.add(sessions.users)
        self._sent = grown(self._sent, self._visitors.size)
        self._sent["user"][visitors] = users
        labels = labels.copy()
        is_news = _sift(self._sent, visitors, np.ascontiguousarray(sessions.rows), labels)
        return Labelled(sessions.without_early(), labels, components).take(np.flatnonzero(is_news))

    def erase(self, erasures: Erasures) -> None:
        spared = erasures.cutoffs(self._visitors.names) == BEGINNING
        sent = self._sent[: self._visitors.size]
        self.restore(self._entries(spared & spared[sent["user"]]))

    def share(self, is_chosen: Callable[[Strings], Bools]) -> State:
        """The part of `to_state` that is about some of the visitors."""
        return self._entries(is_chosen(self._visitors.names))

    def absorb(self, state: State) -> None:
        """Add the `to_state` of a feed of other visitors."""
        codes, sent = self._visitors.add(state["visitors"]), state["said"].copy()
        sent["user"] = codes[sent["user"]]
        is_live = _is_live(sent)
        self._sent = grown(self._sent, self._visitors.size)
        self._sent[codes[is_live]] = sent[is_live]

    def _entries(self, chosen: Bools | bool) -> State:
        """The state of the chosen visitors for whom a label was published, and of their users."""
        sent = self._sent[: self._visitors.size]
        is_live = chosen & _is_live(sent)
        is_needed = is_live.copy()
        is_needed[sent["user"][is_live]] = True
        rows = np.flatnonzero(is_needed)
        sent = sent.take(rows)
        sent["user"] = np.searchsorted(rows, sent["user"])
        sent[~is_live[rows]] = np.zeros(1, _SENT)
        return {"visitors": self._visitors.names.take(rows), "said": sent}

    def _keep(self, visitors: Vocabulary, sent: Records) -> None:
        self._visitors, self._sent = visitors, sent
        self._tidy_at = 2 * visitors.size + _SPARE_ENTRIES

    def to_state(self) -> State:
        return self._entries(True)

    def restore(self, state: State) -> None:
        self._keep(Vocabulary(state["visitors"]), state["said"].copy())


def _is_live(sent: Records) -> Bools:
    """Which entries have something published."""
    has_ids = sent["segments"][:, 0] | sent["interests"][:, 0] != 0
    return np.asarray(has_ids | (sent["chance"] > 0) | (sent["moves"] > 0))


@inlined
def _last(sent: Codes) -> int:
    return i64(sent[0]) - 1


@inlined
def _add_if_new(label: int, confidence: float, sent: Codes) -> bool:
    """Add the label to `sent` if it is to be published, and return whether it is."""
    if label == UNASSIGNED or confidence < MIN_CONFIDENCE or sent[-1]:
        return False
    for place in range(_MAX_SENT):
        if sent[place] == label + 1:
            return False
    for place in range(_MAX_SENT - 1, 0, -1):
        sent[place] = sent[place - 1]
    sent[0] = label + 1
    return True


@inlined
def _has_moved(before: float, now: float) -> bool:
    up, down = now * (1 - before), before * (1 - now)  # Their ratio is that of the odds.
    return abs(now - before) >= _MIN_MOVE and (up >= _RISE * down or down >= _FALL * up)


@inlined
def _sift_chance(sent: Any, chance: float, is_news: bool) -> bool:
    """Whether an open session is published, given whether its other labels are news."""
    if np.isnan(chance):
        return is_news
    if not is_news and sent["moves"] < MAX_MOVES and _has_moved(sent["chance"], chance):
        sent["moves"] += 1
        is_news = True
    is_news |= chance == 1 and sent["chance"] < 1
    if is_news:
        sent["chance"] = chance
    return is_news


@inlined
def _sift_open(sent: Any, label: Any) -> bool:
    """Whether an open session has a new segment or interest to publish.

    One that is held back is replaced in `label` by the last one published, with a confidence of 0.
    """
    new_segment = _add_if_new(label["segment"], label["confidence"], sent["segments"])
    new_interest = _add_if_new(label["interest"], label["interest_probability"], sent["interests"])
    if label["segment"] != _last(sent["segments"]):
        label["segment"], label["confidence"] = _last(sent["segments"]), 0
    if label["interest"] != _last(sent["interests"]):
        label["interest"], label["interest_probability"] = _last(sent["interests"]), 0
    return new_segment or new_interest


@kernel
def _sift(entries: Records, visitors: Codes, sessions: Records, labels: Records) -> Bools:
    """Which rows are to be published. It updates `entries`, and may change `labels`."""
    is_news = np.empty(len(labels), np.bool_)
    for row in range(len(labels)):
        sent, label = entries[visitors[row]], labels[row]
        last = _last(sent["segments"]), _last(sent["interests"])
        is_live = max(last) != UNASSIGNED or sent["chance"] > 0 or sent["moves"] > 0
        if is_live and sessions[row]["end"] < sent["start"]:
            is_news[row] = False  # The visitor is back already, and this session is the one before.
            continue
        if sessions[row]["start"] > sent["start"]:
            sent["moves"] = 0
        sent["start"] = sessions[row]["start"]
        if sessions[row]["ending"] == _OPEN:
            is_news[row] = _sift_chance(sent, label["conversion_chance"], _sift_open(sent, label))
        else:
            is_news[row] = (label["segment"], label["interest"]) != last
            is_news[row] |= sent["chance"] >= _MIN_MOVE
            sent["chance"] = sent["moves"] = 0
            sent["segments"][:] = sent["interests"][:] = 0
    return is_news
