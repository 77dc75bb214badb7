"""Gives a visitor's answer by reading one row, even while another thread steps the engine.

Most visitors have no open session. Their row is their record, which is read where it lies, so it
takes no more memory. The others' rows need the Model, and are worked out beforehand, many at once.

An index shows the engine as it was at its last `update`. Until the next, it keeps the arrays that a
step replaces, ignores what a step appends, and refuses the records that a step announces.
"""

import threading
from collections.abc import Iterable

import numpy as np

from streamclust.columns.arrays import Codes
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine.answer_rows import (
    Reader,
    finished,
    packed_rows,
    read_row,
    reader_for,
    tables_of,
)
from streamclust.engine.core import Engine
from streamclust.segments.model import Model
from streamclust.segments.retained import NEWER
from streamclust.sessions.batch import slices
from streamclust.visitors.audiences import HELD_OUT, MEMBER
from streamclust.visitors.records import NOBODY

_AT_ONCE = 4096  # Making Python objects for so many visitors holds the GIL for a millisecond.


class NotIndexed(Exception):
    """The answer takes the engine's lock: the id may be a user's, or a step is changing its row."""


class AnswerIndex:
    """Make it, and update it, while no step runs."""

    def __init__(
        self,
        engine: Engine,
        model: Model,
        among: Iterable[str] | None = None,
        *,
        with_rows: bool = True,
    ) -> None:
        """An index of only the visitors `among` some names is good until the next step.

        Without rows it can give only `audiences`, and labels no session.
        """
        self.engine, self.model = engine, model
        self._records, self._erasures = engine.shard.roster.records, len(engine.erasures)
        self._sessionizer = sessionizer = engine.shard.sessions.sessionizer
        self._is_lasting, self._with_rows = among is None, with_rows
        self._is_current = True
        self._read: Reader = read_row
        self._rows: dict[str, bytes] = {}  # Of the visitors who have an open session.
        self._user_ids: set[str] = set()  # It has at least those of the open sessions.
        self._lock = threading.Lock()  # Held for a read, and for the switch to a newer state.
        # The visitors whose open sessions have changed since the last update, and whose records.
        self._touched: list[Strings] = []
        self._announced: list[Strings] = []
        if among is not None:
            self._show([], sessionizer.slots_of(Strings.of({*among})))
        else:
            self._show([], sessionizer.open_slots())
            self._read = reader_for(self._tables)
            self._records.announce, sessionizer.watcher = self._refuse, self._touch

    def __len__(self) -> int:
        """How many rows it holds, or how many user ids if those are more."""
        return max(len(self._rows), len(self._user_ids))

    def visitor(self, name: str) -> bytes | None:
        """The JSON of a `Visitor`, or `None` for a name that is unknown. It is as it is stored."""
        with self._lock:
            code, is_known, is_user, text, value, total = self._read(
                self._tables, name.encode(), self._rows.get(name, b""), True
            )
            audiences, held_out = self._audiences_of(code)
            if is_known:
                return finished(text, value, total, audiences, held_out)
            self._refuse_user(name, is_user)
            return None

    def audiences(self, name: str) -> tuple[bool, list[str], list[str], list[str]]:
        """Whether it is a visitor's id, all the audiences, theirs, and those that hold them out."""
        with self._lock:
            code, is_known, is_user, *_ = self._read(self._tables, name.encode(), b"", False)
            audiences, held_out = self._audiences_of(code)
            if is_known or name in self._rows:
                return True, list(self._standings), audiences, held_out
            self._refuse_user(name, is_user)
            return False, list(self._standings), [], []

    @property
    def can_update(self) -> bool:
        """It can't follow an erasure, or the dropping of records, which renumbers the others."""
        engine = self.engine
        return (
            engine.shard.roster.records is self._records and len(engine.erasures) == self._erasures
        )

    def update(self) -> int:
        """Show the steps since the last call. Returns how many open sessions that labelled."""
        touched = Vocabulary()
        for names in self._touched:
            touched.add(names)
        outdated = touched.names.to_list()
        for names in self._announced:
            touched.add(names)
        self._touched, self._announced = [], []
        slots = self._sessionizer.slots_of(touched.names)
        self._show(outdated, slots)
        return len(slots)

    def detach(self) -> None:
        """Stop following the engine. Every later read is refused."""
        # A newer index may have taken over either hook. One that stayed would keep this one alive.
        if self._sessionizer.watcher == self._touch:
            self._sessionizer.watcher = None
        if self._records.announce == self._refuse:
            self._records.announce = lambda codes: None
        with self._lock:
            self._is_current = False

    def _audiences_of(self, code: int) -> tuple[list[str], list[str]]:
        """Those that a record is in, and is held out of. It is the last step of every read."""
        if code == NEWER or not self._is_current:
            raise NotIndexed
        audiences: list[str] = []
        held_out: list[str] = []
        for audience, standings in self._standings.items():
            if (standing := standings[code]) & (MEMBER | HELD_OUT):
                (audiences if standing & MEMBER else held_out).append(audience)
        # A record is marked before it is written, so without a mark all that was read is whole.
        if code != NOBODY and self._is_changing[code]:
            raise NotIndexed
        return audiences, held_out

    def _refuse_user(self, name: str, is_recorded: bool) -> None:
        if name and (is_recorded or name in self._user_ids or not self._is_lasting):
            raise NotIndexed

    def _touch(self, visitors: Strings) -> None:
        if visitors.size:
            self._touched.append(visitors)

    def _refuse(self, codes: Codes) -> None:
        np.asarray(self._is_changing)[codes[codes < len(self._is_changing)]] = True
        self._announced.append(self._records.visitors.names.take(codes))

    def _work_out(self, slots: Codes) -> tuple[dict[str, bytes], set[str]]:
        """The rows of the visitors who have these open sessions, and their user ids."""
        rows, user_ids = dict[str, bytes](), set[str]()
        if len(slots) and not self._with_rows:
            rows = dict.fromkeys(self._sessionizer.visitors_at(slots).to_list(), b"")
        elif len(slots):
            visitors = Vocabulary(self._sessionizer.visitors_at(slots)).names
            for part in slices(visitors.size, _AT_ONCE):
                profiles = self.engine.shard.profiles(Vocabulary(visitors.take(part)), self.model)
                users = profiles.users.to_list()
                rows.update(zip(profiles.ids.to_list(), packed_rows(profiles, users), strict=True))
                user_ids.update(users)
        return rows, user_ids

    def _show(self, outdated: Iterable[str], slots: Codes) -> None:
        """Switch to the engine's present state, in which the sessions at `slots` have changed."""
        records, shard = self._records, self.engine.shard
        rows, user_ids = self._work_out(slots)
        last_sessions = self.engine.learner.retained.last_sessions(frozen=self._is_lasting)
        tables = tables_of(records, last_sessions, self.model, shard.features.names)
        audiences = shard.roster.audiences.items()
        standings = {name: audience.standings(records.size).data for name, audience in audiences}
        is_changing = np.zeros(records.size, np.bool_).data  # Unwritten memory costs nothing.
        closed = [name for name in outdated if name not in rows]
        with self._lock:
            for name in closed:
                self._rows.pop(name, None)
            self._rows |= rows
            self._user_ids |= user_ids
            self._tables, self._standings, self._is_changing = tables, standings, is_changing
