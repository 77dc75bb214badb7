"""The deterministic core: one input in, outputs out. It reads no clock, socket or file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from consumers.arrays import Bools, Codes, Ints
from consumers.errors import UserError
from consumers.events import Events, Rejection
from streamclust.segments.commands import Command
from streamclust.segments.compatibility import refused_changes
from streamclust.segments.feed import ChangeFeed
from streamclust.segments.labels import LABEL, Labelled
from streamclust.segments.learner import Learner, Learnt, unerased
from streamclust.segments.lookups import stats
from streamclust.segments.model import Model
from streamclust.segments.reconcile import ReconcileJob, Reconciliation
from streamclust.sessions.batch import Sessions, parts
from streamclust.sessions.blocks import Admitted, Block, Counts, Heeded
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.clocks import SKEW_ALLOWED, Clocks
from streamclust.sessions.erasures import Erasure
from streamclust.sessions.features import Features
from streamclust.sessions.intake import Intake
from streamclust.sessions.repeats import fingerprints
from streamclust.sessions.shard import Shard
from streamclust.sessions.timeline import Timeline
from streamclust.sessions.watermarks import BEGINNING, END, Watermarks
from streamclust.settings import Settings
from streamclust.state import State

_TOO_LATE = "too far behind the watermark to tell whether it has been counted already"
_NOT_STORED = {"input", "kafka", "privacy", "server"}

Role: TypeAlias = Literal["all", "worker", "learner"]


class Arrivals(NamedTuple):
    """Records in the order in which they came."""

    events: Events
    partition: Codes  # Of each event. Partitions are numbered from 0, and a `Tick` declares them.
    received: int = END  # By our own wall clock. A log that is read afterwards has no such time.


class CaughtUp(NamedTuple):
    """Which partitions have been read to their end, at a time by the wall clock."""

    partitions: tuple[bool, ...]
    at: int


class Ordered(NamedTuple):
    """Clicks that replay has filtered and put in time order."""

    clicks: Clicks
    newest: int  # The newest time so far, which a stray time in the future does not count as.
    complete_before: int = (
        BEGINNING  # No earlier click will follow, so late sessions need not wait.
    )


class Routed(NamedTuple):
    """What workers have read for one shard. A rejection's `record` counts through the clicks."""

    blocks: Sequence[Block]


class Report(NamedTuple):
    """A shard's figures since it was dealt out."""

    shard: int
    tally: dict[str, int]
    closed: int
    erasures_completed: int
    erasures: int = 0  # How many it has been told of.


class Closed(NamedTuple):
    """Sessions from `Engine.sessionize` or from workers, for the other half of the engine."""

    sessions: Sessions
    reports: Sequence[Report] = ()


class Tick(NamedTuple):
    """Which of the partitions are idle, and the wall time since the tick before."""

    idle: tuple[bool, ...]
    elapsed_us: int
    lagging: tuple[int, ...] = ()  # The partitions whose producers are far behind the others.


class Reconciled(NamedTuple):
    """The end of the job in `Outputs.job`. There is no result if not even expiry worked."""

    result: Reconciliation | None


class Erase(NamedTuple):
    erasures: tuple[Erasure, ...]


class EndOfInput(NamedTuple):
    """Asks for a last reconcile, with the open sessions closed first or left for more input."""

    close_sessions: bool


Input: TypeAlias = (
    Arrivals
    | CaughtUp
    | Ordered
    | Routed
    | Closed
    | Tick
    | Model
    | Reconciled
    | Erase
    | EndOfInput
    | Command
)


@dataclass
class Outputs:
    models: list[Model] = field(default_factory=list)  # To be made durable before the rest.
    closed: list[Labelled] = field(default_factory=list)
    changes: list[Labelled] = field(default_factory=list)  # Sessions whose visitor's label changed.
    rejected: list[Rejection] = field(default_factory=list)  # Malformed, or too late.
    job: ReconcileJob | None = None  # To be run on any thread, and answered with `Reconciled`.


class Engine:
    """Sessionizes, assigns and learns. Equal inputs in equal order give equal outputs.

    A `paced` engine, for replay, keeps no change feed and has each reconcile take effect at a
    point set by the data: while `learner.waiting`, give it the result before anything else.
    A `frozen` one labels sessions and learns nothing. So does a worker's, which holds one shard
    and is given its Models. The learner's holds no open session and is given the closed ones.
    """

    def __init__(
        self, settings: Settings, role: Role = "all", *, paced: bool = False, frozen: bool = False
    ) -> None:
        self.settings, self.role, self.is_paced = settings, role, paced
        self.frozen = frozen or role == "worker"
        self.intake = Intake(settings.filters, settings.pages, settings.privacy)
        self.key_fingerprint = self.intake.visitor_name("streamclust")
        self.features = Features(settings.features)
        self.watermarks = Watermarks(settings.sessions.lateness)
        self.clocks = Clocks()  # Sets the time of input that comes in order of arrival.
        self.timeline = Timeline()  # And of input that comes sorted.
        self.shard = self.new_shard()
        self.learner = Learner(settings, settings.features, paced=paced)
        self.feed = None if paced or role == "learner" else ChangeFeed()
        self.counts = Counts()
        self.heeded = Heeded()
        self.reports: dict[int, Report] = {}  # The learner's latest from each shard.

    @property
    def erasures_completed(self) -> int:
        """How many erasures have left no trace here, or in any shard that reports here."""
        if self.role == "worker":
            return min(len(self.shard.erasures), self.heeded.by_all)
        elsewhere = (report.erasures_completed for report in self.reports.values())
        return min([self.learner.erasures_completed, *elsewhere])

    def new_shard(self) -> Shard:
        bots = self.settings.bots if self.settings.filters.enabled else None
        return Shard(self.settings.sessions, self.features, bots)

    def step(self, given: Input) -> Outputs:
        match given:
            case Arrivals():
                return self._arrive(given)
            case Ordered():
                return self.step(self.sessionize(given))
            case Routed(blocks):
                return self._receive(blocks)
            case Closed(sessions, reports):
                self.reports |= {report.shard: report for report in reports}
                if reports and self.shard.erasures:  # A worker may not have heard of the last yet.
                    sessions = unerased(sessions, self.shard.erasures)
                return self._learn([sessions])
            case Model():
                self.learner.publisher.model = given
                return Outputs()
            case CaughtUp(partitions, at):
                self.watermarks.reach(self.clocks.settle(np.array(partitions), at))
                return self._advance(Clicks.empty(), np.empty(0, np.int64), capped=False)
            case Tick(idle, elapsed_us, lagging):
                self.watermarks.tick(idle, elapsed_us, lagging)
                return self._advance(Clicks.empty(), np.empty(0, np.int64), capped=False)
            case Reconciled(result):
                return self._emit(self.learner.adopt(result))
            case Erase(erasures):
                return self._erase(erasures)
            case EndOfInput(close_sessions):
                now = int(self.watermarks.newest.max())
                return self._learn(self.shard.close_all(now) if close_sessions else (), last=True)
            case _:
                return self._emit(self.learner.obey(given))

    def sessionize(self, ordered: Ordered) -> Closed:
        """The first half of the step of `ordered`. It may run beside the step of a `Closed`."""
        clicks, newest, complete_before = ordered
        times = np.minimum(np.append(clicks.rows["time"], newest), newest)
        found = self.watermarks.observe(np.zeros(len(times), np.int32), times)
        closed, _ = self.shard.advance(clicks, found[:-1], self.watermarks.watermark)
        batches = list(closed)
        late = self.shard.close_late(min(complete_before, self.watermarks.watermark))
        return Closed(Sessions.concat([*filter(len, late), *batches]))

    def admit(self, arrivals: Arrivals, clocks: Clocks) -> Admitted:
        """The part of the step of `arrivals` that needs no session, and so can be done anywhere."""
        events, partition, received = arrivals
        too_fast, times = events.time > received + SKEW_ALLOWED, events.time.copy()
        clicks, rows, dropped = self.intake.take(events)
        if too_fast.any():
            # They stay in order, a microsecond apart. A repeat would be given another time, so
            # each is also given an id, by which its session knows it.
            times[too_fast] = received + np.unique(times[too_fast], return_inverse=True)[1]
            needs_id = too_fast[rows] & (clicks.rows["event_id"] == 0)
            clicks.rows["event_id"][needs_id] = fingerprints(clicks.take(needs_id))
            clicks.rows["time"] = times[rows]
        if self.role == "worker" and self.shard.erasures:  # Or they would be stored on their way.
            kept = ~self.shard.erased(clicks)
            dropped = {**dropped, "erased": len(clicks) - int(kept.sum())}
            clicks, rows = clicks.take(kept), rows[kept]
        counts = Counts(clamped=int(too_fast.sum()))
        counts.add(events, dropped)
        reached = clocks.observe(partition, times, events.visitor)
        clocks.note_retimed(partition[too_fast])
        return Admitted(clicks, rows, partition, reached, counts)

    def reject_too_late(
        self, times: Ints, watermarks: Ints, records: Ints, counts: Counts
    ) -> tuple[Bools, list[Rejection]]:
        """Which clicks are kept, and why the others are not. Only `counts` is changed."""
        seen = self.shard.seen
        late = seen.too_late(times, watermarks, self.settings.retention.age)
        counts.unchecked += int(np.count_nonzero(~late & (times < seen.forgotten_before)))
        counts.dropped += Counter(late=int(late.sum()))
        return ~late, [Rejection(record, "late", _TOO_LATE) for record in records[late].tolist()]

    def _arrive(self, arrivals: Arrivals) -> Outputs:
        clicks, rows, partition, reached, counts = self.admit(arrivals, self.clocks)
        self.counts.merge(counts)
        found = self.watermarks.observe(partition, reached)[rows]
        outputs = self._advance_unless_late(clicks, found, arrivals.events.record[rows])
        outputs.rejected = sorted(arrivals.events.rejected + outputs.rejected)
        return outputs

    def _receive(self, blocks: Sequence[Block]) -> Outputs:
        for block in blocks:
            self.counts.merge(block.counts)
            self.heeded.note(block.erasures)
        found = np.concatenate([block.observe(self.watermarks) for block in blocks])
        clicks = (
            Clicks.concat([block.clicks for block in blocks]) if blocks[1:] else blocks[0].clicks
        )
        return self._advance_unless_late(clicks, found, np.arange(len(clicks)))

    def _advance_unless_late(self, clicks: Clicks, watermarks: Ints, records: Ints) -> Outputs:
        kept, rejected = self.reject_too_late(clicks.rows["time"], watermarks, records, self.counts)
        if rejected:
            clicks, watermarks = clicks.take(kept), watermarks[kept]
        self.shard.seen.begin_delivery()
        outputs = self._advance(clicks, watermarks, capped=True)
        outputs.rejected = rejected
        return outputs

    def _advance(self, clicks: Clicks, watermarks: Ints, *, capped: bool) -> Outputs:
        ending = "idle" if self.watermarks.idle.all() else "gap"
        now = self.watermarks.closing_time
        closed, changed = self.shard.advance(clicks, watermarks, now, ending, capped)
        outputs = self._learn(closed)
        if self.feed is not None and len(changed):
            for part in parts(len(changed)):
                still_open = self.shard.describe(changed[part])
                labels = self.learner.model.label_open(still_open)
                labelled = Labelled.without_components(still_open, labels)
                outputs.changes.append(self.feed.sift(labelled))
        return outputs

    def _erase(self, erasures: tuple[Erasure, ...]) -> Outputs:
        if self.role == "worker":  # The learner sends them all again if it seems to lack some.
            known = set(self.shard.erasures.entries)
            erasures = tuple(erasure for erasure in erasures if erasure not in known)
        self.shard.erase(erasures)
        if self.feed is not None:
            self.feed.erase(self.shard.erasures)
        if self.role == "worker":
            return Outputs()
        return self._emit(self.learner.erase(self.shard.erasures))

    def _learn(self, closed: Iterable[Sessions], last: bool = False) -> Outputs:
        if not self.frozen:
            return self._emit(self.learner.learn(closed, last=last))
        label = self.learner.model.label
        labelled = [Labelled.without_components(batch, label(batch)) for batch in closed]
        return self._emit(Learnt(labelled, [], None))

    def _emit(self, learnt: Learnt) -> Outputs:
        changes = [] if self.feed is None else [self.feed.sift(batch) for batch in learnt.labelled]
        return Outputs(learnt.models, learnt.labelled, changes, job=learnt.job)

    def no_sessions(self) -> Labelled:
        """An empty batch, which still has every column."""
        nothing = self.shard.describe(np.empty(0, np.int32))
        return Labelled.without_components(nothing, np.empty(0, LABEL))

    def tally(self) -> Counter[str]:
        """Every record so far: under "accepted", or the reason for which it is in no session."""
        dropped = self.counts.dropped + self.shard.discarded
        tally = Counter({"accepted": self.counts.read - dropped.total(), **dropped})
        for report in self.reports.values():
            tally.update(report.tally)
        return tally

    def summary(self, tally: Counter[str] | None = None) -> dict[str, Any]:
        """The content of `summary.json`: of all the input so far, or of the records in `tally`."""
        tally, found = self.tally() if tally is None else tally, stats(self.learner)
        return {
            "read": tally.total(),
            "accepted": tally["accepted"],
            "dropped": {name: n for name, n in sorted(tally.items()) if n and name != "accepted"},
            "sessions": self.shard.closed.total() + sum(r.closed for r in self.reports.values()),
            "components": {"count": found.components, "largest": found.largest_component},
        }

    def to_state(self) -> State:
        return {
            "settings": self.settings.model_dump(mode="json", exclude=_NOT_STORED),
            "key_fingerprint": self.key_fingerprint,
            "role": self.role,
            "counts": self.counts.to_state(),
            "heeded": dict(vars(self.heeded)),
            "reports": list(self.reports.values()),
            "watermarks": self.watermarks.to_state(),
            "clocks": self.clocks.partitions.copy(),
            "timeline": self.timeline.minutes,
            "shard": self.shard.to_state(),
            "learner": self.learner.to_state(),
            "feed": self.feed and self.feed.to_state(),
        }

    def restore(self, state: State) -> ReconcileJob | None:
        """Continue, in a new engine, from `to_state`. Returns the job that was running then."""
        self._refuse_changed_settings(state)
        self.counts = Counts.from_state(state["counts"])
        self.heeded = Heeded(**state["heeded"])
        self.reports = {report[0]: Report(*report) for report in state["reports"]}
        self.watermarks.restore(state["watermarks"])
        self.clocks, self.timeline = Clocks(state["clocks"]), Timeline(state["timeline"])
        self.shard.restore(state["shard"])
        if self.feed is not None and state["feed"]:
            self.feed.restore(state["feed"])
        return self.learner.restore(state["learner"])

    def start_from(self, state: State) -> None:
        """Begin a new engine with only the Model, ids and erasures of another's `to_state`."""
        erasures = [Erasure(*entry) for entry in state["shard"]["erasures"]]
        # Of all these, only the erasures depend on the privacy key.
        key = state["key_fingerprint"] if erasures else self.key_fingerprint
        self._refuse_changed_settings({**state, "key_fingerprint": key})
        model = Model.from_state(state["learner"]["model"])
        if model.behaviour is None:
            raise UserError("the stored state has no Model yet: replay some sessions into it first")
        self.shard.erase(erasures)
        self.learner.start_from(model, len(erasures))

    def _refuse_changed_settings(self, state: State) -> None:
        changed = refused_changes(stored_settings(state).features, self.settings.features)
        if state["key_fingerprint"] != self.key_fingerprint:
            changed.append("privacy.key")
        if changed:
            raise UserError(
                f"the stored state was made with another {' and '.join(changed)}: "
                "restore the setting, or start with a new state folder or group"
            )


def stored_settings(state: State) -> Settings:
    """The settings of the engine that `state` is from, less those that may hold secrets."""
    return Settings.model_validate(state["settings"])
