"""An engine's journal: one entry for each transaction, which lists the inputs that it took.

Recovery loads a snapshot, and gives the engine the inputs of the later entries again. Records are
not copied into the journal, since they can be read again from their topic.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from streamclust.daemon.kafka.wire.chunks import reassemble
from streamclust.engine.core import Engine
from streamclust.engine.inputs import (
    Backlog,
    CaughtUp,
    Change,
    Define,
    EndOfInput,
    Erase,
    Input,
    Outputs,
    Reconciled,
    Sample,
    Tick,
    Withhold,
)
from streamclust.segments.commands import command_from_json, command_to_json
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.sessions.erasures import Erasure
from streamclust.state.encoding import DamagedStateError, State, decode
from streamclust.visitors.audiences import Definition

type StoredInput = CaughtUp | Tick | Reconciled | Withhold | Backlog | Sample | EndOfInput | Change


class SnapshotLocation(NamedTuple):
    """Where a snapshot is. A snapshot is valid only once a committed entry points to it."""

    step: int  # The last step that the snapshot includes.
    chunks_from: int  # Where to start reading it in the snapshots topic.
    journal_from: int  # The entries of all later steps are at or after this offset.
    inbox_from: int  # The same for the inbox records of later steps.
    erasures: int  # How many erasures were completed when it was taken.


class Entry(NamedTuple):
    """What happened in one step. The names of its fields are stored."""

    step: int  # Entries are numbered without gaps.
    offsets: dict[int, int]  # The offsets after the step, in this engine's input partitions.
    inbox: int  # The offset after the step, in its inbox.
    inputs: list[State]  # Each is from `input_to_state`, or is a count of records to read again.
    closed: int  # How many sessions closed. Recovery checks that it gets the same number.
    bookmark: SnapshotLocation | None
    # Earlier entries don't lead to this one's snapshot: the roles or settings changed, or state was
    # lost.
    is_handover: bool = False
    as_of: int = 0  # As in `Task`.
    digest: Sequence[int] = ()  # The engine's `digest_of` after the step.

    @property
    def is_tombstone(self) -> bool:
        """Whether the engine was retired here, as shards are on a return to the role "all"."""
        return self.is_handover and not self.bookmark


def count_closed(outputs: Outputs) -> int:
    return sum(len(labelled.sessions) for labelled in outputs.closed)


def digest_of(engine: Engine) -> list[int]:
    """A few figures by which a standby would notice that its engine has drifted."""
    sessions, learner = engine.shard.sessions, engine.learner
    sizes = sessions.sessionizer.open_sessions, len(learner.retained), len(engine.erasures)
    return [engine.shard.counts.read, *sizes, learner.model.version]


def read_entries(chunks: Iterable[bytes]) -> Iterator[Entry]:
    """A damaged entry is left out, which shows as a gap in the steps."""
    for pieces in reassemble(chunks):
        with suppress(DamagedStateError):
            entry = Entry(**decode(pieces))
            yield entry._replace(bookmark=entry.bookmark and SnapshotLocation(*entry.bookmark))


def input_to_state(given: StoredInput) -> State:
    """What recovery needs to repeat an input. It holds no visitor's id."""
    match given:
        case CaughtUp(partitions, at):
            return {"caught_up": partitions, "at": at}
        case Tick() | Withhold() | Backlog() | Sample():
            return given._asdict()
        case Reconciled(result):
            return {"fit": result and result.fit}
        case Erase(erasures):
            return {"erasures": erasures}
        case Define(audiences):
            return {"audiences": dict(audiences)}
        case EndOfInput(close_sessions):
            return {"close_sessions": close_sessions}
        case _:
            return {"command": command_to_json(given)}


def input_from_state(stored: State, job: ReconcileJob | None) -> Input | None:
    """The inverse of `input_to_state`. `job` is the reconcile that a stored fit belongs to."""
    match stored:
        case {"caught_up": partitions, "at": at}:
            return CaughtUp(tuple(partitions), at)
        case {"idle": idle, "elapsed_us": elapsed_us, "lagging": lagging}:
            return Tick(tuple(idle), elapsed_us, tuple(lagging))
        case {"stage": stage}:
            return Withhold(stage)
        case {"is_behind": is_behind}:
            return Backlog(is_behind)
        case {"share": share, "send": send}:
            return Sample(share, send)
        case {"fit": fit}:
            return Reconciled(fit and job.run(fit)) if job else None
        case {"erasures": erasures}:
            return Erase(tuple(Erasure(*erasure) for erasure in erasures))
        case {"audiences": audiences}:
            return Define({name: it and Definition(*it) for name, it in audiences.items()})
        case {"close_sessions": close_sessions}:
            return EndOfInput(close_sessions)
        case _:
            return command_from_json(stored["command"])
