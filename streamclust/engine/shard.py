"""The shard half of the engine: it turns events into sessions, and knows its visitors.

A shard needs only the events of its own visitors and users, so a group can run many side by side.
The other half is `segments.learner.Learner`, and `core.py` puts the two together.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Ints
from streamclust.columns.durations import SECOND
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.engine.change_feed import ChangeFeed
from streamclust.engine.inputs import Arrivals, CaughtUp, Ordered, Routed, ShardInput, Tick
from streamclust.formats.events import Rejection
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.model import Model
from streamclust.sessions.batch import Sessions, slices
from streamclust.sessions.blocks import Admitted, Counts
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.erasures import Erasure, Erasures
from streamclust.sessions.event_time.clocks import SKEW_ALLOWED, Clocks
from streamclust.sessions.event_time.timeline import Timeline
from streamclust.sessions.event_time.watermarks import BEGINNING, Watermarks
from streamclust.sessions.features import Features
from streamclust.sessions.forwarding import Forwarded, Holds
from streamclust.sessions.identities import Decided, Decider
from streamclust.sessions.intake.filters import Intake
from streamclust.sessions.links import links_among
from streamclust.sessions.open_sessions import OpenSessions
from streamclust.sessions.repeats import fingerprints
from streamclust.settings import Settings
from streamclust.state.encoding import State
from streamclust.visitors.audiences import Moves
from streamclust.visitors.profiles import Profiles
from streamclust.visitors.roster import Roster

_TOO_LATE = "too far behind the watermark to tell whether it has been counted already"
NO_SLOTS = np.empty(0, np.int32)
_PROFILES_AT_ONCE = 1 << 16
_NO_WATERMARKS = np.empty(0, np.int64)


class Sessionized(NamedTuple):
    """What an input did to a shard.

    The first two refer to the shard's live storage. Read `closed` to its end, then use `changed`,
    and do both before the next input.
    """

    closed: Iterator[Sessions]
    changed: Codes  # The slots of the open sessions that need a new label.
    rejected: Sequence[Rejection] = ()
    forwarded: Sequence[Clicks] = ()
    is_busy: bool = False  # Whether more clicks may be waiting, as on a backlog.


class Shard:
    """Filters events, keeps track of event time, and holds the open sessions and the visitors.

    Without a `feed`, as in a replay, it publishes no changes of label.
    """

    def __init__(self, settings: Settings, feed: ChangeFeed | None = None) -> None:
        self.settings, self.feed = settings, feed
        self.intake = Intake(settings)
        self.features = Features(settings)
        self.watermarks = Watermarks(settings.sessions.lateness)
        self.clocks = Clocks()  # Sets the time of input that comes in order of arrival.
        self.timeline = Timeline()  # Sets the time of input that comes sorted.
        self.sessions = self.new_sessions()
        self.decider = Decider(
            self.sessions.sessionizer, settings.retention.age, settings.sessions.max_open_events
        )
        self.counts = Counts()
        self.roster = Roster(settings.visitors, self.features.names, self.no_sessions)

    @property
    def now(self) -> int:
        """The event time that the input has reached. It runs on while the input is idle."""
        return max(self.watermarks.closing_time + self.settings.sessions.lateness, 0)

    def new_sessions(self) -> OpenSessions:
        bots = self.settings.bots if self.settings.filters.enabled else None
        return OpenSessions(self.settings.sessions, self.features, bots)

    def step(self, given: ShardInput) -> Sessionized:
        match given:
            case Arrivals(events):
                clicks, rows, partition, reached, counts = self.admit(given, self.clocks)
                self.counts.merge(counts)
                found = self.watermarks.observe(partition, reached)[rows]
                added = self._add(clicks, found, events.record[rows], links_among(clicks))
                return added._replace(rejected=sorted([*events.rejected, *added.rejected]))
            case Routed(blocks):
                for block in blocks:
                    self.counts.merge(block.counts)
                found = np.concatenate([block.observe(self.watermarks) for block in blocks])
                batches = [block.clicks for block in blocks]
                clicks = Clicks.concat(batches) if len(batches) > 1 else batches[0]
                links = Clicks.concat([block.links for block in blocks if len(block.links)])
                return self._add(clicks, found, np.arange(len(clicks)), links)
            case CaughtUp(partitions, at):
                self.watermarks.reach(self.clocks.settle(np.array(partitions), at))
            case Tick(idle, elapsed_us, lagging):
                self.watermarks.tick(idle, elapsed_us, lagging)
        none, now = Clicks.empty(), self.watermarks.closing_time
        closed = self._advance(self._decide(none, _NO_WATERMARKS, none, now), capped=False)
        return closed._replace(is_busy=isinstance(given, CaughtUp) and not all(given.partitions))

    def step_on_backlog(self, arrivals: Arrivals) -> Sessionized:
        """Like `step`, but a session that is long over by the wall clock gets no early label.

        Nobody could act on that, and the final one follows in a moment. Audiences still need them.
        """
        sessionized = self.step(arrivals)
        if self.roster.audiences:
            return sessionized
        changed = sessionized.changed
        ends = self.sessions.sessionizer.last_times(changed)
        is_current = ends >= arrivals.received - self.settings.sessions.gap
        return sessionized._replace(changed=changed[is_current])

    def sessionize(self, ordered: Ordered) -> Sessionized:
        """Add sorted clicks. The sessions that close come as one batch, which is a copy.

        It touches neither the learner nor the visitors, so it may run while those take the batch
        before.
        """
        clicks, newest, complete_before = ordered
        times = np.minimum(np.append(clicks.rows["time"], newest), newest)
        found = self.watermarks.observe(np.zeros(len(times), np.int32), times)
        now = self.watermarks.watermark
        clicks, found, _ = self._decide(clicks, found[:-1], links_among(clicks), now)
        closed, changed = self.sessions.add(clicks, found, now)
        batches = list(closed)
        late = self.sessions.close_late(min(complete_before, now))
        sessions = Sessions.concat([*filter(len, late), *batches])
        return Sessionized(iter([sessions]), self.sessions.sessionizer.still_open(changed))

    def admit(self, arrivals: Arrivals, clocks: Clocks) -> Admitted:
        """Filter the events, and give those dated in the future their time of arrival.

        Only `clocks` is changed and no session is read, so a worker can do this for every shard.
        """
        events, partition, received = arrivals
        too_fast, times = events.time > received + SKEW_ALLOWED, events.time.copy()
        clicks, rows, dropped = self.intake.take(events)
        if too_fast.any():
            # They stay in order, a microsecond apart. If one is delivered again it gets another
            # time, so each is also given an event id, by which its session can spot the repeat.
            times[too_fast] = received + np.unique(times[too_fast], return_inverse=True)[1]
            needs_id = too_fast[rows] & (clicks.rows["event_id"] == 0)
            clicks.rows["event_id"][needs_id] = fingerprints(clicks.take(needs_id))
            clicks.rows["time"] = times[rows]
        counts = Counts(clamped=int(too_fast.sum()))
        counts.add(events, dropped)
        reached = clocks.observe(partition, times, events.visitor)
        self._note_lateness(clicks, reached.take(rows))
        clocks.note_retimed(partition[too_fast])
        return Admitted(clicks, rows, partition, reached, counts)

    def _note_lateness(self, clicks: Clicks, reached: Ints) -> None:
        """`reached` has the time of each click's partition."""
        behind = reached - self.settings.sessions.lateness - clicks.rows["time"]
        late = np.flatnonzero(behind > 0)
        clicks.rows["seconds_late"][late] = (behind[late] // SECOND).clip(max=2**31 - 1)

    def reject_too_late(
        self, times: Ints, watermarks: Ints, records: Ints, counts: Counts
    ) -> tuple[Bools, list[Rejection]]:
        """Which clicks are kept, and why the others are not. Only `counts` is changed."""
        seen = self.sessions.seen
        late = seen.too_late(times, watermarks, self.settings.retention.age)
        counts.unchecked += int(np.count_nonzero(~late & (times < seen.forgotten_before)))
        counts.dropped += Counter(late=int(late.sum()))
        return ~late, [Rejection(record, "late", _TOO_LATE) for record in records[late].tolist()]

    def _add(self, clicks: Clicks, watermarks: Ints, records: Ints, links: Clicks) -> Sessionized:
        kept, rejected = self.reject_too_late(clicks.rows["time"], watermarks, records, self.counts)
        if rejected:
            clicks, watermarks = clicks.take(kept), watermarks[kept]
        self.sessions.seen.begin_delivery()
        decided = self._decide(clicks, watermarks, links, self.watermarks.closing_time)
        return self._advance(decided, capped=True)._replace(rejected=rejected, is_busy=True)

    def _decide(self, clicks: Clicks, watermarks: Ints, links: Clicks, now: int) -> Decided:
        """Repeats are found first, so that a click is known again whoever it was given to."""
        if self.sessions.erasures:
            links = links.take(~self.sessions.erased(links))
        return self.decider.decide(*self.sessions.screen(clicks, watermarks), links, now)

    def _advance(self, decided: Decided, *, capped: bool) -> Sessionized:
        return self._close(decided.clicks, decided.watermarks, self.watermarks.closing_time, capped)

    def _close(self, clicks: Clicks, watermarks: Ints, now: int, capped: bool) -> Sessionized:
        ending = "idle" if self.watermarks.idle.all() else "gap"
        return Sessionized(*self.sessions.add(clicks, watermarks, now, ending, capped))

    def close_all(self) -> Iterator[Sessions]:
        clicks, watermarks, _ = self.decider.decide_all()
        closed = self.sessions.add(clicks, watermarks, BEGINNING)[0] if len(clicks) else ()
        return chain(closed, self.sessions.close_all(int(self.watermarks.newest.max())))

    def erase(self, erasures: Iterable[Erasure]) -> list[Moves]:
        new = Erasures()
        for erasure in erasures:
            new.add(erasure)
        self.sessions.erase(new.entries)
        self.sessions.discarded += Counter(erased=self.decider.erase(self.sessions.erased))
        if self.feed is not None:
            self.feed.erase(self.sessions.erasures)
        return self.roster.erase(new)

    def label_open(self, model: Model, slots: Codes) -> Labelled:
        sessions = self.sessions.describe(slots)
        self.roster.records.write_history(sessions)
        return label_open(sessions, model)

    def profiles(
        self,
        ids: Vocabulary,
        model: Model,
        fields: Collection[str] = (),
        slots: Codes = NO_SLOTS,
        labelled: Sequence[Labelled] = (),
    ) -> Profiles:
        """These visitors' profiles. Their open sessions at `slots` have been `labelled` already."""
        rest = self.sessions.sessionizer.slots_of(ids.names)
        rest = rest[np.isin(rest, slots, invert=True)] if len(slots) else rest
        batches = [*labelled, self.label_open(model, rest)] if len(rest) else labelled
        still_open = Labelled.concat(batches) if batches else self.roster.no_sessions
        return self.roster.profiles(ids, still_open, model, fields)

    def all_profiles(self, model: Model, fields: Collection[str] = ()) -> Iterator[Profiles]:
        """The profiles of everyone with a record or an open session, in at least one batch."""
        records, visiting = self.roster.records, self._visiting().names
        unrecorded = visiting.take(records.visitors.find(visiting) == MISSING)
        for names in (records.visitors.names, unrecorded):
            for part in slices(names.size, _PROFILES_AT_ONCE):
                yield self.profiles(Vocabulary(names.take(part)), model, fields)

    def are_visiting(self, visitors: Strings) -> Bools:
        """Which of these visitors have an open session."""
        return np.asarray(self._visiting().find(visitors) != MISSING)

    def _visiting(self) -> Vocabulary:
        sessionizer = self.sessions.sessionizer
        return Vocabulary(sessionizer.visitors_at(sessionizer.open_slots()))

    def visitors_of(self, users: Strings, model: Model) -> tuple[Strings, Ints]:
        """The visitor who stands for each user, and when they were seen: or "" and `BEGINNING`.

        It is the one seen last who has not since logged in as someone else.
        """
        records = self.roster.records
        recorded = records.visitors.names.take(records.find_users(users))
        visiting = self.sessions.sessionizer.visitors_of(users)
        if not (recorded.lengths.any() or visiting.lengths.any()):
            return recorded, np.full(users.size, BEGINNING)
        ids = Vocabulary(Strings.blank(1))
        candidates = np.array(
            [np.zeros(users.size, np.int32), ids.add(visiting), ids.add(recorded)]
        )
        profiles = self.profiles(ids, model)
        is_user = profiles.is_known[candidates] & (
            profiles.users.hashes()[candidates] == users.hashes()
        )
        seen = np.where(is_user, profiles.rows["end"][candidates], BEGINNING)
        return ids.names.take(np.choose(seen.argmax(axis=0), candidates)), seen.max(axis=0)

    def no_sessions(self) -> Labelled:
        """An empty batch, which still has every column."""
        return label_open(self.new_sessions().describe(NO_SLOTS), Model())

    def tally(self) -> Counter[str]:
        """Counts every record so far, under "accepted" or the reason why it was dropped."""
        dropped = self.counts.dropped + self.sessions.discarded
        return Counter({"accepted": self.counts.read - dropped.total(), **dropped})

    def to_state(self) -> State:
        return {
            "counts": self.counts.to_state(),
            "watermarks": self.watermarks.to_state(),
            "clocks": self.clocks.partitions.copy(),
            "timeline": self.timeline.minutes,
            "shard": self.sessions.to_state(),
            "decider": self.decider.to_state(),
            "feed": self.feed and self.feed.to_state(),
            "visitors": self.roster.only(True),
        }

    def restore(self, state: State) -> None:
        self.counts = Counts.from_state(state["counts"])
        self.watermarks.restore(state["watermarks"])
        self.clocks, self.timeline = Clocks(state["clocks"]), Timeline(state["timeline"])
        self.sessions.restore(state["shard"])
        self.decider.restore(state["decider"])
        if self.feed is not None and state["feed"]:
            self.feed.restore(state["feed"])


class WorkerShard(Shard):
    """One of many shards. It forwards the clicks that it gives to a visitor, even to itself."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, ChangeFeed())
        self.holds = Holds()

    def take_forwarded(self, forwarded: Forwarded) -> Sessionized:
        """Their decider has counted them as read, and has left out the repeats."""
        watermark = min(self.watermarks.watermark, self.holds.earliest)
        arrived = np.full(len(forwarded.clicks), watermark)
        clicks, watermarks = self.sessions.unerased(forwarded.clicks, arrived)
        self.holds.release(forwarded.reports)
        return self._advance(Decided(clicks, watermarks, np.empty(0, np.int64)), capped=True)

    def _advance(self, decided: Decided, *, capped: bool) -> Sessionized:
        clicks, watermarks, moved = decided
        forwarded = [clicks.select(moved)] if len(moved) else []
        if forwarded:
            stays = np.delete(np.arange(len(clicks)), moved)
            clicks, watermarks = clicks.take(stays), watermarks[stays]
        held = self.holds.earliest
        now = min(self.watermarks.closing_time, held)
        sessionized = self._close(clicks, watermarks.clip(max=held), now, capped)
        return sessionized._replace(forwarded=forwarded)

    def to_state(self) -> State:
        return super().to_state() | {"holds": self.holds.to_state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.holds.restore(state["holds"])


def label_open(sessions: Sessions, model: Model) -> Labelled:
    """Those of these open sessions that are visits, with their labels."""
    if not sessions.rows["is_visit"].all():
        sessions = sessions.take(sessions.rows["is_visit"])
    return Labelled.without_components(sessions, model.label_open(sessions))
