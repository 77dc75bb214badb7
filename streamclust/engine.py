"""The deterministic core: one input in, outputs out. It reads no clock, socket or file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from consumers.arrays import Codes, Ints
from consumers.errors import UserError
from consumers.events import Events, Rejection
from consumers.section import MINUTE
from streamclust.segments.commands import Command
from streamclust.segments.compatibility import refused_changes
from streamclust.segments.feed import ChangeFeed
from streamclust.segments.labels import LABEL, Labelled
from streamclust.segments.learner import Learner, Learnt
from streamclust.segments.lookups import stats
from streamclust.segments.model import Model
from streamclust.segments.reconcile import ReconcileJob, Reconciliation
from streamclust.sessions.batch import Sessions
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.erasures import Erasure
from streamclust.sessions.features import Features
from streamclust.sessions.intake import Intake
from streamclust.sessions.shard import Shard
from streamclust.sessions.watermarks import Watermarks
from streamclust.settings import Settings
from streamclust.state import State

CLOCK_SKEW_ALLOWED = 5 * MINUTE
_NOT_STORED = {"input", "kafka", "privacy", "server"}


class Arrivals(NamedTuple):
    """Records in the order in which they came."""

    events: Events
    partition: Codes  # Of each event. Partitions are numbered from 0, and a `Tick` declares them.
    receipt: Ints  # When each was received: the earlier of its Kafka timestamp and the wall clock.


class Ordered(NamedTuple):
    """Clicks that replay has filtered and put in time order."""

    clicks: Clicks
    newest: int  # The newest time so far, which a stray time in the future does not count as.


class Closed(NamedTuple):
    """Sessions from `Engine.sessionize`, for the other half of the engine."""

    sessions: Sessions


class Tick(NamedTuple):
    """Which of the partitions are idle, and the wall time since the tick before."""

    idle: tuple[bool, ...]
    elapsed_us: int


class Reconciled(NamedTuple):
    """The end of the job in `Outputs.job`. There is no result if not even expiry worked."""

    result: Reconciliation | None


class Erase(NamedTuple):
    erasures: tuple[Erasure, ...]


class EndOfInput(NamedTuple):
    """Asks for a last reconcile, with the open sessions closed first or left for more input."""

    close_sessions: bool


Input: TypeAlias = Arrivals | Ordered | Closed | Tick | Reconciled | Erase | EndOfInput | Command


@dataclass
class Outputs:
    models: list[Model] = field(default_factory=list)  # To be made durable before the rest.
    closed: list[Labelled] = field(default_factory=list)
    changes: list[Labelled] = field(default_factory=list)  # Sessions whose visitor's label changed.
    rejected: list[Rejection] = field(default_factory=list)  # Malformed or late.
    job: ReconcileJob | None = None  # To be run on any thread, and answered with `Reconciled`.


@dataclass
class Counts:
    """Always `read = taken + sum(dropped)`. What is taken may yet be in `Shard.discarded`."""

    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    clamped: int = 0  # Events that took their receipt time.

    def add(self, events: Events, dropped: Mapping[str, int]) -> None:
        self.read += len(events) + len(events.rejected)
        self.dropped += Counter(dropped) + Counter(fault.reason for fault in events.rejected)

    def merge(self, other: Counts) -> None:
        self.read += other.read
        self.dropped += other.dropped


class Engine:
    """Sessionizes, assigns and learns. Equal inputs in equal order give equal outputs.

    A `paced` engine, for replay, keeps no change feed and has each reconcile take effect at a
    point set by the data: while `learner.waiting`, give it the result before anything else.
    A `frozen` one labels sessions and learns nothing.
    """

    def __init__(self, settings: Settings, *, paced: bool = False, frozen: bool = False) -> None:
        self.settings = settings
        self.frozen = frozen
        self.intake = Intake(settings.filters, settings.pages, settings.privacy)
        self.key_fingerprint = self.intake.visitor_name("streamclust")
        self.features = Features(settings.features)
        self.watermarks = Watermarks(settings.sessions.lateness)
        self.shard = self.new_shard()
        self.learner = Learner(settings, settings.features, paced=paced)
        self.feed = None if paced else ChangeFeed()
        self.counts = Counts()

    def new_shard(self) -> Shard:
        bots = self.settings.bots if self.settings.filters.enabled else None
        return Shard(self.settings.sessions, self.features, bots)

    def step(self, given: Input) -> Outputs:
        match given:
            case Arrivals():
                return self._arrive(given)
            case Ordered():
                return self.step(self.sessionize(given))
            case Closed(sessions):
                return self._learn(sessions)
            case Tick(idle, elapsed_us):
                self.watermarks.tick(idle, elapsed_us)
                return self._advance(Clicks.empty(), np.empty(0, np.int64), capped=False)
            case Reconciled(result):
                return self._emit(self.learner.adopt(result))
            case Erase(erasures):
                return self._erase(erasures)
            case EndOfInput(close_sessions):
                closed = self.shard.close_all() if close_sessions else self.no_sessions().sessions
                return self._learn(closed, last=True)
            case _:
                return self._emit(self.learner.obey(given))

    def sessionize(self, ordered: Ordered) -> Closed:
        """The first half of the step of `ordered`. It may run beside the step of a `Closed`."""
        clicks, newest = ordered
        times = np.minimum(np.append(clicks.rows["time"], newest), newest)
        found = self.watermarks.observe(np.zeros(len(times), np.int32), times)
        return Closed(self.shard.advance(clicks, found[:-1], self.watermarks.watermark).closed)

    def _arrive(self, arrivals: Arrivals) -> Outputs:
        events = arrivals.events
        too_fast = events.time > arrivals.receipt + CLOCK_SKEW_ALLOWED
        times = np.where(too_fast, arrivals.receipt, events.time)
        found = self.watermarks.observe(arrivals.partition, times)
        clicks, rows, dropped = self.intake.take(events)
        clicks.rows["time"] = times[rows]
        found = found[rows]
        late = times[rows] + self.settings.sessions.gap < found
        rejected = late_rejections(events.record[rows[late]], (found - times[rows])[late])
        if rejected:
            clicks, found = clicks.take(~late), found[~late]
        self.counts.add(events, {**dropped, "late": len(rejected)})
        self.counts.clamped += int(too_fast.sum())
        outputs = self._advance(clicks, found, capped=True)
        outputs.rejected = sorted(events.rejected + rejected)
        return outputs

    def _advance(self, clicks: Clicks, watermarks: Ints, *, capped: bool) -> Outputs:
        ending = "idle" if self.watermarks.idle.all() else "gap"
        now = self.watermarks.closing_time
        closed, changed = self.shard.advance(clicks, watermarks, now, ending, capped)
        outputs = self._learn(closed)
        if self.feed is not None and len(changed):
            still_open = self.shard.describe(changed)
            labels = self.learner.model.label_open(still_open)
            outputs.changes.append(self.feed.sift(Labelled.without_components(still_open, labels)))
        return outputs

    def _erase(self, erasures: tuple[Erasure, ...]) -> Outputs:
        self.shard.erase(erasures)
        if self.feed is not None:
            self.feed.erase(self.shard.erasures)
        return self._emit(self.learner.erase(self.shard.erasures))

    def _learn(self, closed: Sessions, last: bool = False) -> Outputs:
        if not self.frozen:
            return self._emit(self.learner.learn(closed, last=last))
        labelled = Labelled.without_components(closed, self.learner.model.label(closed))
        return Outputs(closed=[labelled])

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
        return Counter({"accepted": self.counts.read - dropped.total(), **dropped})

    def summary(self, tally: Counter[str] | None = None) -> dict[str, Any]:
        """The content of `summary.json`: of all the input so far, or of the records in `tally`."""
        tally, found = self.tally() if tally is None else tally, stats(self.learner)
        return {
            "read": tally.total(),
            "accepted": tally["accepted"],
            "dropped": {name: n for name, n in sorted(tally.items()) if n and name != "accepted"},
            "sessions": self.shard.closed.total(),
            "components": {"count": found.components, "largest": found.largest_component},
        }

    def to_state(self) -> State:
        return {
            "settings": self.settings.model_dump(mode="json", exclude=_NOT_STORED),
            "key_fingerprint": self.key_fingerprint,
            "counts": {**vars(self.counts), "dropped": dict(self.counts.dropped)},
            "watermarks": self.watermarks.to_state(),
            "shard": self.shard.to_state(),
            "learner": self.learner.to_state(),
            "feed": self.feed and self.feed.to_state(),
        }

    def restore(self, state: State) -> ReconcileJob | None:
        """Continue, in a new engine, from `to_state`. Returns the job that was running then."""
        self._refuse_changed_settings(state)
        self.counts = Counts(**{**state["counts"], "dropped": Counter(state["counts"]["dropped"])})
        self.watermarks.restore(state["watermarks"])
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


def late_rejections(records: Ints, behind_us: Ints) -> list[Rejection]:
    return [
        Rejection(record, "late", f"{behind / MINUTE:.0f} minutes behind the watermark")
        for record, behind in zip(records.tolist(), behind_us.tolist(), strict=True)
    ]
