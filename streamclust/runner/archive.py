"""Keeps the sessions that a `Segmenter` has closed, so that a later Model can label them again.

A published row won't do for that, as it lacks the counts of events and the visitor's history. Nor
will the learner's table, from which sessions expire.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.runner.actions import Activity
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.learner import Learner, is_unerased
from streamclust.segments.model import Model
from streamclust.segments.queries import RetainedView, retained_view
from streamclust.sessions.batch import PART, Sessions
from streamclust.sessions.erasures import Erasures


class _Part(NamedTuple):
    sessions: Sessions
    serials: Ints  # The learner's serial numbers, ascending.

    def take(self, rows: Bools | slice) -> _Part:
        return _Part(self.sessions.take(rows), self.serials[rows])

    @staticmethod
    def joined(first: _Part, second: _Part) -> _Part:
        """A copy of both, without the names that neither uses."""
        sessions = Sessions.concat([first.sessions, second.sessions])
        return _Part(sessions, np.concatenate([first.serials, second.serials]))

    def compact(self) -> _Part:
        return _Part.joined(self, self.take(slice(0)))

    def components(self, learner: Learner) -> Ints:
        first, last = self.serials[[0, -1]].tolist()
        places: Ints = self.serials - first
        return learner.components(first, last - first + 1)[places]


@dataclass(frozen=True)
class ArchiveView:
    """The archive at one moment, after any older sessions that only the learner still has."""

    model: Model
    older: RetainedView
    parts: list[tuple[_Part, Ints]]  # With their components.

    def batches(self) -> Iterator[Labelled]:
        yield from self.older.batches()
        for (sessions, serials), components in self.parts:
            labels = self.model.label(sessions)
            # Those that the learner retains keep its ids, so that they agree with look-ups.
            known = self.older.table.serials
            rows = np.arange(*np.searchsorted(known, [serials[0], serials[-1] + 1]))
            rows = rows[np.isin(known[rows], serials)]
            places = np.searchsorted(serials, known[rows])
            labels["segment"][places], labels["interest"][places] = self.older.labels[rows].T
            yield Labelled(sessions, labels, components)


class Archive:
    """The newest `limit` sessions. `learnt` is how many the learner had before the first."""

    def __init__(self, limit: int, learnt: int = 0) -> None:
        self.limit = limit
        self._parts: deque[_Part] = deque()
        self._count, self._next_serial = 0, learnt

    def add(self, batches: Sequence[Labelled], learner: Learner) -> None:
        """Take the sessions that the learner has just labelled."""
        parts, added = self._parts, sum(len(batch.sessions) for batch in batches)
        # The sessions of an interrupted call never get here, and a frozen learner counts none.
        self._next_serial = max(self._next_serial, learner.learnt - added)
        for sessions in filter(len, (batch.sessions for batch in batches)):
            serials = self._next_serial + np.arange(len(sessions))
            parts.append(_Part(sessions.without_early(), serials).compact())
            self._count += len(sessions)
            self._next_serial += len(sessions)
            # Parts of like size are joined, so many small calls leave few parts and copy little.
            while len(parts) > 1 and len(parts[-2].serials) <= min(len(parts[-1].serials), PART):
                last = parts.pop()
                parts[-1] = _Part.joined(parts[-1], last)
        while self._count > self.limit:
            oldest = parts.popleft()
            excess = min(self._count - self.limit, len(oldest.serials))
            self._count -= excess
            if excess < len(oldest.serials):
                parts.appendleft(oldest.take(slice(excess, None)))

    def view(self, learner: Learner) -> ArchiveView:
        retained = retained_view(learner)
        first = self._parts[0].serials[0] if self._parts else self._next_serial
        is_hidden = retained.table.erased | (retained.table.serials >= first)
        older = replace(retained, table=retained.table._replace(erased=is_hidden))
        parts = [(part, part.components(learner)) for part in self._parts]
        return ArchiveView(retained.model, older, parts)

    def activity(self, names: Sequence[str]) -> Activity:
        """What the archive knows of these distinct ids, in their stored form, for an erasure."""
        ids, known, times = Vocabulary(Strings.of(names)), set[int](), list[tuple[str, int]]()
        for sessions, _ in self._parts:
            found = np.stack([ids.find(sessions.visitors), ids.find(sessions.users)])
            named = (found != MISSING).any(axis=0)
            known.update(found[found != MISSING].tolist())
            visitors, ends = sessions.visitors.take(named), sessions.rows["end"][named]
            times += zip(visitors.to_list(), ends.tolist(), strict=True)
        return Activity(sorted(known), times, newest=0)

    def erase(self, erasures: Erasures) -> None:
        kept = (part.take(is_unerased(part.sessions, erasures)) for part in self._parts)
        self._parts = deque(part.compact() for part in kept if len(part.serials))
        self._count = sum(len(part.serials) for part in self._parts)
