"""Remembers which visitor each user was seen with, and when.

A link is a click that has both a user and a visitor with another id. Links are passed around as
`Clicks` in which only the time and those two names are filled in.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamclust.columns.arrays import Codes, Hashes, Ints, Records, grown
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.sessions.clicks import CLICK, NO_NAME, Clicks, in_time_order, new_vocabulary
from streamclust.state.encoding import State

REMEMBERED_LINKS = 2_000_000

_NONE = -1
# A late click looks back through at most this many of its user's links. Without a limit, one id
# that thousands of visitors share would make every search slow.
_DEPTH = 64

_LINK = np.dtype(
    [
        ("time", np.int64),
        ("rank", np.uint64),  # A hash of the visitor's id, which orders links of the same time.
        ("user", np.int32),
        ("visitor", np.int32),
        ("earlier", np.int32),  # The slot of the same user's link before this one.
    ]
)


def links_among(clicks: Clicks) -> Clicks:
    rows = clicks.rows
    if not rows["user"].any():
        return Clicks.empty()
    is_link = (rows["user"] != NO_NAME) & (rows["user"] != rows["visitor"])
    return _as_links(rows.take(np.flatnonzero(is_link)), clicks.names)


class _Table(NamedTuple):
    links: Records  # Of `_LINK`.
    latest: Codes  # By the code of a user, the slot of their latest link.
    age_us: int


class Links:
    """The recent links of each user. One that is more than `age_us` before a click doesn't count.

    Of a run of links to the same visitor little more than the first and last are kept, so the
    table grows with the number of users and devices, and not with their clicks.
    """

    def __init__(self, age_us: int) -> None:
        self._age_us = age_us
        self._clear()

    def _clear(self) -> None:
        self._table = _Table(np.empty(0, _LINK), np.full(1, _NONE, np.int32), self._age_us)
        self._vocabulary, self._count = new_vocabulary(), 0

    def __len__(self) -> int:
        return self._count

    def resolve(self, links: Sequence[Clicks], clicks: Clicks) -> Strings:
        """Add `links`, and return the visitor of each of the user-only `clicks`.

        That is the visitor of the user's latest link at or before the click, or blank for none.
        """
        rows, filled = np.empty(sum(map(len, links)), CLICK), 0
        for batch in links:
            batch.copy_into(rows[filled : filled + len(batch)], self._vocabulary)
            filled += len(batch)
        names = self._vocabulary.names
        rows = in_time_order(Clicks(rows, names)).rows
        self._table = self._table._replace(
            links=grown(self._table.links, self._count + len(rows)),
            latest=grown(self._table.latest, self._vocabulary.size, _NONE),
        )
        ranks = names.take(rows["visitor"]).hashes(seed=6)
        order = np.argsort(clicks.rows["time"], kind="stable")
        users = self._vocabulary.find(clicks.names.take(clicks.rows["visitor"][order]))
        found, self._count = _walk(
            self._table, self._count, rows, ranks, clicks.rows["time"][order], users
        )
        visitors = np.empty_like(found)
        visitors[order] = found
        if self._count > REMEMBERED_LINKS * 5 // 4:
            self.replace(in_time_order(self.to_clicks()).take(slice(-REMEMBERED_LINKS, None)))
        return names.take(visitors)

    def expire(self, now: int) -> None:
        """Forget the links that are too old to count for a click at `now`."""
        is_kept = self._table.links["time"][: self._count] + self._age_us >= now
        if not is_kept.all():
            self.replace(self.to_clicks().take(is_kept))

    def replace(self, links: Clicks) -> None:
        """Keep only `links`, and no trace of any other name."""
        self._clear()
        self.resolve([links], Clicks.empty())

    def to_clicks(self) -> Clicks:
        return _as_links(self._table.links[: self._count], self._vocabulary.names)

    def to_state(self) -> State:
        return {
            "table": self._table.links[: self._count].copy(),
            "latest": self._table.latest[: self._vocabulary.size].copy(),
            "names": self._vocabulary.names,
        }

    def restore(self, state: State) -> None:
        self._table = _Table(state["table"].copy(), state["latest"].copy(), self._age_us)
        self._vocabulary, self._count = Vocabulary(state["names"]), len(state["table"])


def _as_links(rows: Records, names: Strings) -> Clicks:
    links = np.zeros(len(rows), CLICK)
    for field in ("time", "user", "visitor"):
        links[field] = rows[field]
    return Clicks(links, names)


@inlined
def _insert(table: _Table, count: int, click: Any, rank: np.uint64) -> int:
    """Put a link in its place in its user's list, and return how many slots are then in use."""
    links, time, visitor = table.links, click["time"], click["visitor"]
    later, earlier = _NONE, table.latest[click["user"]]
    for _ in range(_DEPTH):
        if earlier == _NONE or (links[earlier]["time"], links[earlier]["rank"]) <= (time, rank):
            break
        later, earlier = earlier, links[earlier]["earlier"]
    if earlier != _NONE and links[earlier]["visitor"] == visitor:
        if links[earlier]["time"] >= time:
            return count
        # The end of a run moves up. A long run keeps some links on the way, so that a late click
        # inside it finds one that is recent enough.
        first = links[earlier]["earlier"]
        is_run = first != _NONE and links[first]["visitor"] == visitor
        if is_run and time - links[first]["time"] <= table.age_us // 2:
            links[earlier]["time"] = time
            return count
    link = links[count]
    link["time"], link["rank"], link["earlier"] = time, rank, earlier
    link["user"], link["visitor"] = click["user"], visitor
    if later == _NONE:
        table.latest[click["user"]] = count
    else:
        links[later]["earlier"] = count
    return count + 1


@inlined
def _visitor_at(table: _Table, user: int, time: int) -> int:
    slot = table.latest[user]
    for _ in range(_DEPTH):
        if slot == _NONE:
            break
        link = table.links[slot]
        if link["time"] <= time:
            return int(link["visitor"]) if time - link["time"] <= table.age_us else NO_NAME
        slot = link["earlier"]
    return NO_NAME


@kernel
def _walk(
    table: _Table, count: int, links: Records, ranks: Hashes, times: Ints, users: Codes
) -> tuple[Codes, int]:
    """Go through `links` and the clicks of `users` at `times` together. Both are in time order.

    Returns each click's visitor or `NO_NAME`, and how many slots of `table` are then in use.
    """
    visitors, link = np.zeros(len(times), np.int32), 0
    for click in range(len(times) + 1):
        while link < len(links) and (click == len(times) or links[link]["time"] <= times[click]):
            count = _insert(table, count, links[link], ranks[link])
            link += 1
        if click < len(times) and users[click] > NO_NAME:
            visitors[click] = _visitor_at(table, users[click], times[click])
    return visitors, count
