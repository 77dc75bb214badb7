"""The journal: an entry for each transaction, with the inputs that the engine took in it."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from streamclust.daemon.kafka.source import Delivery
from streamclust.engine import EndOfInput, Erase, Input, Outputs, Reconciled, Tick
from streamclust.segments.commands import Command, command_from_json, command_to_json
from streamclust.segments.reconcile import ReconcileJob
from streamclust.sessions.erasures import Erasure
from streamclust.state import DamagedStateError, State, pack, unpack

CHUNK_BYTES = 512 * 1024
_MORE, _LAST = b"+", b"."  # A chunk's first byte.


class Bookmark(NamedTuple):
    """Where a snapshot is. It counts only once a committed entry carries this."""

    step: int  # The last one in the snapshot.
    chunks_from: int  # An offset of the snapshots topic.
    journal_from: int  # An offset of the journal, before all later steps.
    erasures: int  # How many had left no trace in it.


class Entry(NamedTuple):
    step: int  # Entries are numbered without gaps.
    offsets: list[int]  # Of the input, after the step.
    inputs: list[State]  # Each from `note`.
    closed: int  # The number of sessions, by which recovery knows that it repeats the step truly.
    bookmark: Bookmark | None

    def to_chunks(self) -> list[bytes]:
        return list(split(pack(self._asdict())))


def count_closed(outputs: Outputs) -> int:
    return sum(len(labelled.sessions) for labelled in outputs.closed)


def read_entries(chunks: Iterable[bytes]) -> Iterator[Entry]:
    """A damaged entry is left out, which shows as a gap in the steps."""
    for packed in rejoin(chunks):
        with suppress(DamagedStateError):
            entry = Entry(**unpack(packed))
            yield entry._replace(bookmark=entry.bookmark and Bookmark(*entry.bookmark))


def split(packed: bytes) -> Iterator[bytes]:
    view = memoryview(packed)
    for start in range(0, len(packed), CHUNK_BYTES):
        end = start + CHUNK_BYTES
        yield (_MORE if end < len(packed) else _LAST) + view[start:end]


def rejoin(chunks: Iterable[bytes]) -> Iterator[bytes]:
    whole = io.BytesIO()
    for chunk in chunks:
        whole.write(memoryview(chunk)[1:])
        if not chunk.startswith(_MORE):
            yield whole.getvalue()
            whole = io.BytesIO()


def note(given: Delivery | Tick | Reconciled | Erase | EndOfInput | Command) -> State:
    """What repeating an input takes. Records are read again, so no visitor's id is in it."""
    match given:
        case Delivery():
            return {"received": given.received, "records": len(given.offsets)}
        case Tick():
            return {"idle": given.idle, "elapsed_us": given.elapsed_us}
        case Reconciled(result):
            return {"fit": result and result.fit}
        case Erase(erasures):
            return {"erasures": erasures}
        case EndOfInput(close_sessions):
            return {"close_sessions": close_sessions}
        case _:
            return {"command": command_to_json(given)}


def recall(noted: State, job: ReconcileJob | None) -> Input | None:
    """The inverse of `note`, but for a `Delivery`. `job` is the one that is running."""
    match noted:
        case {"idle": idle, "elapsed_us": elapsed_us}:
            return Tick(tuple(idle), elapsed_us)
        case {"fit": fit}:
            return Reconciled(fit and job.run(fit)) if job else None
        case {"erasures": erasures}:
            return Erase(tuple(Erasure(*erasure) for erasure in erasures))
        case {"close_sessions": close_sessions}:
            return EndOfInput(close_sessions)
        case _:
            return command_from_json(noted["command"])
