"""The `--state` folder: it holds the two newest snapshots, and one process at a time owns it."""

import fcntl
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from streamclust.engine.inputs import Change, Erase, Outputs
from streamclust.engine.roles import Engine, live_engine, stored_settings
from streamclust.errors import UserError
from streamclust.output.appends import without_erased
from streamclust.output.durable import write_durably
from streamclust.output.summary import csv_header
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.segments.commands import ReconcileNow
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.settings.loader import overlay
from streamclust.state.encoding import PIECE_BYTES, DamagedStateError, State, decode, encode

log = logging.getLogger(__name__)

_SNAPSHOTS = "snapshot-" + "[0-9]" * 12 + ".state"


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

    def load(self) -> State | None:
        return read_state(self._path) if _snapshots(self._path) else None

    def save(self, state: State, erasures_completed: int = 0) -> None:
        """Add a snapshot. After an erasure it is written twice, to displace both older ones."""
        for _ in range(2 if erasures_completed > self._erasures_purged else 1):
            older = _snapshots(self._path)
            number = int(older[0].stem.removeprefix("snapshot-")) + 1 if older else 1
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
        self._lock.close()


def read_state(folder: Path) -> State:
    """The newest undamaged snapshot. Its "engine" entry is from `Engine.to_state`."""
    snapshots = _snapshots(folder)
    if not snapshots:
        raise _no_state(folder)
    for path in snapshots:
        try:
            with path.open("rb", buffering=0) as file:
                return decode(iter(lambda: file.read(PIECE_BYTES), b""))
        except DamagedStateError as error:
            log.warning("%s: %s", path, error)
    raise UserError(f"every snapshot in {folder} is damaged: restore a backup, or replay anew")


def _no_state(folder: Path) -> UserError:
    return UserError(f"{folder} holds no state: make it with `streamclust replay --state`")


def _snapshots(folder: Path) -> list[Path]:
    return sorted(folder.glob(_SNAPSHOTS), reverse=True)


@contextmanager
def open_engine(
    path: Path, changes: Mapping[str, Any], *, names_visitors: bool
) -> Iterator[tuple[Service, Callable[[Change], None]]]:
    """Lock a state folder, and yield its engine and a function that applies and saves a change.

    The engine has its stored settings, overridden by `changes`. The privacy key is checked only for
    a command that `names_visitors`, since no other needs it.
    """
    if not _snapshots(path):
        raise _no_state(path)
    with StateFolder(path) as folder:
        state = read_state(path)
        engine = live_engine(overlay(stored_settings(state["engine"]), changes))
        stored_key = {"key_fingerprint": state["engine"]["key_fingerprint"]}
        if not names_visitors:
            state["engine"]["key_fingerprint"] = engine.key_fingerprint
        service = Service(engine)
        # An unfinished reconcile is resumed only with a change. Otherwise its Model would be shown
        # and exported without ever being stored.
        job = engine.restore(state["engine"])
        service.mark_durable()

        def commit(change: Change) -> None:
            nonlocal job
            apply(service, change, job)
            job = None
            folder.save_engine(engine, state, stored_key)
            service.mark_durable()

        yield service, commit


def apply(service: Service, change: Change, job: ReconcileJob | None = None) -> None:
    """Carry out a change on an engine that has no input, with any reconcile that it needs.

    `job` is the unfinished reconcile that `Engine.restore` returned, if any.
    """
    carry_out(Driver(service, job), change)


def carry_out(driver: Driver, change: Change) -> list[Outputs]:
    """Like `apply`, for an engine that has a driver already."""
    outputs = driver.step(change) + driver.settle(must_fit=isinstance(change, ReconcileNow))
    progress = driver.service.engine.learner.progress
    if isinstance(change, Erase) and progress.erasures_completed < progress.erasures:
        raise UserError("the erasure could not be completed")
    return outputs
