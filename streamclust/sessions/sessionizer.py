"""Groups clicks into sessions, and closes each when its time has come."""

from collections.abc import Callable, Iterable, Iterator
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray
from sortedcontainers import SortedDict

from streamclust.columns.arrays import Bools, Codes, Ints, Records, as_bytes, grown, offsets_of
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.sessions.batch import ENDINGS, parts
from streamclust.sessions.chains import (
    CHAIN,
    NONE,
    TALLY,
    Step,
    Store,
    add_clicks,
    clicks_of,
    close_chains,
    close_up,
    deadlines_of,
    enrol_chains,
    open_chains,
)
from streamclust.sessions.clicks import CLICK, NO_NAME, Clicks, new_vocabulary, renumber_by_use
from streamclust.sessions.event_time.watermarks import BEGINNING, END
from streamclust.sessions.visits import Visits
from streamclust.settings.sessions import SessionSettings
from streamclust.state.encoding import Deferred

_BUCKETS_PER_GAP = 32
_DEAD_CLICKS_ALLOWED = 100_000
_NO_SLOTS = np.empty(0, np.int32)


class Sessionizer:
    """The open sessions of a share of the visitors.

    Sessions come out in order of their deadline, so their order does not depend on how the clicks
    were cut into batches. The whole state is the open clicks and their sessions' delays.
    """

    def __init__(self, settings: SessionSettings) -> None:
        self._settings = settings
        self._bucket_us = max(1, settings.gap // _BUCKETS_PER_GAP)
        # It is told of the visitors whose sessions gain or lose a click, or close.
        self.watcher: Callable[[Strings], object] | None = None
        self.reopen(Clicks.empty(), np.empty(0, np.int64))

    def reopen(self, open_clicks: Clicks, delays: Ints) -> None:
        """Hold the sessions of these clicks open, in place of all others.

        The arguments are what `open_clicks()` and `open_delays()` give, here or in another.
        """
        limits = self._settings.gap, self._settings.max_duration
        room = _room_for(len(open_clicks))
        clicks, next_click = np.empty(room, CLICK), np.empty(room, np.int32)
        self._store = Store(clicks, next_click, np.empty(0, CHAIN), _NO_SLOTS, *limits)
        self._vocabulary = new_vocabulary()
        self._visitor_of_user = np.empty(0, np.int32)
        self._snapshots: WeakSet[Deferred] = WeakSet()  # These may still read the store.
        self._deadlines: SortedDict[int, list[Codes]] = SortedDict()
        # The first two count the slots in use, including the dead ones of closed sessions.
        self._click_count = self._chain_count = self.open_events = 0
        step = self._add(open_clicks, np.full(len(open_clicks), BEGINNING))
        if delays.any():
            slots, chains = self.open_slots(), self._store.chains
            chains["delay"][slots] = delays[chains["head"][slots]]
        touched = step.touched[: step.tally["touched"][0]]
        self._file(touched)
        self._clear_marks(touched)

    def advance(
        self, clicks: Clicks, watermarks: Ints, now: int, ending: str = "gap"
    ) -> tuple[Iterator[Visits], Codes]:
        """Add clicks, each with the watermark at its arrival, and close what is due before `now`.

        Returns the closed sessions, in at least one batch, and the slots of the open ones that need
        a new label. Both refer to the live storage, so use them before the next step.
        """
        patience = 2 if self._snapshots else 1
        if self._click_count - self.open_events > patience * _dead_clicks_allowed(self.open_events):
            self.reclaim()
        step = self._add(clicks, watermarks)
        touched = step.touched[: step.tally["touched"][0]]
        if self.watcher:
            self.watcher(self.visitors_at(touched))
        due = self._pop_due(now)
        candidates = np.concatenate([touched, due[~self._store.chains["touched"][due]]])
        close_chains(self._store, step, candidates, now)
        self._file(candidates)
        changed = self._clear_marks(touched)
        return self._closed_visits(step, ending), changed

    def close_all(self) -> Iterator[Visits]:
        return self._close(self.open_slots(), "end_of_input")

    def close_late(self, before: int) -> Iterator[Visits]:
        """Close the late sessions that ended too long before `before` for a click to join them."""
        chains, gap = self._store.chains[: self._chain_count], self._settings.gap
        is_over = (chains["length"] > 0) & (chains["delay"] > gap) & (chains["end"] + gap < before)
        return self._close(np.flatnonzero(is_over).astype(np.int32), "late")

    def shed(self) -> Iterable[Visits]:
        """If a cap is passed, close enough sessions early to leave some room under it."""
        excess_events = self.open_events - self._settings.max_open_events
        if excess_events <= 0 and self._chain_count <= self._settings.max_open:
            return ()
        slots = self.open_slots()
        chains = self._store.chains.take(slots)
        if excess_events > 0:
            order = np.lexsort((chains["start"], -chains["length"]))
            wanted = excess_events + self._settings.max_open_events // 100
            count = int(np.searchsorted(np.cumsum(chains["length"][order]), wanted)) + 1
        elif len(slots) > self._settings.max_open:
            order = np.lexsort((self._visitor_hashes(chains), chains["end"]))
            count = len(slots) - self._settings.max_open + self._settings.max_open // 100
        else:
            return ()
        return self._close(slots[order[:count]], "capacity")

    def forget(self, erased: Bools) -> None:
        """Drop the rows of `open_clicks()` marked in `erased`, and every trace of their names."""
        indexes, kept = self._open_indexes(), ~erased
        if self.watcher:
            self.watcher(
                self._vocabulary.names.take(self._store.clicks["visitor"][indexes[erased]])
            )
        self.reopen(self._clicks.select(indexes[kept]), self.open_delays()[kept])

    def reclaim(self) -> None:
        """Free the slots and names of closed sessions.

        That is done in place, unless a snapshot may still read the store or the store should
        shrink.
        """
        store, slots = self._store, self.open_slots()
        if self._snapshots or len(store.clicks) > 2 * _room_for(self.open_events):
            self.reopen(self.open_clicks(), self.open_delays())
            return
        close_up(store, self._click_count, slots)
        as_bytes(store.chains[len(slots) : self._chain_count])[:] = 0
        self._click_count, self._chain_count = self.open_events, len(slots)
        rows, names = store.clicks[: self.open_events], self._vocabulary.names
        self._vocabulary = Vocabulary(names.take(renumber_by_use(rows, names.size)))
        store.first_chain[:] = NONE
        enrol_chains(store, len(slots))
        self._visitor_of_user[:] = NO_NAME
        self._visitor_of_user[rows["user"]] = rows["visitor"]
        self._deadlines.clear()
        self._file(self.open_slots())

    def slots_of(self, visitors: Strings) -> Codes:
        """All the open sessions of these distinct visitors."""
        return open_chains(self._store, self._vocabulary.find(visitors))

    def visitors_at(self, slots: Codes) -> Strings:
        return self._vocabulary.names.take(self._store.chains["visitor"][slots])

    def last_times(self, slots: Codes) -> Ints:
        times: Ints = self._store.chains["end"][slots]
        return times

    def visitors_of(self, users: Strings) -> Strings:
        """For each user, the visitor of their last open click, or the empty name."""
        codes = np.maximum(self._vocabulary.find(users), NO_NAME)
        return self._vocabulary.names.take(self._visitor_of_user[codes] * (codes != NO_NAME))

    def visits(self, slots: Codes) -> Visits:
        """The open sessions at `slots`, as they stand."""
        endings = np.full(len(slots), ENDINGS.index("open"), np.int8)
        return self._gather(self._store.chains.take(slots), endings)

    def open_slots(self) -> Codes:
        return np.flatnonzero(self._store.chains["length"][: self._chain_count]).astype(np.int32)

    def still_open(self, slots: Codes) -> Codes:
        remaining: Codes = slots[self._store.chains["length"][slots] > 0]
        return remaining

    def open_clicks(self) -> Clicks:
        return self._clicks.select(self._open_indexes())

    def open_delays(self) -> Ints:
        """For each of `open_clicks()`, how late its session is running."""
        chains, slots = self._store.chains, self.open_slots()
        return np.repeat(chains["delay"][slots], chains["length"][slots])

    def snapshot(self) -> tuple[Deferred, Strings]:
        """The rows and names of `open_clicks()`, for a `State`."""
        rows, names = self._clicks.select_later(self._open_indexes())
        self._snapshots.add(rows)
        return rows, names

    @property
    def open_sessions(self) -> int:
        return int(np.count_nonzero(self._store.chains["length"][: self._chain_count]))

    @property
    def _clicks(self) -> Clicks:
        return Clicks(self._store.clicks, self._vocabulary.names)

    def _open_indexes(self) -> Ints:
        chains = self._store.chains.take(self.open_slots())
        return clicks_of(self._store, chains, offsets_of(chains["length"]))

    def _add(self, clicks: Clicks, watermarks: Ints) -> Step:
        first, last = self._click_count, self._click_count + len(clicks)
        store = self._store
        rows = store.clicks if last <= len(store.clicks) else grown(store.clicks, _room_for(last))
        clicks.copy_into(rows[first:last], self._vocabulary)
        self._store = store._replace(
            clicks=rows,
            next_click=grown(store.next_click, last),
            chains=grown(store.chains, self._chain_count + len(clicks)),
            first_chain=grown(store.first_chain, self._vocabulary.size, NONE),
        )
        self._visitor_of_user = grown(self._visitor_of_user, self._vocabulary.size)
        self._visitor_of_user[rows["user"][first:last]] = rows["visitor"][first:last]
        self._click_count = last
        self.open_events += len(clicks)
        step = self._new_step(len(clicks))
        add_clicks(self._store, step, first, watermarks)
        self._chain_count = int(step.tally["chains"][0])
        return step

    def _new_step(self, new_clicks: int) -> Step:
        # No more sessions can close than there are open clicks. Unwritten memory costs nothing.
        closed = np.empty(self.open_events, CHAIN)
        tally = np.array([(self._chain_count, 0, 0)], TALLY)
        return Step(tally, closed, np.empty(new_clicks, np.int32))

    def _clear_marks(self, touched: Codes) -> Codes:
        """Clear the marks of this step, and return the open chains that changed."""
        chains = self._store.chains
        changed = self.still_open(touched[chains["changed"][touched]])
        chains["touched"][touched] = chains["changed"][touched] = False
        return changed

    def _file(self, slots: Codes) -> None:
        """Put the open chains among `slots` in the deadline index, if not there early enough.

        A click puts a deadline off without touching the index: the chain comes up early, is found
        not to be due, and is filed again.
        """
        chains = self._store.chains
        slots = self.still_open(slots)
        buckets = deadlines_of(self._store, chains.take(slots)) // self._bucket_us
        unfiled = np.flatnonzero(buckets < chains["filed"][slots])
        unfiled = unfiled[np.argsort(buckets[unfiled])]
        slots, buckets = slots[unfiled], buckets[unfiled]
        chains["filed"][slots] = buckets
        starts = np.flatnonzero(np.diff(buckets, prepend=BEGINNING))
        runs = zip(buckets[starts].tolist(), np.split(slots, starts)[1:], strict=True)
        for bucket, members in runs:
            self._deadlines.setdefault(bucket, []).append(members)

    def _pop_due(self, now: int) -> Codes:
        due = [_NO_SLOTS]
        while self._deadlines and self._deadlines.peekitem(0)[0] <= now // self._bucket_us:
            due += self._deadlines.popitem(0)[1]
        slots = np.concatenate(due)
        self._store.chains["filed"][slots] = END
        return slots

    def _close(self, slots: Codes, ending: str) -> Iterator[Visits]:
        step = self._new_step(0)
        close_chains(self._store, step, slots, END)
        return self._closed_visits(step, ending)

    def _closed_visits(self, step: Step, ending: str) -> Iterator[Visits]:
        chains = step.closed[: step.tally["closed"][0]]
        self.open_events -= int(chains["length"].sum())
        if self.watcher:
            self.watcher(self._vocabulary.names.take(chains["visitor"]))
        deadlines = deadlines_of(self._store, chains)
        on_time, gap = deadlines - chains["delay"], self._settings.gap
        endings = np.full(len(chains), ENDINGS.index(ending))
        if ending != "capacity":
            endings[chains["delay"] > gap] = ENDINGS.index("late")
        endings[on_time < chains["end"] + gap] = ENDINGS.index("max_duration")
        order = np.lexsort((self._visitor_hashes(chains), on_time, deadlines))
        chains, endings = chains.take(order), endings[order].astype(np.int8)
        return (self._gather(chains[part], endings[part]) for part in parts(len(chains)))

    def _gather(self, chains: Records, endings: NDArray[np.int8]) -> Visits:
        offsets = offsets_of(chains["length"])
        indexes = clicks_of(self._store, chains, offsets)
        return Visits.gather(self._clicks, indexes, offsets, endings)

    def _visitor_hashes(self, chains: Records) -> NDArray[np.uint64]:
        return self._vocabulary.names.take(chains["visitor"]).hashes()


def _dead_clicks_allowed(open_events: int) -> int:
    return max(open_events // 4, _DEAD_CLICKS_ALLOWED)


def _room_for(open_events: int) -> int:
    """How many slots to allocate. Unused ones cost no memory, but growing copies every click."""
    return 2 * (open_events + 2 * _dead_clicks_allowed(open_events))
