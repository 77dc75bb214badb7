"""The engine: a `Shard` and a `Learner`, and which inputs go to which.

It reads no clock, socket or file, so equal inputs in equal order give equal outputs.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal

from streamclust.columns.strings import Strings
from streamclust.engine.audience_review import Touched, review
from streamclust.engine.feature_changes import FeatureChange
from streamclust.engine.inputs import (
    Arrivals,
    Backlog,
    CaughtUp,
    Closed,
    Correction,
    Define,
    EndOfInput,
    Erase,
    Input,
    Ordered,
    Outputs,
    Published,
    Reconciled,
    Routed,
    Sample,
    Tick,
    Unrecorded,
    Withhold,
)
from streamclust.engine.shard import NO_SLOTS, Sessionized, Shard, WorkerShard
from streamclust.errors import UserError
from streamclust.segments.labelling.labels import Relabelled
from streamclust.segments.learner import Learner, Learnt
from streamclust.segments.live_learner import LiveLearner
from streamclust.segments.model import Model
from streamclust.segments.queries import retained_view
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.sessions.batch import Sessions, slices
from streamclust.sessions.erasures import Erasure, Erasures
from streamclust.sessions.forwarding import Forwarded
from streamclust.settings import Settings
from streamclust.state.encoding import State
from streamclust.visitors.audiences import Definition, Moves

log = logging.getLogger(__name__)

type Role = Literal["all", "worker", "learner"]

_NOT_STORED = {"input", "kafka", "privacy", "server"}
_NO_CLICKS = Sessionized(iter(()), NO_SLOTS)


class Engine:
    """The role "all": the sessions that its shard closes go straight to its learner."""

    role: ClassVar[Role] = "all"

    def __init__(self, shard: Shard, learner: Learner) -> None:
        self.settings, self.shard, self.learner = shard.settings, shard, learner
        self.key_fingerprint = shard.intake.visitor_name("streamclust")
        shard.roster.check_rules(self._configured())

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

    def configured_audiences(self) -> Define | None:
        """The input that brings the audiences into line with the settings, if they are not."""
        known, wanted = self.shard.roster.definitions, self._configured()
        changes: dict[str, Definition | None] = {
            name: None for name, it in known.items() if it.is_configured and name not in wanted
        }
        changes |= {name: it for name, it in wanted.items() if it != known.get(name)}
        return Define(changes) if changes else None

    def _configured(self) -> dict[str, Definition]:
        return {
            name: Definition(it.when, it.control, it.public, is_configured=True)
            for name, it in self.settings.audiences.items()
        }

    def step(self, given: Input) -> Outputs:
        if isinstance(given, Arrivals) and self.learner.progress.is_behind:
            return self._learn(self.shard.step_on_backlog(given))
        if isinstance(given, Arrivals | Routed | CaughtUp | Tick):
            return self._learn(self.shard.step(given))
        match given:
            case Forwarded():
                assert isinstance(self.shard, WorkerShard)
                return self._learn(self.shard.take_forwarded(given))
            case Ordered():
                return self._learn(self.shard.sessionize(given))
            case Closed(sessions):
                return self._outputs(self.learner.learn(self._recorded([sessions])))
            case Published():
                return self._take_published(given)
            case Reconciled(result):
                return self._outputs(self.learner.adopt(result), _NO_CLICKS._replace(is_busy=True))
            case Withhold(stage):
                assert isinstance(self.learner, LiveLearner)
                return self._outputs(self.learner.withhold(stage))
            case Backlog(is_behind):
                self.learner.progress.is_behind = is_behind
                return Outputs()
            case Relabelled():
                return self._outputs(Learnt([], [], None, [given]))
            case Unrecorded(sessions):
                self.shard.roster.records.add(sessions)
                return Outputs(moves=self._review(Touched([sessions.visitors], _NO_CLICKS)))
            case Define(audiences):
                self.shard.roster.check(audiences)
                return self._define(audiences)
            case Erase(erasures):
                moves = self.shard.erase(erasures)
                return self._outputs(self.learner.erase(self.erasures), moves=moves)
            case EndOfInput(close_sessions):
                rest = self.shard.close_all() if close_sessions else ()
                return self._outputs(self.learner.learn(self._recorded(rest), last=True))
            case _:
                assert not isinstance(given, Sample)  # Only a `WorkerEngine` is given those.
                return self._outputs(self.learner.obey(given))

    def _take_published(self, published: Published) -> Outputs:
        model, features, audiences = published
        if features is not None:
            model = FeatureChange(features, self.settings.features).model(model)
        # If a Model doesn't say what its counters are, they must at least be named as ours.
        traits = model.behaviour and model.behaviour.space.traits
        if features or not traits or traits.feature_names == self.shard.features.names:
            self.learner.publisher.model = model
        known = self.shard.roster.definitions
        changed = (
            name for name in {**known, **audiences} if known.get(name) != audiences.get(name)
        )
        return self._define({name: audiences.get(name) for name in changed})

    def _define(self, audiences: Mapping[str, Definition | None]) -> Outputs:
        moves = self.shard.roster.define(audiences)
        return self._outputs(Learnt([], [], None), moves=moves)

    def _learn(self, sessionized: Sessionized) -> Outputs:
        learnt = self.learner.learn(self._recorded(sessionized.closed))
        return self._outputs(learnt, sessionized)

    def _recorded(self, closed: Iterable[Sessions]) -> Iterator[Sessions]:
        """The same sessions, each counted in its visitor's record and given its history."""
        for sessions in closed:
            if len(sessions) and self.settings.visitors.max_records:
                self.shard.roster.records.add(sessions)
            yield sessions

    def _outputs(
        self, learnt: Learnt, sessionized: Sessionized = _NO_CLICKS, moves: Iterable[Moves] = ()
    ) -> Outputs:
        _, changed, rejected, forwarded, _ = sessionized
        outputs = Outputs(learnt.models, learnt.to_publish, moves=list(moves), job=learnt.job)
        outputs.rejected, outputs.forwarded = list(rejected), list(forwarded)
        shard, model, still_open = self.shard, self.learner.model, []
        touched = self._note_labels(learnt, outputs) + shard.sessions.take_vanished()
        if shard.feed is not None:
            outputs.changes = list(map(shard.feed.select, outputs.closed))
        for part in slices(len(changed)) if shard.feed or shard.roster.audiences else ():
            labelled = shard.label_open(model, changed[part])
            outputs.changes += [shard.feed.select(labelled)] if shard.feed else []
            still_open += [labelled] if shard.roster.audiences else []
        outputs.moves += self._review(Touched(touched, sessionized, still_open))
        return outputs

    def _note_labels(self, learnt: Learnt, outputs: Outputs) -> list[Strings]:
        """Put the labels of closed sessions in their visitors' records. Returns those visitors."""
        news = [Relabelled.first(it.sessions, it.labels) for it in learnt.labelled]
        news = [it for it in (*learnt.relabelled, *news) if it.visitors.size]
        for relabelled in news:
            self.shard.roster.records.relabel(relabelled)
        return [relabelled.visitors for relabelled in news]

    def _review(self, touched: Touched) -> list[Moves]:
        return review(self.shard, self.learner.model, touched)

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
        self._restore_visitors(state["visitors"], change)
        if len(self.learner.retained):
            if change:
                log.warning("the retained sessions had other features; %s", change)
            is_reweighted = stored.segments.features != self.settings.segments.features
            if change or is_reweighted or stored.features.funnel != self.settings.features.funnel:
                self.learner.note_other_features()
        return job

    def _restore_visitors(self, state: State | None, change: FeatureChange) -> None:
        """Without a `state`, the records are made from the retained sessions."""
        roster = self.shard.roster
        if state is None:
            for correction in self._records_of_retained():
                self.step(correction)
            return
        roster.absorb(change.visitors_state(state))
        if change.new_counters:
            for batch in retained_view(self.learner).batches():
                roster.records.recount(batch.sessions, change.new_counters)
        if change:
            roster.judge_again()

    def _records_of_retained(self) -> Iterator[Correction]:
        for batch in retained_view(self.learner).batches():
            yield Unrecorded(batch.sessions)
        yield self.learner.label_retained()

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


def stored_settings(state: State) -> Settings:
    """The settings of the engine that `state` is from, less those that may hold secrets."""
    return Settings.model_validate(state["settings"])
