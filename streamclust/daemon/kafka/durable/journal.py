"""An engine's journal: an entry for each transaction, with the inputs that it took in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from streamclust.daemon.kafka.wire.chunks import each_of
from streamclust.engine.inputs import CaughtUp, EndOfInput, Erase, Input, Outputs, Reconciled, Tick
from streamclust.segments.commands import Command, command_from_json, command_to_json
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.sessions.erasures import Erasure
from streamclust.state.encoding import DamagedStateError, State, decode

Noted: TypeAlias = CaughtUp | Tick | Reconciled | Erase | EndOfInput | Command


class Bookmark(NamedTuple):
    """Where a snapshot is. It counts only once a committed entry carries this."""

    step: int  # The last one in the snapshot.
    chunks_from: int  # An offset of the snapshots topic.
    journal_from: int  # An offset of the journal, before all later steps.
    inbox_from: int  # An offset of the inbox, likewise.
    erasures: int  # How many had left no trace in it.


class Entry(NamedTuple):
    step: int  # Entries are numbered without gaps.
    offsets: dict[int, int]  # After the step, of the input's partitions that go with this engine.
    inbox: int  # An offset, likewise.
    inputs: list[State]  # Each from `note`, or else a count of the records to read again.
    closed: int  # The number of sessions, by which recovery knows that it repeats the step truly.
    bookmark: Bookmark | None
    # The roles changed, so nothing before this counts. With no bookmark, the engine is no more.
    is_handover: bool = False

    @property
    def is_farewell(self) -> bool:
        return self.is_handover and not self.bookmark


def count_closed(outputs: Outputs) -> int:
    return sum(len(labelled.sessions) for labelled in outputs.closed)


def read_entries(chunks: Iterable[bytes]) -> Iterator[Entry]:
    """A damaged entry is left out, which shows as a gap in the steps."""
    for pieces in each_of(chunks):
        with suppress(DamagedStateError):
            entry = Entry(**decode(pieces))
            yield entry._replace(bookmark=entry.bookmark and Bookmark(*entry.bookmark))


def note(given: Noted) -> State:
    """What repeating an input takes. No visitor's id is in it."""
    match given:
        case CaughtUp(partitions, at):
            return {"caught_up": partitions, "at": at}
        case Tick():
            return given._asdict()
        case Reconciled(result):
            return {"fit": result and result.fit}
        case Erase(erasures):
            return {"erasures": erasures}
        case EndOfInput(close_sessions):
            return {"close_sessions": close_sessions}
        case _:
            return {"command": command_to_json(given)}


def recall(noted: State, job: ReconcileJob | None) -> Input | None:
    """The inverse of `note`. `job` is the one that is running."""
    match noted:
        case {"caught_up": partitions, "at": at}:
            return CaughtUp(tuple(partitions), at)
        case {"idle": idle, "elapsed_us": elapsed_us, "lagging": lagging}:
            return Tick(tuple(idle), elapsed_us, tuple(lagging))
        case {"fit": fit}:
            return Reconciled(fit and job.run(fit)) if job else None
        case {"erasures": erasures}:
            return Erase(tuple(Erasure(*erasure) for erasure in erasures))
        case {"close_sessions": close_sessions}:
            return EndOfInput(close_sessions)
        case _:
            return command_from_json(noted["command"])
