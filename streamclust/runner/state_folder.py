"""The `--state` folder: the two newest snapshots and the outbox. One process at a time owns it."""

import fcntl
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from streamclust.engine.core import Engine, stored_settings
from streamclust.engine.inputs import Change, Erase, Outputs
from streamclust.engine.roles import live_engine
from streamclust.errors import UserError
from streamclust.output.appends import without_erased
from streamclust.output.durable import write_durably
from streamclust.output.outbox import Outbox
from streamclust.output.sinks import AUDIENCES_FILE, move_rows
from streamclust.output.summary import csv_header
from streamclust.report.wording import counted
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.segments.commands import ReconcileNow
from streamclust.settings.loader import overlay
from streamclust.state.encoding import PIECE_BYTES, DamagedStateError, State, decode, encode

log = logging.getLogger(__name__)

_SNAPSHOTS = "snapshot-" + "[0-9]" * 12 + ".state"
_WAITING = (
    "%s for %s will wait in %s, with the visitors' ids, until the next replay or run --follow"
)


class StateFolder:
    """Locks the folder until the `with` block ends, or the process does."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._path = path
        self._erasures_purged = 0
        self._lock = (path / "lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UserError(f"{path} is in use by another streamclust process") from None
        self.outbox = Outbox(path)
        self.outbox.drop_after(max(map(_number, _snapshots(path)), default=0))

    def load(self) -> State | None:
        if not _snapshots(self._path):
            return None
        number, state = _newest_undamaged(self._path)
        self.outbox.drop_after(number)
        return state

    def save(self, state: State, erasures_completed: int = 0) -> None:
        """Add a snapshot, which also commits the rows that were added to the outbox.

        After an erasure it is written twice, to displace both older ones.
        """
        for _ in range(2 if erasures_completed > self._erasures_purged else 1):
            older = _snapshots(self._path)
            number = _number(older[0]) + 1 if older else 1
            self.outbox.seal(number)
            write_durably(self._path / f"snapshot-{number:012}.state", encode(state))
            for path in older[1:]:
                path.unlink()
        self._erasures_purged = erasures_completed

    def save_engine(self, engine: Engine, stored: State, overrides: Mapping[str, Any] = {}) -> None:
        """Save `stored` with this engine in place of its own, and `overrides` in the engine's."""
        # Output that a killed `run --follow` had yet to write may name an erased visitor.
        appends = [
            without_erased(append, engine.erasures, partial(csv_header, engine.shard))
            for append in stored.get("appends", [])
        ]
        changed = {**stored, "appends": appends, "engine": {**engine.to_state(), **overrides}}
        self.save(changed, engine.learner.erasures_completed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self.outbox.drop_unsealed()


def read_state(folder: Path) -> State:
    """The newest undamaged snapshot. Its "engine" entry is from `Engine.to_state`."""
    return _newest_undamaged(folder)[1]


def _newest_undamaged(folder: Path) -> tuple[int, State]:
    snapshots = _snapshots(folder)
    if not snapshots:
        raise _no_state(folder)
    for path in snapshots:
        try:
            with path.open("rb", buffering=0) as file:
                return _number(path), decode(iter(lambda: file.read(PIECE_BYTES), b""))
        except DamagedStateError as error:
            log.warning("%s: %s", path, error)
    raise UserError(f"every snapshot in {folder} is damaged: restore a backup, or replay anew")


def _no_state(folder: Path) -> UserError:
    return UserError(f"{folder} holds no state: make it with `streamclust replay --state`")


def _snapshots(folder: Path) -> list[Path]:
    return sorted(folder.glob(_SNAPSHOTS), reverse=True)


def _number(snapshot: Path) -> int:
    return int(snapshot.stem.removeprefix("snapshot-"))


@contextmanager
def open_engine(
    path: Path, changes: Mapping[str, Any], *, names_visitors: bool
) -> Iterator[tuple[Service, Callable[[Change], None]]]:
    """Lock a state folder, and yield its engine and a function that applies and saves a change.

    The engine has its stored settings, overridden by `changes`. The privacy key is checked only for
    a command that `names_visitors`, since no other needs it. The entries into audiences and the
    exits that a change brings about are left in the outbox.
    """
    if not _snapshots(path):
        raise _no_state(path)
    with StateFolder(path) as folder:
        state = folder.load() or {}
        engine = live_engine(overlay(stored_settings(state["engine"]), changes))
        stored_key = {"key_fingerprint": state["engine"]["key_fingerprint"]}
        if not names_visitors:
            state["engine"]["key_fingerprint"] = engine.key_fingerprint
        service = Service(engine)
        # An unfinished reconcile is resumed only with a change. Otherwise its Model would be shown
        # and exported without ever being stored.
        job = engine.restore(state["engine"])
        service.mark_durable()
        driver = cache(partial(Driver, service, job))

        def commit(change: Change) -> None:
            folder.outbox.add(move_rows(carry_out(driver(), change)))
            folder.save_engine(engine, state, stored_key)
            service.mark_durable()
            if waiting := folder.outbox.count():
                log.info(_WAITING, counted(waiting, "row"), AUDIENCES_FILE, path / "outbox-*.jsonl")

        yield service, commit


def carry_out(driver: Driver, change: Change) -> list[Outputs]:
    """Carry out a change on an engine that has no input, with any reconcile that it needs."""
    driver.give(change)
    driver.wait(must_fit=isinstance(change, ReconcileNow))
    progress = driver.service.engine.learner.progress
    if isinstance(change, Erase) and progress.erasures_completed < progress.erasures:
        raise UserError("the erasure could not be completed")
    return driver.poll()
