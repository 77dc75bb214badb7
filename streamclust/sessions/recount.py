"""Works out other counters, or another outcome, for sessions that have already closed.

Their clicks are gone. What is left is their pages in order, and how often they had each event and
each category. So a rule on one of those three can be followed, and any other counts as zero.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes, Ints, Records, offsets_of
from streamclust.columns.strings import Strings
from streamclust.formats.catalog.usual import Kind
from streamclust.sessions.batch import EARLY_EVENTS
from streamclust.sessions.counts import CATEGORY, Counts
from streamclust.sessions.features import PAGES
from streamclust.sessions.patterns import fits, page_spellings
from streamclust.sessions.steps import IS_OUTCOME, IS_VIEW, UNNAMED, Steps
from streamclust.settings.features import BUILT_IN, Match
from streamclust.state.encoding import State

type Counters = Mapping[str, Match]  # In the order of their columns.

_ANY_ORDER = Match()  # The outcome of settings that name none.


class Measured(Protocol):
    """Sessions, in a batch or in the learner's table."""

    @property
    def rows(self) -> Records: ...
    @property
    def features(self) -> NDArray[Any]: ...
    @property
    def early(self) -> NDArray[np.float32]: ...
    @property
    def page_offsets(self) -> Ints: ...
    @property
    def pages(self) -> Codes: ...
    @property
    def page_names(self) -> Strings: ...
    @property
    def counts(self) -> Counts: ...
    @property
    def steps(self) -> Steps: ...


class Recount(NamedTuple):
    """Turns the columns of sessions that have the counters `old` into those of `new`.

    A column is known by its rule and not by its name, so one that was renamed or moved is copied.
    """

    old: Counters
    new: Counters

    @property
    def changes_nothing(self) -> bool:
        return list(self.old.items()) == list(self.new.items())

    def can_follow(self, rule: Match) -> bool:
        """Whether the sessions show what met this rule."""
        return rule in self.old.values() or (len(_fields(rule)) <= 1 and not rule.campaign)

    def features(self, sessions: Measured) -> NDArray[Any]:
        return self._rebuilt(_Span(sessions, sessions.features))

    def early(self, sessions: Measured) -> NDArray[np.float32]:
        """The early features, which only the last of the sessions may have."""
        stages = zip(sessions.early.swapaxes(0, 1), EARLY_EVENTS, strict=False)
        rebuilt = [self._rebuilt(_Span(sessions, old, events)) for old, events in stages]
        return np.stack(rebuilt, axis=1) if rebuilt else sessions.early

    def rows(self, sessions: Measured, old: Match, new: Match) -> Records:
        """Their rows with the outcome `new` in place of `old`.

        Only the sum over the old outcome's events was kept as the value. So it stays where all
        those events meet the new outcome too, and is zero elsewhere.
        """
        if old == new:
            return sessions.rows
        rows, span = sessions.rows.copy(), _Span(sessions, sessions.features)
        rows["converted"], is_kept = self._column(span, new) > 0, False
        if _fields(old) | _fields(new) <= {"event"}:
            is_kept = span.sum(span.events(old) & ~span.events(new)) == 0
        rows["value"] = np.where(rows["converted"] & is_kept, rows["value"], 0)
        return rows

    def steps(self, sessions: Measured, old: Match, new: Match) -> Steps:
        """Their steps with the outcome `new` in place of `old`.

        Steps show only pages and event names. If those don't say when the outcome came, no session
        keeps its steps: to drop only those that converted would make the outcome seem rarer.
        """
        if old == new:
            return sessions.steps
        if _fields(new) not in ({"page"}, {"event"}, set()):
            return Steps.unknown(len(sessions.rows))
        offsets, steps = sessions.steps
        lengths, is_view = np.diff(offsets), steps["flags"] & IS_VIEW != 0
        is_met = np.zeros(len(steps), np.bool_)
        if new.page:
            pages = sessions.pages[np.repeat(lengths > 0, np.diff(sessions.page_offsets))]
            is_met[is_view] = fits(sessions.page_names, page_spellings(new.page))[pages]
        else:
            is_named = steps["entry"] != UNNAMED
            entries = np.repeat(sessions.counts.offsets[:-1] - 1, lengths) + steps["entry"]
            is_met[is_named] = _Span(sessions, sessions.features).events(new)[entries[is_named]]
            is_met |= is_view & ~is_named & _names_views(new)
        steps = steps.copy()
        steps["flags"] = steps["flags"] & ~np.uint8(IS_OUTCOME) | is_met * np.uint8(IS_OUTCOME)
        return Steps(offsets, steps)

    def _rebuilt(self, span: _Span) -> NDArray[Any]:
        columns = [self._column(span, rule) for rule in self.new.values()]
        built_in = span.features[:, : len(BUILT_IN)]
        return np.ascontiguousarray(np.column_stack([built_in, *columns]), built_in.dtype)

    def _column(self, span: _Span, rule: Match) -> NDArray[Any]:
        if rule in (rules := list(self.old.values())):
            return span.features[:, len(BUILT_IN) + rules.index(rule)]
        return span.count(rule) if self.can_follow(rule) else np.zeros(len(span.features))

    def to_state(self) -> list[State]:
        return [{name: rule.model_dump() for name, rule in side.items()} for side in self]

    @staticmethod
    def from_state(state: list[State]) -> Recount:
        return Recount(*({name: Match(**rule) for name, rule in side.items()} for side in state))


def _fields(rule: Match) -> set[str]:
    return {name for name, patterns in rule if patterns}


def _names_views(rule: Match) -> bool:
    """Whether views without an event name meet the rule's event names."""
    return bool(rule.event and fits(Strings.of(["page_view"]), rule.event)[0])


class _Span:
    """The last sessions, with their `features` as of their `first_events`, or else of their end."""

    def __init__(self, sessions: Measured, features: NDArray[Any], first_events: int = 0) -> None:
        self.features, self._sessions, self._first_events = features, sessions, first_events
        self._first = len(sessions.rows) - len(features)
        self._views = features[:, PAGES].astype(np.int64)
        offsets, entries, self._names = sessions.counts
        self._entries = entries[offsets[self._first] :]
        self._offsets = offsets[self._first :] - offsets[self._first]

    def count(self, rule: Match) -> NDArray[Any]:
        """How many events met a rule that has at most one field, which is not the campaign."""
        if rule.page:
            sessions = self._sessions
            is_met = fits(sessions.page_names, page_spellings(rule.page))[sessions.pages]
            before = offsets_of(is_met.view(np.int8))
            starts = sessions.page_offsets[self._first : -1]
            return np.asarray(before[starts + self._views] - before[starts])
        is_category = self._entries["kind"] == CATEGORY
        if rule.category:
            # Only views meet the rule, but every event's category was counted. Where more events
            # had one than there were views, the views are shared out among the categories.
            met, every = self.sum(is_category & self._fit(rule.category)), self.sum(is_category)
            return np.ceil(met * np.minimum(self._views, every) / np.maximum(every, 1))
        found = self.sum(self.events(rule))
        if _names_views(rule):
            events = self._first_events or self._sessions.rows["events"][self._first :]
            found += np.minimum(events - self.sum(~is_category), self._views)
        return found

    def events(self, rule: Match) -> Bools:
        """Which entries of the counts meet a rule on event names."""
        kinds = self._entries["kind"]
        met = kinds == Kind.ORDER if rule == _ANY_ORDER else self._fit(rule.event)
        return np.asarray(met & (kinds != CATEGORY))

    def sum(self, chosen: Bools) -> Ints:
        """For each session, how many events the `chosen` entries of its counts stand for."""
        first_events, counts = self._first_events, self._entries["count"]
        if first_events:
            counts = np.bitwise_count(self._entries["early"] & (1 << first_events) - 1)
        sums = np.diff(offsets_of(counts * chosen)[self._offsets])
        return np.where(self._sessions.rows["events"][self._first :] < first_events, 0, sums)

    def _fit(self, patterns: tuple[str, ...]) -> Bools:
        return np.asarray(fits(self._names, patterns)[self._entries["name"]])
