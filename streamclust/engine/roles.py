"""An engine for each role: a `Shard` and a `Learner`, and which inputs go to which.

An engine reads no clock, socket or file, so equal inputs in equal order give equal outputs.
"""

import logging
from collections import Counter
from typing import Any, ClassVar, Literal

import numpy as np

from streamclust.columns.arrays import Codes
from streamclust.engine.change_feed import ChangeFeed
from streamclust.engine.feature_changes import FeatureChange
from streamclust.engine.inputs import (
    Arrivals,
    CaughtUp,
    Closed,
    EndOfInput,
    Erase,
    Input,
    Ordered,
    Outputs,
    Published,
    Reconciled,
    Routed,
    ShardReport,
    Tick,
)
from streamclust.engine.shard import Sessionized, Shard, WorkerShard
from streamclust.errors import UserError
from streamclust.segments.learner import Learner, Learnt, unerased
from streamclust.segments.learner_kinds import FrozenLearner
from streamclust.segments.model import Model
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.sessions.batch import Sessions
from streamclust.sessions.blocks import Admitted, SenderErasures
from streamclust.sessions.erasures import Erasure, Erasures
from streamclust.sessions.event_time.clocks import Clocks
from streamclust.sessions.forwarding import Forwarded
from streamclust.settings import Settings
from streamclust.settings.features import BUILT_IN
from streamclust.state.encoding import State

log = logging.getLogger(__name__)

type Role = Literal["all", "worker", "learner"]

_NOT_STORED = {"input", "kafka", "privacy", "server"}
_NO_SLOTS = np.empty(0, np.int32)


class Engine:
    """The role "all": the sessions that its shard closes go straight to its learner."""

    role: ClassVar[Role] = "all"

    def __init__(self, shard: Shard, learner: Learner) -> None:
        self.settings, self.shard, self.learner = shard.settings, shard, learner
        self.key_fingerprint = shard.intake.visitor_name("streamclust")

    @property
    def erasures(self) -> Erasures:
        return self.shard.sessions.erasures

    @property
    def erasures_completed(self) -> int:
        """How many of `erasures` are completed: no trace of them is left in this engine."""
        return self.learner.erasures_completed

    @property
    def closed_by_shard(self) -> dict[int, int]:
        """For each worker's shard, how many of its closed sessions have arrived here."""
        return {}

    def step(self, given: Input) -> Outputs:
        if isinstance(given, Arrivals | Routed | CaughtUp | Tick):
            return self._learn(self.shard.step(given))
        match given:
            case Forwarded():
                assert isinstance(self.shard, WorkerShard)
                return self._learn(self.shard.take_forwarded(given))
            case Ordered():
                return self.step(self.shard.sessionize(given))
            case Closed(sessions):
                return self._outputs(self.learner.learn([sessions]))
            case Published(model, features):
                if features is not None:
                    model = FeatureChange(features, self.settings.features).model(model)
                # If a Model doesn't say what its counters are, they must at least be named as ours.
                traits = model.behaviour and model.behaviour.space.traits
                if features or not traits or traits.feature_names == self.shard.features.names:
                    self.learner.publisher.model = model
                return Outputs()
            case Reconciled(result):
                return self._outputs(self.learner.adopt(result))
            case Erase(erasures):
                self.shard.erase(erasures)
                return self._outputs(self.learner.erase(self.erasures))
            case EndOfInput(close_sessions):
                rest = self.shard.close_all() if close_sessions else ()
                return self._outputs(self.learner.learn(rest, last=True))
            case _:
                return self._outputs(self.learner.obey(given))

    def _learn(self, sessionized: Sessionized) -> Outputs:
        closed, changed, rejected, forwarded = sessionized
        outputs = self._outputs(self.learner.learn(closed), changed)
        outputs.rejected, outputs.forwarded = list(rejected), list(forwarded)
        return outputs

    def _outputs(self, learnt: Learnt, changed: Codes = _NO_SLOTS) -> Outputs:
        changes = self.shard.changes(learnt.labelled, changed, self.learner.model)
        return Outputs(learnt.models, learnt.labelled, changes, job=learnt.job)

    def tally(self) -> Counter[str]:
        return self.shard.tally()

    def summary(self, tally: Counter[str] | None = None) -> dict[str, Any]:
        """The content of `summary.json`: of all the input so far, or of the records in `tally`."""
        tally, graph = self.tally() if tally is None else tally, self.learner.retained.graph
        return {
            "read": tally.total(),
            "accepted": tally["accepted"],
            "dropped": {name: n for name, n in sorted(tally.items()) if n and name != "accepted"},
            "sessions": self.shard.sessions.closed.total() + sum(self.closed_by_shard.values()),
            "components": {"count": graph.count, "largest": graph.largest},
        }

    def to_state(self) -> State:
        return self.shard.to_state() | {
            "settings": self.settings.model_dump(mode="json", exclude=_NOT_STORED),
            "key_fingerprint": self.key_fingerprint,
            "role": self.role,
            "learner": self.learner.to_state(),
        }

    def restore(self, state: State) -> ReconcileJob | None:
        """Load a new engine from `to_state`. Returns the reconcile that was running, if any."""
        self._refuse_other_key(state)
        stored = stored_settings(state)
        change = FeatureChange(stored.features, self.settings.features)
        self.shard.restore(state)
        job = self.learner.restore(change.learner_state(state["learner"]))
        if len(self.learner.retained):
            if change:
                log.warning("the retained sessions had other features; %s", change)
            is_reweighted = stored.segments.features != self.settings.segments.features
            if change or is_reweighted:
                self.learner.note_other_features()
        return job

    def start_from(self, state: State) -> None:
        """Begin a new engine with only the Model, ids and erasures of another's `to_state`."""
        erasures = [Erasure(*entry) for entry in state["shard"]["erasures"]]
        if erasures:  # Nothing else that is taken depends on the privacy key.
            self._refuse_other_key(state)
        change = FeatureChange(stored_settings(state).features, self.settings.features)
        model = change.model(Model.from_state(state["learner"]["model"]))
        if model.behaviour is None:
            raise UserError("the stored state has no Model yet: replay some sessions into it first")
        self.shard.erase(erasures)
        self.learner.start_from(model, len(erasures))

    def _refuse_other_key(self, state: State) -> None:
        if state["key_fingerprint"] != self.key_fingerprint:
            raise UserError(
                "the stored state was made with another privacy.key: "
                "restore the setting, or start with a new state folder or group"
            )


class WorkerEngine(Engine):
    """The role "worker": one shard, which is sent blocks of clicks and the learner's Models."""

    role = "worker"
    shard: WorkerShard

    def __init__(self, settings: Settings) -> None:
        super().__init__(WorkerShard(settings), FrozenLearner(settings))
        self.sender_erasures = SenderErasures()

    @property
    def erasures_completed(self) -> int:
        return min(len(self.erasures), self.sender_erasures.known_to_all, self.shard.holds.erasures)

    def admit(self, arrivals: Arrivals, clocks: Clocks) -> Admitted:
        """Like `Shard.admit`, but drops erased visitors' clicks before they are sent to a topic."""
        admitted = self.shard.admit(arrivals, clocks)
        if not self.erasures:
            return admitted
        kept = ~self.shard.sessions.erased(admitted.clicks)
        admitted.counts.dropped += Counter(erased=len(kept) - int(kept.sum()))
        return admitted._replace(clicks=admitted.clicks.take(kept), rows=admitted.rows[kept])

    def step(self, given: Input) -> Outputs:
        if isinstance(given, Erase):
            # The learner sends every erasure again whenever this shard seems to lack some.
            known = set(self.erasures.entries)
            self.shard.erase(erasure for erasure in given.erasures if erasure not in known)
            return Outputs()
        for block in given.blocks if isinstance(given, Routed) else ():
            self.shard.holds.announce(
                block.announced, self.shard.watermarks.watermark, self.sender_erasures.known_to_all
            )
            self.sender_erasures.note(block.erasures)
        return super().step(given)

    def to_state(self) -> State:
        return super().to_state() | {"sender_erasures": dict(vars(self.sender_erasures))}

    def restore(self, state: State) -> ReconcileJob | None:
        self.sender_erasures = SenderErasures(**state["sender_erasures"])
        return super().restore(state)


class LearnerEngine(Engine):
    """The role "learner": it is sent the closed sessions of every worker's shard.

    Its own shard never has an open session. That only holds the erasures, and the counts from
    before the group was split into roles.
    """

    role = "learner"

    def __init__(self, shard: Shard, learner: Learner) -> None:
        super().__init__(shard, learner)
        self.reports: dict[int, ShardReport] = {}  # The latest from each shard.
        self._changes_logged: set[str] = set()

    @property
    def erasures_completed(self) -> int:
        elsewhere = (report.erasures_completed for report in self.reports.values())
        return min([self.learner.erasures_completed, *elsewhere])

    @property
    def closed_by_shard(self) -> dict[int, int]:
        return {shard: report.closed for shard, report in self.reports.items()}

    def step(self, given: Input) -> Outputs:
        if isinstance(given, Closed):
            # A new dict, since `closed_by_shard` is read without the lock.
            self.reports = self.reports | {report.shard: report for report in given.reports}
            given = Closed(self._with_own_features(given))
            if self.erasures:  # A worker may not have heard of the latest erasure yet.
                given = Closed(unerased(given.sessions, self.erasures))
        return super().step(given)

    def _with_own_features(self, closed: Closed) -> Sessions:
        sessions, own = closed.sessions, self.settings.features
        # Columns that the sender does not describe are taken for ours, if they are as many.
        is_as_wide = sessions.features.shape[1] == len(BUILT_IN) + len(own.counters)
        theirs = closed.features or (own if is_as_wide else own.model_copy(update={"counters": {}}))
        change = FeatureChange(theirs, own)
        if change and len(sessions) and str(change) not in self._changes_logged:
            self._changes_logged.add(str(change))
            log.warning("a worker's sessions have other features; %s", change)
        return change.sessions(sessions)

    def tally(self) -> Counter[str]:
        tally = self.shard.tally()
        for report in self.reports.values():
            tally.update(report.tally)
        return tally

    def to_state(self) -> State:
        return super().to_state() | {"reports": list(self.reports.values())}

    def restore(self, state: State) -> ReconcileJob | None:
        self.reports = {report[0]: ShardReport(*report) for report in state["reports"]}
        return super().restore(state)


def live_engine(settings: Settings, role: Role = "all") -> Engine:
    """An empty engine for a daemon."""
    if role == "worker":
        return WorkerEngine(settings)
    if role == "learner":
        return LearnerEngine(Shard(settings), Learner(settings))
    return Engine(Shard(settings, ChangeFeed()), Learner(settings))


def stored_settings(state: State) -> Settings:
    """The settings of the engine that `state` is from, less those that may hold secrets."""
    return Settings.model_validate(state["settings"])
