"""Keeps an `AnswerIndex` for as long as look-ups are frequent enough to repay it.

The index has to label open sessions after every step, and all of them for a new Model. So each
look-up earns what it costs to label one session alone, and the upkeep is paid from that. When it
can't be, the index is dropped. A stream that nobody asks about pays nothing.
"""

from streamclust.engine.answer_index import AnswerIndex, NotIndexed
from streamclust.engine.core import Engine
from streamclust.segments.model import Model

MAX_ROWS = 200_000  # Each takes about 300 bytes. With more open sessions there is no index.

# Costs are in open sessions that a large batch labels in the same time.
_LOOK_UP = 250
_UPDATE = 50
_MOST_SAVED = 4 * MAX_ROWS  # So the upkeep ends soon after the look-ups do.


class IndexKeeper:
    """All but `asked` and `is_due` need the engine's lock."""

    def __init__(self) -> None:
        self._index: AnswerIndex | None = None
        self._credit = 0  # Threads may lose each other's additions, which does no harm.
        self._price = 0  # The credit at which to consider an index.

    @property
    def is_due(self) -> bool:
        return self._index is None and self._credit > self._price

    def asked(self) -> AnswerIndex:
        """Count a look-up, and return the index. Raises `NotIndexed` if there is none."""
        self._credit += _LOOK_UP
        if (index := self._index) is None:
            raise NotIndexed
        return index

    def consider(self, engine: Engine, model: Model) -> None:
        """Make an index if the look-ups have earned it, with as much again for its upkeep."""
        if self.is_due:
            self._renew(engine, model, times=2)

    def follow(self, engine: Engine, model: Model) -> None:
        """Bring any index up to date with a step, or with another Model."""
        if (index := self._index) is None:
            return
        self._credit = min(self._credit, _MOST_SAVED)
        if index.engine is not engine or index.model is not model or not index.can_update:
            self._renew(engine, model, times=1)
        else:
            self._credit -= _UPDATE + index.update()
            if self._credit < 0 or len(index) > MAX_ROWS:
                self.drop()

    def drop(self) -> None:
        index, self._index = self._index, None
        if index is not None:
            index.detach()

    def _renew(self, engine: Engine, model: Model, times: int) -> None:
        rows = engine.shard.sessions.sessionizer.open_sessions
        cost = rows + _LOOK_UP
        self._price = 2 * min(cost, MAX_ROWS)
        if rows > MAX_ROWS:
            self._credit = 0
        if self._credit < times * cost:
            self.drop()
            return
        # Look-ups go on reading the old index until the new one is made.
        old, self._index = self._index, AnswerIndex(engine, model)
        self._credit -= cost
        if old is not None:
            old.detach()
