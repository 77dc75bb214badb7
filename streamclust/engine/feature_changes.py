"""Carries sessions and Models over from one `features` setting to another.

All that an engine holds has the columns of its own settings. What was stored before a change of
settings, or was sent by an instance that has other ones, is converted here as it comes in.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from streamclust.segments.labelling.traits import Traits
from streamclust.segments.model import Model
from streamclust.segments.retained import SessionTable
from streamclust.sessions.batch import Sessions
from streamclust.sessions.recount import Measured, Recount
from streamclust.sessions.steps import Steps
from streamclust.settings.features import BUILT_IN, FeatureSettings
from streamclust.state.encoding import State


class FeatureChange:
    """From the settings `old` to `new`. It is false if they give the same columns and outcome."""

    def __init__(self, old: FeatureSettings, new: FeatureSettings) -> None:
        self._old, self._new, self._recount = old, new, Recount(old.counters, new.counters)

    def __bool__(self) -> bool:
        return not self._recount.changes_nothing or self._old.outcome != self._new.outcome

    def __str__(self) -> str:
        """What becomes of each new rule, for the log."""
        rules = {
            f"features.counters.{name}": rule
            for name, rule in self._new.counters.items()
            if rule not in self._old.counters.values()
        }
        if self._old.outcome != self._new.outcome:
            rules["features.outcome"] = self._new.outcome
        known = [key for key, rule in rules.items() if self._recount.can_follow(rule)]
        fates = {
            "worked out": known,
            "zero, since their clicks are gone": [key for key in rules if key not in known],
        }
        said = [f"{fate}: {', '.join(keys)}" for fate, keys in fates.items() if keys]
        return "; ".join(said) or "they have every count that is needed"

    def sessions(self, sessions: Sessions) -> Sessions:
        if not self:
            return sessions
        return replace(sessions, **self._columns(sessions), steps=self._steps(sessions))

    def model(self, model: Model) -> Model:
        """The same Model, for sessions with the new columns. A new outcome voids its chance."""
        if self._old.outcome != self._new.outcome:
            model = replace(model, chance=None)
        if model.behaviour is None or self._recount.changes_nothing:
            return model
        space = model.behaviour.space
        space = space._replace(traits=self._traits(space.traits))
        return replace(model, behaviour=replace(model.behaviour, space=space))

    def learner_state(self, state: State) -> State:
        """What `Learner.to_state` would give with the new columns."""
        if not self:
            return state
        table = SessionTable(**state["retained"]["table"])
        if job := state["job"]:
            early = self._recount.early(table.first(job["sessions"])._replace(early=job["early"]))
            job = job | {"early": early, "model": self._model_state(job["model"])}
        offsets, steps = self._steps(table)
        table = table._replace(**self._columns(table), step_offsets=offsets, step_entries=steps)
        return state | {
            "retained": state["retained"] | {"table": table._asdict()},
            "scorecard": state["scorecard"] if self._old.outcome == self._new.outcome else None,
            "queue": [self.sessions(Sessions.from_state(it)).to_state() for it in state["queue"]],
            "model": self._model_state(state["model"]),
            "kept": list(map(self._model_state, state["kept"])),
            "job": job,
        }

    @property
    def new_counters(self) -> list[int]:
        """The numbers of the counters whose rule is new."""
        old = self._old.counters.values()
        return [n for n, rule in enumerate(self._new.counters.values()) if rule not in old]

    def visitors_state(self, state: State) -> State:
        """What `Roster.only` would give with the new columns. The `new_counters` are zero."""
        if self._recount.changes_nothing:
            return state
        old, daily, first = list(self._old.counters.values()), state["daily"], len(BUILT_IN)
        features = np.zeros((len(state["records"]), first + len(self._new.counters)), np.float32)
        features[:, :first], counts = state["last_features"][:, :first], [daily[:0]]
        for counter, rule in enumerate(self._new.counters.values()):
            if rule in old:
                features[:, first + counter] = state["last_features"][:, first + old.index(rule)]
                counts.append(daily[daily["counter"] == old.index(rule)])
                counts[-1]["counter"] = counter
        return state | {"last_features": features, "daily": np.concatenate(counts)}

    def _columns(self, sessions: Measured) -> dict[str, Any]:
        return {
            "rows": self._recount.rows(sessions, self._old.outcome, self._new.outcome),
            "features": self._recount.features(sessions),
            "early": self._recount.early(sessions),
        }

    def _steps(self, sessions: Measured) -> Steps:
        return self._recount.steps(sessions, self._old.outcome, self._new.outcome)

    def _model_state(self, state: State) -> State:
        return self.model(Model.from_state(state)).to_state()

    def _traits(self, traits: Traits) -> Traits:
        """A trait keeps the rule that it was fitted with, whatever its name now stands for."""
        counters = self._new.counters
        fitted = traits.recount.new if traits.recount else self._old.counters
        used = {part for trait in traits.weights for part in trait.split("/")}
        needed = {name: rule for name, rule in fitted.items() if name in used}
        if needed.items() <= counters.items():
            return Traits(traits.weights, (*BUILT_IN, *counters))
        return Traits(traits.weights, (*BUILT_IN, *needed), Recount(counters, needed))
