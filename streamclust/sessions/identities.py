"""Gives a click that has only a user id to the visitor who was last seen with that user.

"Last" goes by event time, so the answer is known only when no earlier link can still arrive. Such
clicks and the links therefore wait here until the watermark has passed them.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.vocabulary import Vocabulary
from streamclust.sessions.clicks import Clicks, in_time_order
from streamclust.sessions.event_time.watermarks import BEGINNING, END
from streamclust.sessions.links import Links
from streamclust.sessions.sessionizer import Sessionizer
from streamclust.state.encoding import State

_EXPIRIES_PER_AGE = 2  # How often old links are dropped, which rebuilds the table.


class Decided(NamedTuple):
    """Clicks that are ready for their sessions, each with the watermark at its arrival."""

    clicks: Clicks
    watermarks: Ints
    moved: Ints  # The rows of the clicks that were given another visitor.


class _Waiting:
    """Clicks that wait for their time. They stay in sorted batches, so a step copies few."""

    def __init__(self) -> None:
        self._batches: list[Clicks] = []

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def add(self, clicks: Clicks) -> None:
        if len(clicks):
            self._batches.append(in_time_order(clicks).compact())

    def pop(self, before: int) -> list[Clicks]:
        due, rest = [], []
        for batch in self._batches:
            if batch.rows["time"][0] >= before:
                rest.append(batch)
                continue
            cut = bisect_left(batch.rows["time"], before)
            due.append(batch.take(slice(cut)))
            if len(left := batch.take(slice(cut, None))):
                # A slice would keep a whole batch in memory for one click with a wrong date.
                rest.append(left.compact() if len(left) < cut else left)
        self._batches = rest
        return due

    def to_clicks(self) -> Clicks:
        return in_time_order(Clicks.concat(self._batches))

    def replace(self, clicks: Clicks) -> None:
        self._batches = []
        self.add(clicks)


class Decider:
    """Decides whose the user-only clicks of a shard's users are.

    Until the first link is seen nothing waits, so a site that has only user ids gets its labels at
    once. That link takes the clicks that it could affect back out of the `sessionizer`.
    """

    def __init__(self, sessionizer: Sessionizer, age_us: int, max_waiting: int) -> None:
        self._sessionizer, self._age_us, self._max_waiting = sessionizer, age_us, max_waiting
        self._table, self._links, self._clicks = Links(age_us), _Waiting(), _Waiting()
        self.has_seen_link = False
        self.decided_before = BEGINNING  # Each click so far that is earlier has its visitor.

    def decide(self, clicks: Clicks, watermarks: Ints, links: Clicks, now: int) -> Decided:
        """Take in a batch and its links, and decide all that is dated before `now`.

        Clicks that have been waiting come first. The others keep their order.
        """
        if len(links):
            self.begin_linking()
        period = max(1, self._age_us // _EXPIRIES_PER_AGE)
        is_expiry_due, self.decided_before = now // period > self.decided_before // period, now
        if not self.has_seen_link:
            return Decided(clicks, watermarks, np.empty(0, np.int64))
        decided = self._decide(clicks, watermarks, links, max(now, self._time_to_make_room()))
        if is_expiry_due:
            self._table.expire(now)
        return decided

    def decide_all(self) -> Decided:
        """Decide every waiting click, because the input has ended."""
        return self._decide(Clicks.empty(), np.empty(0, np.int64), Clicks.empty(), END)

    def begin_linking(self) -> None:
        """From now on user-only clicks wait, as do the undecided ones that are in sessions."""
        if not self.has_seen_link:
            self.has_seen_link, clicks = True, self._sessionizer.open_clicks()
            is_undecided = clicks.rows["time"] >= self.decided_before
            if (recalled := clicks.rows["is_user_only"] & is_undecided).any():
                self._clicks.add(clicks.take(recalled))
                self._sessionizer.forget(recalled)

    def waiting(self) -> Clicks:
        return self._clicks.to_clicks()

    def links(self) -> Clicks:
        """Every link that is remembered or waiting."""
        return Clicks.concat([self._table.to_clicks(), self._links.to_clicks()])

    def take_over(self, clicks: Clicks, links: Clicks, decided_before: int) -> None:
        """Begin with a share of what other shards gave as `waiting()` and `links()`."""
        is_settled = links.rows["time"] < decided_before
        self._table.replace(links.take(is_settled))
        self._links.replace(links.take(~is_settled))
        self._clicks.replace(clicks)
        self.decided_before = decided_before

    def erase(self, erased: Callable[[Clicks], Bools]) -> int:
        """Drop the links and clicks that `erased` marks, and return the number of those clicks.

        A click also goes if it was about to be given to an erased visitor.
        """
        clicks, links = self.waiting(), self.links()
        gone = erased(with_visitors(clicks, links, self._age_us)) | erased(clicks)
        self.take_over(clicks.take(~gone), links.take(~erased(links)), self.decided_before)
        return int(gone.sum())

    def _decide(self, clicks: Clicks, watermarks: Ints, links: Clicks, before: int) -> Decided:
        is_settled = links.rows["time"] < before
        settled = [*self._links.pop(before), links.take(is_settled)]
        self._links.add(links.take(~is_settled))
        released = self._clicks.pop(before)
        if (waits := clicks.rows["is_user_only"] & (clicks.rows["time"] >= before)).any():
            self._clicks.add(clicks.take(waits))
            clicks, watermarks = clicks.take(~waits), watermarks[~waits]
        if released:
            # They came on time, so they must not make their sessions late ones.
            clicks = Clicks.concat([in_time_order(Clicks.concat(released)), clicks])
            watermarks = np.append(np.full(len(clicks) - len(watermarks), BEGINNING), watermarks)
        user_only = np.flatnonzero(clicks.rows["is_user_only"])
        clicks, moved = _given_to(clicks, user_only, self._table, settled)
        return Decided(clicks, watermarks, moved)

    def _time_to_make_room(self) -> int:
        """If too much is waiting, the time before which the earlier half of it lies."""
        if len(self._clicks) + len(self._links) <= self._max_waiting:
            return BEGINNING
        times = np.append(self.waiting().rows["time"], self._links.to_clicks().rows["time"])
        return int(np.sort(times)[len(times) // 2]) + 1

    def to_state(self) -> State:
        waiting = self.waiting().compact(), self._links.to_clicks().compact()
        return {
            "links": self._table.to_state(),
            "waiting": [(each.rows, each.names) for each in waiting],
            "has_seen_link": self.has_seen_link,
            "decided_before": self.decided_before,
        }

    def restore(self, state: State) -> None:
        self._table.restore(state["links"])
        for waiting, stored in zip((self._clicks, self._links), state["waiting"], strict=True):
            waiting.replace(Clicks(*stored))
        self.has_seen_link, self.decided_before = state["has_seen_link"], state["decided_before"]


def with_visitors(clicks: Clicks, links: Clicks, age_us: int) -> Clicks:
    """Decide the user-only clicks at once, as if these were all the clicks and links there are."""
    user_only = np.flatnonzero(clicks.rows["is_user_only"])
    return _given_to(clicks, user_only, Links(age_us), [links])[0] if len(user_only) else clicks


def _given_to(clicks: Clicks, rows: Ints, table: Links, links: list[Clicks]) -> tuple[Clicks, Ints]:
    """Add `links` to `table`, and give the user-only clicks at `rows` the visitors that it finds.

    Returns all the clicks, and the rows that it changed.
    """
    if not (len(rows) or any(map(len, links))):
        return clicks, rows
    visitors = table.resolve(links, clicks.take(rows))
    is_found = visitors.lengths > 0
    if not len(moved := rows[is_found]):
        return clicks, moved
    changed, names = clicks.take(np.arange(len(clicks))).rows, Vocabulary(clicks.names)
    changed["user"][moved] = changed["visitor"][moved]
    changed["visitor"][moved] = names.add(visitors.take(np.flatnonzero(is_found)))
    changed["is_user_only"][moved] = False
    return Clicks(changed, names.names), moved
