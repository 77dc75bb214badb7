"""Finds the counters, the outcome and the funnel's steps that match no event."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamclust.columns.arrays import Bools
from streamclust.columns.strings import Strings
from streamclust.formats.catalog.usual import Kind
from streamclust.report.wording import counted
from streamclust.runner.checks.findings import (
    NEAR_NAME,
    NO_NEAR_NAME,
    SAME_SPELLING,
    Finding,
    quoted,
)
from streamclust.runner.checks.names import SAME, SHOWN, SeenNames, likeness, nearest
from streamclust.sessions.batch import Sessions
from streamclust.sessions.clicks import NO_NAME, Clicks
from streamclust.sessions.features import Features
from streamclust.sessions.patterns import fits, page_spellings
from streamclust.sessions.visits import Visits
from streamclust.settings import Settings
from streamclust.settings.features import FeatureSettings, Match, Step

_UNNAMED = {"event": "page_view"}  # By field, what a rule calls the empty name.


def describe_each(clicks: Clicks, features: Features) -> Sessions:
    """Each click as a session of its own, which shows the rules that it meets."""
    count = len(clicks)
    visits = Visits(clicks, np.arange(count + 1), np.zeros(count, np.int8), 0)
    return features.describe(visits, np.zeros(count, np.bool_))


class UnmatchedRules:
    """A rule costs nothing more once a click has matched it."""

    def __init__(self, settings: FeatureSettings, features: Features) -> None:
        rules = [_Rule(name, match) for name, match in settings.counters.items()]
        self._rules = [_Rule(None, settings.outcome)] * settings.has_outcome + rules
        steps = enumerate(settings.steps, 1)
        self._rules += [_Step(step, n) for n, step in steps if step.kind in ("event", "page")]
        self._features, self._clicks = features, 0
        self._names = {field: SeenNames(field, _UNNAMED.get(field, "")) for field, _ in Match()}

    @property
    def is_waiting(self) -> bool:
        return bool(self._rules)

    def add(self, clicks: Clicks) -> None:
        """While `is_waiting` it must be given every click."""
        self._clicks += len(clicks)
        self._rules = [rule for rule in self._rules if not rule.matches(clicks, self._features)]
        for field in {field for rule in self._rules for field in rule.unmet}:
            self._names[field].add(clicks)

    def findings(self, is_complete: bool) -> list[Finding]:
        found = (self._finding(rule, is_complete) for rule in self._rules)
        return [finding for finding in found if finding]

    def _finding(self, rule: _Rule, is_complete: bool) -> Finding | None:
        evidence, hints, respelt = NO_NEAR_NAME, [], {}
        for field, patterns in rule.unmet.items():
            names = self._names[field].quotable()
            if near := nearest(patterns, names):
                hints.append(f"the nearest {field} names that occur are {quoted(near)}")
                evidence = min(evidence, NEAR_NAME)
                if SAME in near.values():
                    evidence, respelt[field] = SAME_SPELLING, _respelt(patterns, near)
            elif names:
                hints.append(f"the commonest {field} names are {quoted(names[:SHOWN])}")
            else:
                hints.append(f"there are no {field} names that several visitors share")
        if not evidence.is_met(self._clicks, is_complete):
            return None
        wanted = " and ".join(f"{field} {quoted(each)}" for field, each in rule.match if each)
        hint = ", and ".join(hints) or (
            "those names occur, but not together on one event"
            if rule.match.event
            else "those names occur, but without an event name only a page view matches"
        )
        message = (
            f"{rule.setting} ({wanted}) matches none of {counted(self._clicks, 'event')}: {hint}. "
            "Correct it, or have those events sent."
        )
        return Finding(rule.check, message, rule.setting, respelt)


class UnmatchedOrders:
    """Where `events.orders` names the outcome, it waits for the first order."""

    def __init__(self, settings: Settings) -> None:
        self._wanted = settings.events.orders
        self.is_waiting = bool(self._wanted) and not settings.features.has_outcome
        self._names, self._clicks = SeenNames("event"), 0

    def add(self, clicks: Clicks) -> None:
        """While `is_waiting` it must be given every click."""
        self.is_waiting = self.is_waiting and not (clicks.rows["kind"] == Kind.ORDER).any()
        if self.is_waiting:
            self._clicks += len(clicks)
            self._names.add(clicks)

    def findings(self, is_complete: bool) -> Iterator[Finding]:
        if not self.is_waiting:
            return
        near = nearest(self._wanted, self._names.quotable())
        if (NEAR_NAME if near else NO_NEAR_NAME).is_met(self._clicks, is_complete):
            hint = f": the nearest event names that occur are {quoted(near)}" if near else ""
            message = (
                f"events.orders ({quoted(self._wanted)}) matches none of "
                f"{counted(self._clicks, 'event')}{hint}. Correct it, or have those events sent."
            )
            yield Finding("outcome", message, "events.orders")


class _Rule:
    def __init__(self, counter: str | None, match: Match) -> None:
        self.counter, self.match = counter, match
        self.check = "counter" if counter else "outcome"
        self.setting = f"features.counters.{counter}" if counter else "features.outcome"
        # The parts of the rule that no click has met, even alone.
        self.unmet: dict[str, tuple[str, ...]] = {field: each for field, each in match if each}

    def matches(self, clicks: Clicks, features: Features) -> bool:
        """Whether any click does. The names rule out most, and `features` judges the rest."""
        parts = {field: _meets(clicks, field, each) for field, each in self.match if each}
        self.unmet = {field: each for field, each in self.unmet.items() if not parts[field].any()}
        rows = np.flatnonzero(np.logical_and.reduce(list(parts.values())))
        for some in filter(len, np.split(rows, [100])):  # One of the first usually matches.
            sessions = describe_each(clicks.select(some), features)
            if self.counter:
                met = sessions.features[:, features.names.index(self.counter)]
            else:
                met = sessions.rows["converted"]
            if met.any():
                return True
        return False


class _Step(_Rule):
    """An event or a page that `features.funnel` lists. It is enough that the name occurs."""

    def __init__(self, step: Step, number: int) -> None:
        super().__init__(None, Match.model_validate({step.kind: step.name}))
        self.check, self.setting = "funnel", f"step {number} of features.funnel"

    def matches(self, clicks: Clicks, features: Features) -> bool:
        return any(_meets(clicks, field, each).any() for field, each in self.unmet.items())


def _respelt(patterns: tuple[str, ...], names: Iterable[str]) -> tuple[str, ...]:
    """The patterns, each replaced by those of `names` that are other spellings of it."""
    return tuple(
        spelling
        for pattern in patterns
        for spelling in [name for name in names if likeness(pattern, name) == SAME] or [pattern]
    )


def _meets(clicks: Clicks, field: str, patterns: tuple[str, ...]) -> Bools:
    fitting = fits(clicks.names, page_spellings(patterns) if field == "page" else patterns)
    fitting[NO_NAME] = fits(Strings.of([_UNNAMED.get(field, "")]), patterns)[0]
    return fitting[clicks.rows[field]] if fitting.any() else np.zeros(len(clicks), np.bool_)
