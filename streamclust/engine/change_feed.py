"""Picks the labels that are worth publishing as a change."""

from __future__ import annotations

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
_MAX_SAID = 6  # An open session is given at most so many segments, and as many interests.

_SAID = np.dtype(
    [
        ("start", np.int64),  # Of the visitor's newest session.
        # The ids that were said in this session, the last one first. Each is stored plus one, so
        # that an empty place reads as `UNASSIGNED`.
        ("segments", np.int32, (_MAX_SAID,)),
        ("interests", np.int32, (_MAX_SAID,)),
        ("user", np.int32),  # A code of the visitors' vocabulary, which holds user ids too.
    ]
)


class ChangeFeed:
    """While a session is open, a label is published once it is sure enough, and never a second
    time: it cannot flicker. At the close, the final labels are, if they differ from the last."""

    _said: Records  # A row for each of `_visitors`.
    _tidy_at: int

    def __init__(self) -> None:
        self._keep(Vocabulary(), np.empty(0, _SAID))

    def sift(self, labelled: Labelled) -> Labelled:
        sessions, labels, components = labelled
        if self._visitors.size > self._tidy_at:
            said = self._said[: self._visitors.size]
            # A bot's session ends without a word, so entries also expire.
            is_recent = said["start"] > np.median(said["start"][said["start"] != 0]) - 2 * DAY
            self._keep_only(is_recent)
        visitors = self._visitors.add(sessions.visitors)
        users = self._visitors.add(sessions.users)
        self._said = grown(self._said, self._visitors.size)
        self._said["user"][visitors] = users
        labels = labels.copy()
        news = np.flatnonzero(
            _sift(self._said, visitors, np.ascontiguousarray(sessions.rows), labels)
        )
        return Labelled(sessions.without_early().take(news), labels[news], components[news])

    def erase(self, erasures: Erasures) -> None:
        spared = erasures.cutoffs(self._visitors.names) == BEGINNING
        said = self._said[: self._visitors.size]
        self._keep_only(spared & spared[said["user"]])

    def share(self, is_chosen: Callable[[Strings], Bools]) -> State:
        """The part of `to_state` that is about some of the visitors."""
        return self._entries(is_chosen(self._visitors.names))

    def absorb(self, state: State) -> None:
        """Add the `to_state` of a feed of other visitors."""
        codes, said = self._visitors.add(state["visitors"]), state["said"].copy()
        said["user"] = codes[said["user"]]
        is_live = _is_live(said)
        self._said = grown(self._said, self._visitors.size)
        self._said[codes[is_live]] = said[is_live]

    def _keep_only(self, kept: Bools) -> None:
        self.restore(self._entries(kept))

    def _entries(self, chosen: Bools | bool) -> State:
        """Those of the chosen entries in which something was said, and the users they name."""
        said = self._said[: self._visitors.size]
        is_live = chosen & _is_live(said)
        is_needed = is_live.copy()
        is_needed[said["user"][is_live]] = True
        rows = np.flatnonzero(is_needed)
        said = said.take(rows)
        said["user"] = np.searchsorted(rows, said["user"])
        said[~is_live[rows]] = np.zeros(1, _SAID)
        return {"visitors": self._visitors.names.take(rows), "said": said}

    def _keep(self, visitors: Vocabulary, said: Records) -> None:
        self._visitors, self._said = visitors, said
        self._tidy_at = 2 * visitors.size + _SPARE_ENTRIES

    def to_state(self) -> State:
        return self._entries(True)

    def restore(self, state: State) -> None:
        self._keep(Vocabulary(state["visitors"]), state["said"].copy())


def _is_live(said: Records) -> Bools:
    """The entries in which something was said."""
    is_live: Bools = said["segments"][:, 0] | said["interests"][:, 0] != 0
    return is_live


@inlined
def _last(said: Codes) -> int:
    return i64(said[0]) - 1


@inlined
def _say(label: int, confidence: float, said: Codes) -> bool:
    """Add the label to `said` if it is news, and tell whether it was."""
    if label == UNASSIGNED or confidence < MIN_CONFIDENCE or said[-1]:
        return False
    for place in range(_MAX_SAID):
        if said[place] == label + 1:
            return False
    for place in range(_MAX_SAID - 1, 0, -1):
        said[place] = said[place - 1]
    said[0] = label + 1
    return True


@inlined
def _sift_open(said: Any, label: Any) -> bool:
    """What is held back is replaced in `label` by what was last said, with no confidence."""
    new_segment = _say(label["segment"], label["confidence"], said["segments"])
    new_interest = _say(label["interest"], label["interest_probability"], said["interests"])
    if label["segment"] != _last(said["segments"]):
        label["segment"], label["confidence"] = _last(said["segments"]), 0
    if label["interest"] != _last(said["interests"]):
        label["interest"], label["interest_probability"] = _last(said["interests"]), 0
    return new_segment or new_interest


@kernel
def _sift(entries: Records, visitors: Codes, sessions: Records, labels: Records) -> Bools:
    is_news = np.empty(len(labels), np.bool_)
    for row in range(len(labels)):
        said, label = entries[visitors[row]], labels[row]
        last = _last(said["segments"]), _last(said["interests"])
        if max(last) != UNASSIGNED and sessions[row]["end"] < said["start"]:
            is_news[row] = False  # The visitor is back already, and this session is the one before.
            continue
        said["start"] = sessions[row]["start"]
        if sessions[row]["ending"] == _OPEN:
            is_news[row] = _sift_open(said, label)
        else:
            is_news[row] = (label["segment"], label["interest"]) != last
            said["segments"][:] = said["interests"][:] = 0
    return is_news
