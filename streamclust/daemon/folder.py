"""The state folder of file runs: one owner, and the two newest snapshots."""

from __future__ import annotations

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from consumers.errors import UserError
from streamclust.daemon.driver import Driver
from streamclust.daemon.service import Service
from streamclust.engine import Engine, Erase, stored_settings
from streamclust.segments.commands import Command
from streamclust.settings import Settings
from streamclust.state import DamagedStateError, State, pack, unpack

log = logging.getLogger(__name__)

_SNAPSHOTS = "snapshot-" + "[0-9]" * 12 + ".zip"


class StateFolder:
    """Owns the folder until closed. The lock is the kernel's, so it ends with the process."""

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
        """Add a snapshot. After an erasure it is written twice, so that no older one is kept."""
        packed = pack(state)
        for _ in range(2 if erasures_completed > self._erasures_purged else 1):
            older = _snapshots(self._path)
            number = int(older[0].stem.removeprefix("snapshot-")) + 1 if older else 1
            write_durably(self._path / f"snapshot-{number:012}.zip", packed)
            for path in older[1:]:
                path.unlink()
        self._erasures_purged = erasures_completed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.close()


def read_state(folder: Path) -> State:
    """The newest snapshot that is whole. Its "engine" is an `Engine.to_state()`."""
    snapshots = _snapshots(folder)
    if not snapshots:
        raise UserError(f"{folder} holds no state: make it with `streamclust replay --state`")
    for path in snapshots:
        try:
            return unpack(path.read_bytes())
        except DamagedStateError as error:
            log.warning("%s: %s", path, error)
    raise UserError(f"every snapshot in {folder} is damaged: restore a backup, or replay anew")


def write_durably(path: Path, content: bytes) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the old one."""
    unfinished = path.with_name(f".{path.name}.part")
    try:
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    finally:
        unfinished.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _snapshots(folder: Path) -> list[Path]:
    return sorted(folder.glob(_SNAPSHOTS), reverse=True)


@contextmanager
def open_engine(
    path: Path, settings: Settings | None = None, *, save: bool = True
) -> Iterator[Service]:
    """The engine in a folder, under its stored settings. Only the privacy key is taken from
    `settings`, which is needed to name a visitor."""
    if not _snapshots(path):
        read_state(path)
    with StateFolder(path) as folder:
        state = read_state(path)
        stored = stored_settings(state["engine"])
        engine = Engine(stored.model_copy(update={"privacy": (settings or stored).privacy}))
        if settings is None:
            engine.key_fingerprint = state["engine"]["key_fingerprint"]
        job = engine.restore(state["engine"])
        service = Service(engine)
        Driver(service, job).settle()
        service.model = engine.learner.model
        yield service
        if save:
            folder.save({**state, "engine": engine.to_state()}, engine.learner.erasures_completed)


def apply(service: Service, change: Command | Erase) -> None:
    """Carry out a change on an engine from `open_engine`, with any reconcile that it needs."""
    driver = Driver(service)
    driver.step(change)
    driver.settle()
    service.model = service.engine.learner.model
    service.status.erasures_completed = service.engine.learner.erasures_completed
