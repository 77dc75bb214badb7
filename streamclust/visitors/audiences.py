"""An audience: a named rule, and where each visitor stands with it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes, Ints, grown
from streamclust.columns.strings import Strings
from streamclust.state.encoding import State
from streamclust.visitors.control import Control
from streamclust.visitors.profiles import Profiles
from streamclust.visitors.rules import Rule
from streamclust.visitors.trials import Trial

# The bits of a visitor's standing. One who meets the rule is either a member or held out.
MEMBER, HELD_OUT, _IN_TRIAL = 1, 2, 4


class Definition(NamedTuple):
    """As `AudienceSettings`."""

    when: str
    control: float = 0
    public: bool = False
    is_configured: bool = False  # It is from the settings, so only they may change it.


class Moves(NamedTuple):
    """Visitors who entered or left one audience, at one moment."""

    audience: str
    visitors: Strings
    users: Strings
    entered: Bools
    times: Ints
    serial: int  # With the visitor, it tells this move from any other.

    def take(self, rows: slice) -> Moves:
        columns = self.visitors.take(rows), self.users.take(rows), self.entered[rows]
        return Moves(self.audience, *columns, self.times[rows], self.serial)


class Parsed(NamedTuple):
    """A definition's rule, or else why it has none. Without one, nobody enters or leaves."""

    rule: Rule | None
    problem: str | None


class Audience:
    def __init__(self, name: str, definition: Definition, parsed: Parsed) -> None:
        self.name, self.definition, self.parsed = name, definition, parsed
        self.trial = Trial()
        self.is_stale = True  # Whether every visitor has to be judged again.
        self._standings = np.zeros(1, np.int8)  # By the code of a visitor's record.

    def redefine(self, definition: Definition, parsed: Parsed) -> None:
        """Another rule or control group begins a new trial."""
        if (definition.when, definition.control) != (self.definition.when, self.definition.control):
            self.trial, self.is_stale = Trial(), True
            self._standings &= ~_IN_TRIAL
        self.definition, self.parsed = definition, parsed

    def standings(self, size: int) -> NDArray[np.int8]:
        """A view of the standing of each record, of which there are `size`."""
        self._standings = grown(self._standings, size)
        return self._standings[:size]

    def judge(
        self, profiles: Profiles, codes: Codes, meets: Bools, size: int
    ) -> tuple[Ints, Bools]:
        """Note who `meets` the rule now. Returns the rows that moved, and which entered."""
        standings = self.standings(size)
        before = standings[codes]
        after = meets.view(np.int8).copy()
        if share := self.definition.control:
            rows = np.flatnonzero(meets)
            is_held_out = Control(share, self.name).holds(profiles.ids.take(rows))
            after[rows] = np.where(is_held_out, HELD_OUT, MEMBER) | _IN_TRIAL
            is_new = before[rows] & _IN_TRIAL == 0
            new = rows[is_new]
            self.trial.enter(codes[new], is_held_out[is_new], profiles.rows.take(new))
        standings[codes] = after | before & _IN_TRIAL
        moved = np.flatnonzero((before ^ after) & MEMBER)
        return moved, after[moved] & MEMBER != 0

    def only(self, kept: Ints, size: int, *, with_sums: bool) -> State:
        return {
            "definition": self.definition,
            "is_stale": self.is_stale,
            "standings": self.standings(size)[kept],
            "trial": self.trial.only(kept, with_sums=with_sums),
        }

    def absorb(self, state: State, codes: Codes, size: int) -> None:
        self.standings(size)[codes] = state["standings"]
        self.trial.absorb(state["trial"], codes)
