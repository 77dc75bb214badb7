"""An engine whose steps are made durable in its own journal and snapshots."""

from collections.abc import Iterable

from streamclust.daemon.kafka.durable.commit import TaskCommit
from streamclust.daemon.kafka.durable.journal import (
    Entry,
    StoredInput,
    count_closed,
    input_to_state,
)
from streamclust.daemon.kafka.durable.membership import GroupMember
from streamclust.daemon.kafka.durable.snapshots import Snapshots, TaskPosition
from streamclust.daemon.kafka.options import Context
from streamclust.daemon.kafka.wire.topics import Storage
from streamclust.engine.core import Engine
from streamclust.engine.inputs import Input, Outputs
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.state.encoding import State


class Task:
    """Steps an engine, and collects the journal entry for its next commit."""

    def __init__(
        self, context: Context, storage: Storage, engine: Engine, position: TaskPosition
    ) -> None:
        self.storage, self.engine = storage, engine
        # Its step is the last committed one, but its offsets include what was read since.
        self.position = position
        self.snapshots = Snapshots(context.cluster, storage, context.runtime)
        self.job: ReconcileJob | None = None  # A reconcile that is yet to be started.
        self._service = context.service
        self._inputs: list[State] = []
        self._closed = 0

    @property
    def has_stepped(self) -> bool:
        """Whether the engine has taken an input since the last commit."""
        return bool(self._inputs)

    def step(self, given: StoredInput) -> list[Outputs]:
        """Step the engine with an input that the journal stores itself."""
        return self.step_records([given], input_to_state(given))

    def step_records(self, inputs: Iterable[Input], stored: State) -> list[Outputs]:
        """Step the engine. `stored` goes in the journal, and tells recovery how to get `inputs`."""
        outputs = list(map(self._step, inputs))
        self._inputs.append(stored)
        return outputs

    def _step(self, given: Input) -> Outputs:
        outputs = self._service.change(self.engine.step, given)
        self._closed += count_closed(outputs)
        # The job holds every retained session, and outputs are kept until the commit.
        self.job, outputs.job = outputs.job or self.job, None
        return outputs

    def begin_snapshot(self) -> None:
        self.snapshots.begin(self.engine, self.position)

    def prepare_commit(self, member: GroupMember | None, *, whole: bool = False) -> TaskCommit:
        """This engine's part of the next transaction.

        It has the next chunks of any snapshot under way, or with `whole` all that remain.
        """
        step, _, offsets, inbox = self.position
        chunks, location = self.snapshots.next_part(whole=whole)
        entry = Entry(step + 1, offsets, inbox, self._inputs, self._closed, location)
        return TaskCommit(self.storage, entry, chunks, member)

    def mark_committed(self, entry: Entry) -> None:
        self.position = self.position._replace(step=entry.step)
        self._inputs, self._closed = [], 0
        if entry.bookmark:
            self.snapshots.keep(entry.bookmark)
