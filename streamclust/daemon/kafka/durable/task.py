"""An engine whose steps are made durable in its own journal and snapshots."""

from __future__ import annotations

from collections.abc import Iterable

from streamclust.daemon.kafka.durable.commit import Sealed
from streamclust.daemon.kafka.durable.journal import Entry, Noted, count_closed, note
from streamclust.daemon.kafka.durable.membership import GroupMember
from streamclust.daemon.kafka.durable.snapshots import Place, Snapshots
from streamclust.daemon.kafka.options import Context
from streamclust.daemon.kafka.wire.topics import Home
from streamclust.engine.inputs import Input, Outputs
from streamclust.engine.roles import Engine
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.state.encoding import State


class Task:
    def __init__(self, context: Context, home: Home, engine: Engine, place: Place) -> None:
        self.home, self.engine = home, engine
        self.place = place  # Its step is the last committed. Its offsets follow the engine.
        self.snapshots = Snapshots(context.cluster, home, context.runtime)
        self.job: ReconcileJob | None = None  # A reconcile that is yet to be started.
        self._service = context.service
        self._inputs: list[State] = []
        self._closed = 0

    @property
    def has_stepped(self) -> bool:
        return bool(self._inputs)

    def give(self, given: Noted) -> list[Outputs]:
        return self.deliver([given], note(given))

    def deliver(self, inputs: Iterable[Input], noted: State) -> list[Outputs]:
        """Step the engine. `noted` tells recovery how to come by the same inputs."""
        outputs = list(map(self._step, inputs))
        self._inputs.append(noted)
        return outputs

    def _step(self, given: Input) -> Outputs:
        outputs = self._service.change(self.engine.step, given)
        self._closed += count_closed(outputs)
        # The job holds every retained session, and outputs are kept until the commit.
        self.job, outputs.job = outputs.job or self.job, None
        return outputs

    def begin_snapshot(self) -> None:
        self.snapshots.begin(self.engine, self.place)

    def seal(self, member: GroupMember | None, *, whole: bool = False) -> Sealed:
        """Its part of the next transaction, with the `whole` of any snapshot or the next piece."""
        step, _, offsets, inbox = self.place
        chunks, bookmark = self.snapshots.next_piece(whole=whole)
        entry = Entry(step + 1, offsets, inbox, self._inputs, self._closed, bookmark)
        return Sealed(self.home, entry, chunks, member)

    def note_commit(self, entry: Entry) -> None:
        self.place = self.place._replace(step=entry.step)
        self._inputs, self._closed = [], 0
        if entry.bookmark:
            self.snapshots.keep(entry.bookmark)
