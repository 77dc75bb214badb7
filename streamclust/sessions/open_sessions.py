"""A shard's open sessions: clicks go in, and sessions come out with their features."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Ints
from streamclust.columns.strings import Strings
from streamclust.sessions.batch import ENDINGS, Sessions
from streamclust.sessions.bots import find_bots
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.erasures import Erasure, Erasures
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.sessions.features import Features
from streamclust.sessions.orders import SeenOrders
from streamclust.sessions.repeats import SeenClicks
from streamclust.sessions.sessionizer import Sessionizer
from streamclust.sessions.visits import Visits
from streamclust.settings.sessions import BotSettings, SessionSettings
from streamclust.state.encoding import State


class OpenSessions:
    """Leaves out erased and repeated clicks on the way in, and on the way out the sessions of bots
    and those without a view or an action.
    """

    def __init__(
        self, settings: SessionSettings, features: Features, bots: BotSettings | None
    ) -> None:
        self._settings, self._features, self._bots = settings, features, bots
        self.sessionizer = Sessionizer(settings)
        self.erasures = Erasures()
        self.seen = SeenClicks(settings.remembered_events)
        self.orders = SeenOrders()
        self.discarded: Counter[str] = Counter()  # Clicks that ended up in no session, by reason.
        self.closed: Counter[str] = Counter()  # Sessions, by how they ended.
        self._vanished: list[Strings] = []

    def advance(
        self, clicks: Clicks, watermarks: Ints, now: int, ending: str = "gap", capped: bool = False
    ) -> tuple[Iterator[Sessions], Codes]:
        """`screen` the clicks, and `add` those that remain."""
        return self.add(*self.screen(clicks, watermarks), now, ending, capped)

    def screen(self, clicks: Clicks, watermarks: Ints) -> tuple[Clicks, Ints]:
        """Leave out and count the erased and the repeated clicks."""
        clicks, watermarks = self.unerased(clicks, watermarks)
        if (repeats := self.seen.sift(clicks, watermarks)).any():
            self._discard("duplicate", int(repeats.sum()))
            return clicks.take(~repeats), watermarks[~repeats]
        return clicks, watermarks

    def unerased(self, clicks: Clicks, watermarks: Ints) -> tuple[Clicks, Ints]:
        if not self.erasures:
            return clicks, watermarks
        kept = ~self.erased(clicks)
        self._discard("erased", len(clicks) - int(kept.sum()))
        return clicks.take(kept), watermarks[kept]

    def add(
        self, clicks: Clicks, watermarks: Ints, now: int, ending: str = "gap", capped: bool = False
    ) -> tuple[Iterator[Sessions], Codes]:
        """Add clicks and close what is due, as `Sessionizer.advance` does and with its cautions.

        Returns the closed sessions, and the slots of the open ones that need a new label. Each
        batch of closed sessions is only made and counted when it is read. With `capped`, sessions
        are closed early if too many are open.
        """
        closed, changed = self.sessionizer.advance(clicks, watermarks, now, ending)
        if capped and (shed := self.sessionizer.shed()):
            closed, changed = chain(closed, shed), self.sessionizer.still_open(changed)
        return (self._finished(visits, now) for visits in closed), changed

    def close_all(self, now: int) -> Iterator[Sessions]:
        return (self._finished(visits, now) for visits in self.sessionizer.close_all())

    def close_late(self, before: int) -> Iterator[Sessions]:
        return (self._finished(visits, before) for visits in self.sessionizer.close_late(before))

    def describe(self, slots: Codes) -> Sessions:
        """The open sessions at `slots`, with their features so far."""
        visits = self.sessionizer.visits(slots)
        return self._features.describe(visits, self.orders.repeats(visits.clicks, remember=False))

    def take_vanished(self) -> list[Strings]:
        """The visitors whose open session has turned out to be a bot's since the last call."""
        vanished, self._vanished = self._vanished, []
        return vanished

    def erase(self, erasures: Iterable[Erasure]) -> None:
        for erasure in erasures:
            self.erasures.add(erasure)
        erased = self.erased(self.sessionizer.open_clicks())
        self._discard("erased", int(erased.sum()))
        self.sessionizer.forget(erased)

    def erased(self, clicks: Clicks) -> Bools:
        """Which clicks are erased.

        Erasing a user id also erases the visitors who are logged in as that user among these
        clicks.
        """
        rows = clicks.rows
        cutoffs = self.erasures.cutoffs(clicks.names)
        np.maximum.at(cutoffs, rows["visitor"], cutoffs[rows["user"]])
        erased: Bools = rows["time"] <= cutoffs[rows["visitor"]]
        return erased

    def _finished(self, visits: Visits, now: int) -> Sessions:
        self._discard("duplicate", visits.duplicates)
        sessions = self._features.describe(
            visits, self.orders.repeats(visits.clicks, remember=True)
        )
        # A session that is dated far ahead says nothing about the clicks that are still to come.
        newest = min(int(sessions.rows["end"].max(initial=BEGINNING)), now + self._settings.gap)
        self.seen.closed_until = max(self.seen.closed_until, newest)
        human = sessions.rows["is_visit"].copy()
        self._discard("no_view", int(sessions.rows["events"][~human].sum()))
        for reason, is_bot in (find_bots(sessions, self._bots) if self._bots else {}).items():
            self._discard(reason, int(sessions.rows["events"][is_bot].sum()))
            human &= ~is_bot
        endings = np.bincount(sessions.rows["ending"][human]).tolist()
        self.closed.update(dict(zip(ENDINGS, endings, strict=False)))
        if (is_bot := sessions.rows["is_visit"] & ~human).any():
            self._vanished.append(sessions.visitors.take(is_bot).compact())
        return sessions if human.all() else sessions.take(human)

    def _discard(self, reason: str, clicks: int) -> None:
        if clicks:
            self.discarded[reason] += clicks

    def to_state(self) -> State:
        rows, names = self.sessionizer.snapshot()
        delays = self.sessionizer.open_delays()
        delayed = np.flatnonzero(delays)
        return {
            "clicks": rows,
            "names": names,
            "delayed": delayed,
            "delays": delays[delayed],
            "seen": self.seen.to_state(),
            "orders": self.orders.to_state(),
            "erasures": list(self.erasures.entries),
            "discarded": dict(self.discarded),
            "closed": dict(self.closed),
        }

    def restore(self, state: State) -> None:
        clicks = Clicks(np.asarray(state["clicks"]), state["names"])
        delays = np.zeros(len(clicks), np.int64)
        delays[state["delayed"]] = state["delays"]
        self.sessionizer.reopen(clicks, delays)
        self.seen.restore(state["seen"])
        self.orders.add(state["orders"].tolist())
        for entry in state["erasures"]:
            self.erasures.add(Erasure(*entry))
        self.discarded, self.closed = Counter(state["discarded"]), Counter(state["closed"])
