"""A shard's visitors: their records, and their standing in each audience."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from streamclust.columns.arrays import Bools, Codes, Floats, Ints
from streamclust.columns.durations import DAY
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.errors import UserError
from streamclust.segments.commands import KINDS
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.model import Model
from streamclust.segments.retained import newest
from streamclust.sessions.erasures import Erasures
from streamclust.settings.visitors import MAX_AUDIENCES, VisitorSettings
from streamclust.state.encoding import State
from streamclust.visitors.audiences import HELD_OUT, MEMBER, Audience, Definition, Moves, Parsed
from streamclust.visitors.daily_counts import MAX_DAYS
from streamclust.visitors.profiles import BY_DATE, FIELDS, NAMES, Profiles, windows
from streamclust.visitors.records import NOBODY, VisitorRecords
from streamclust.visitors.rules import Rule, parse_rule

log = logging.getLogger(__name__)

_ROOM = 1 / 8  # Dropping records copies the rest, so the cap drops this share of them at once.
# A new day costs a pass over every visitor. On a backlog each step may bring one, so while clicks
# are waiting, the day changes only once in this many steps.
_BUSY_STEPS_A_DAY = 32


class Tally(NamedTuple):
    """One shard's figures for one audience."""

    members: int
    held_out: int
    arms: Floats  # As from `Trial.arms`.


class Roster:
    """Each method that makes visitors enter or leave returns their moves, to be published."""

    def __init__(
        self,
        settings: VisitorSettings,
        feature_names: Sequence[str],
        no_sessions: Callable[[], Labelled],
    ) -> None:
        self._settings, self._feature_names = settings, feature_names
        self._no_sessions = no_sessions
        self.records = VisitorRecords(len(feature_names))
        self.audiences: dict[str, Audience] = {}
        self.now = 0  # In event time.
        self.today = 0  # The UTC date by which rules are judged, as a number of days since 1970.
        self._names: list[list[str]] = []  # Of the segments and interests, as last judged by.
        self._serial = 0
        self._busy_steps = _BUSY_STEPS_A_DAY  # Since the day last changed.
        self._spared = 0  # Records beyond the cap, which were kept for their open sessions.

    @property
    def definitions(self) -> dict[str, Definition]:
        return {name: audience.definition for name, audience in self.audiences.items()}

    def profiles(
        self, ids: Vocabulary, still_open: Labelled, model: Model, fields: Collection[str] = ()
    ) -> Profiles:
        """The profiles of some visitors, with any windows that are among `fields`."""
        profiles = Profiles(ids, self.records, still_open, model, self._feature_names, self.today)
        wanted = ((name, *self._windows[name]) for name in fields if name in self._windows)
        profiles.add_windows(self.records, wanted)
        return profiles

    def parse(self, text: str) -> Rule:
        return parse_rule(text, self._fields)

    @cached_property
    def no_sessions(self) -> Labelled:
        return self._no_sessions()

    @cached_property
    def _windows(self) -> dict[str, tuple[int, int]]:
        return windows(self._feature_names)

    @cached_property
    def _fields(self) -> dict[str, pl.DataType]:
        nobody = self.profiles(Vocabulary(), self.no_sessions, Model())
        plain = nobody.frame(dict.fromkeys((*FIELDS, *self._feature_names))).schema
        return dict(plain) | {name: pl.Int64() for name in self._windows if name not in plain}

    def check(self, changes: Mapping[str, Definition | None]) -> None:
        """Raise a `UserError` if `define` should not be given these."""
        kept = {name: it for name, it in {**self.definitions, **changes}.items() if it}
        if len(kept) > MAX_AUDIENCES:
            raise UserError(f"there may be at most {MAX_AUDIENCES} audiences")
        self.check_rules(changes)

    def check_rules(self, changes: Mapping[str, Definition | None]) -> None:
        for name, definition in changes.items():
            if definition and (problem := self._parsed(definition).problem):
                raise UserError(f"the audience {name}: {problem}")

    def define(self, changes: Mapping[str, Definition | None]) -> list[Moves]:
        """Add or change audiences, or remove those given as `None`. Rules apply at `judge`."""
        moves = []
        for name, definition in changes.items():
            if definition is None:
                gone = [self.audiences.pop(name)] if name in self.audiences else []
                moves += self._exits(gone, np.ones(self.records.size, np.bool_))
            elif name in self.audiences:
                self.audiences[name].redefine(definition, self._parsed(definition))
            else:
                self.audiences[name] = Audience(name, definition, self._parsed(definition))
        self.audiences = dict(sorted(self.audiences.items()))
        return moves

    def _parsed(self, definition: Definition) -> Parsed:
        try:
            return Parsed(self.parse(definition.when), None)
        except UserError as problem:
            return Parsed(None, str(problem))

    def judge_again(self) -> None:
        """Have every visitor judged again by every rule."""
        for audience in self.audiences.values():
            audience.is_stale = True

    def note_names(self, model: Model) -> None:
        """Have every visitor judged again by the rules that read a name, if one has changed."""
        names = [[f"{n}:{name}" for n, name in model.names(kind).items()] for kind in KINDS]
        if names != self._names:
            self._names = names
            self._mark_stale(NAMES)

    def _mark_stale(self, fields: Iterable[str]) -> None:
        for audience in self.audiences.values():
            if (rule := audience.parsed.rule) and rule.names.intersection(fields):
                audience.is_stale = True

    def judge(self, profiles: Profiles, rules: Mapping[str, Rule]) -> list[Moves]:
        """Apply the rules of some audiences to these visitors."""
        if not (meets := dict(_meet(profiles, rules))):
            return []
        # Someone in their first session has no record yet, and needs one to hold their standing.
        self.records.announce(codes := profiles.codes.copy())
        new = np.flatnonzero((codes == NOBODY) & np.any([*meets.values()], axis=0))
        codes[new] = self.records.enrol(profiles.ids.take(new))
        for name in ("first_seen", "end"):
            self.records.rows[name][codes[new]] = profiles.rows[name][new]
        moves, users = [], profiles.users
        # An exit names the user, and a user's erasure must find the visitor, before they leave too.
        logins = np.flatnonzero((profiles.rows["user"] < 0) & (codes != NOBODY))
        self.records.log_in(codes[logins], users.take(logins))
        for name, is_met in meets.items():
            rows, entered = self.audiences[name].judge(profiles, codes, is_met, self.records.size)
            if len(rows):
                times = np.maximum(profiles.rows["end"][rows], self.now)
                moves.append(
                    self._moves(name, profiles.ids.take(rows), users.take(rows), entered, times)
                )
        return moves

    def pass_time(
        self, now: int, is_open: Callable[[Strings], Bools], *, is_busy: bool = False
    ) -> list[Moves]:
        """Move on to the time `now`, and forget those who are past the age or the cap.

        `is_open` says which visitors have an open session. They are never forgotten.
        """
        # After a silence, in which time ran on by the clock, clicks take it back a little.
        self.now, before = max(self.now, now), self.today
        self._busy_steps += is_busy
        if not is_busy or self._busy_steps >= _BUSY_STEPS_A_DAY:
            self.today = self.now // DAY
        if self.today != before:
            self._busy_steps = 0
            self._mark_stale([*BY_DATE, *self._windows])
        elif self.records.size - 1 <= self._settings.max_records + self._spared:
            return []
        return self._forget(is_open)

    def _forget(self, is_open: Callable[[Strings], Bools]) -> list[Moves]:
        records, cap = self.records, self._settings.max_records
        seen = np.ascontiguousarray(records.rows["end"][: records.size])
        is_kept, is_spared = (
            seen >= self.today * DAY - self._settings.age,
            is_open(records.visitors.names),
        )
        if np.count_nonzero(is_kept | is_spared) > cap:
            is_kept &= newest(seen, cap - int(cap * _ROOM))
        self._spared = int(np.count_nonzero(is_spared & ~is_kept))
        is_kept |= is_spared
        is_kept[NOBODY] = True
        if is_kept.all() and (records.daily.entries["day"] >= self._first_day).all():
            return []
        for audience in self.audiences.values():
            audience.trial.keep_sums_of(~is_kept, records.rows)
        return self._drop(~is_kept)

    def erase(self, erasures: Erasures) -> list[Moves]:
        """Apply new erasures. That of a user takes the visitors who last logged in as that user."""
        records, rows = self.records, self.records.rows[: self.records.size]
        own = erasures.cutoffs(records.visitors.names)
        of_users = erasures.cutoffs(records.users.names)[rows["user"]]
        is_erased = rows["first_seen"] <= np.maximum(own, of_users)
        is_erased[NOBODY] = False
        return self._drop(is_erased) if is_erased.any() else []

    def _drop(self, is_dropped: Bools) -> list[Moves]:
        moves = self._exits(self.audiences.values(), is_dropped)
        state = self.only(~is_dropped)
        self.records = VisitorRecords(len(self._feature_names))
        self.audiences = {
            n: Audience(n, it.definition, it.parsed) for n, it in self.audiences.items()
        }
        self._absorb(state)
        return moves

    def _exits(self, audiences: Iterable[Audience], is_leaving: Bools) -> list[Moves]:
        records, moves = self.records, []
        for audience in audiences:
            codes = np.flatnonzero(is_leaving & (audience.standings(records.size) & MEMBER != 0))
            if len(codes):
                visitors, rows = records.visitors.names.take(codes), records.rows.take(codes)
                users, times = (
                    records.users.names.take(rows["user"]),
                    rows["end"].clip(min=self.now),
                )
                entered = np.zeros(len(codes), np.bool_)
                moves.append(self._moves(audience.name, visitors, users, entered, times))
        return moves

    def _moves(
        self, audience: str, visitors: Strings, users: Strings, entered: Bools, times: Ints
    ) -> Moves:
        self._serial += 1
        return Moves(audience, visitors, users, entered, times, self._serial)

    def standings(self, codes: Codes) -> dict[str, Bools]:
        """Which audiences these visitors are in, and which they are held out of.

        Each has a row for each visitor, and a column for each audience.
        """
        found = np.empty((len(codes), len(self.audiences)), np.int8)
        for column, audience in enumerate(self.audiences.values()):
            found[:, column] = audience.standings(self.records.size)[codes]
        return {"audiences": found & MEMBER != 0, "held_out": found & HELD_OUT != 0}

    def sizes(self) -> dict[str, tuple[int, int]]:
        """How many members each audience has, and how many visitors it holds out."""
        standings = ((name, it.standings(self.records.size)) for name, it in self.audiences.items())
        return {
            name: (int(np.count_nonzero(it & MEMBER)), int(np.count_nonzero(it & HELD_OUT)))
            for name, it in standings
        }

    def tallies(self) -> dict[str, Tally]:
        return {
            name: Tally(*size, self.audiences[name].trial.arms(self.records.rows))
            for name, size in self.sizes().items()
        }

    @property
    def _first_day(self) -> int:
        return self.today - MAX_DAYS + 1

    def only(self, is_chosen: Bools | bool, *, with_sums: bool = True) -> State:
        """The state of some visitors, by code. The sums are of those whom trials have forgotten."""
        size = self.records.size
        kept = np.flatnonzero(is_chosen | (np.arange(size) == NOBODY))
        return {
            **self.records.only(kept, self._first_day),
            "audiences": {
                name: audience.only(kept, size, with_sums=with_sums)
                for name, audience in self.audiences.items()
            },
            "now": self.now,
            "today": self.today,
            "label_names": self._names,
            "serial": self._serial,
            "busy_steps": self._busy_steps,
            "spared": self._spared,
        }

    def absorb(self, state: State) -> None:
        """Add the state from `only` of visitors who are unknown here, and any further audiences."""
        for name, stored in state["audiences"].items():
            if name not in self.audiences:
                definition = Definition(*stored["definition"])
                self.audiences[name] = Audience(name, definition, self._parsed(definition))
                if problem := self.audiences[name].parsed.problem:
                    log.warning("nobody enters or leaves the audience %s: %s", name, problem)
        self._absorb(state)

    def _absorb(self, state: State) -> None:
        codes = self.records.absorb(state)
        for name, stored in state["audiences"].items():
            self.audiences[name].absorb(stored, codes, self.records.size)
            self.audiences[name].is_stale = stored["is_stale"]
        self.today, self._names = state["today"], state["label_names"]
        self.now = max(self.now, state["now"])
        self._serial = max(self._serial, state["serial"])
        self._spared, self._busy_steps = state["spared"], state["busy_steps"]


def _meet(profiles: Profiles, rules: Mapping[str, Rule]) -> Iterator[tuple[str, Bools]]:
    """Should a rule fail on some values despite its checks, it must not stop the stream."""
    try:
        yield from profiles.meet(rules).items()
    except pl.exceptions.PolarsError:
        if len(rules) == 1:
            log.warning(
                "the rule of the audience %s failed, so some visitors stay as they are", *rules
            )
            return
        for name, rule in rules.items():
            yield from _meet(profiles, {name: rule})
