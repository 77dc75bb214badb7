"""What a state folder remembers of the output folders that it has written to."""

import json
import logging
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from streamclust.errors import UserError
from streamclust.output.appends import finish_appends, is_finished
from streamclust.output.durable import sync, write_durably
from streamclust.output.merging import merge, time_span
from streamclust.output.sinks import AUDIENCES_FILE, REJECTED, row_files
from streamclust.output.tables import length_of
from streamclust.segments.profiles.totals import Totals
from streamclust.state.encoding import State

log = logging.getLogger(__name__)

MAX_REMEMBERED_FOLDERS = 1000
# Totals take far more room than the rest of an entry, and a job may use a new folder every night.
MAX_FOLDERS_WITH_TOTALS = 10


class _Marker(NamedTuple):
    """A hidden file beside the sessions file, which goes wherever the output folder is moved."""

    ledger: str  # The key of the folder's entry in the state.
    progress: int  # The ledger's `_progress` after the last replay that wrote here.
    rejected_length: int  # The length of `rejected.jsonl` before that replay.


class Ledger:
    """Lets a run add to the rows and counts of earlier runs, even if their folder has been moved.

    An old row is dropped only if this run writes the same row again, as the repeat of a killed run
    does. Searching for such rows is slow, so the stored lengths tell when there can be none.
    """

    def __init__(self, stored: State, sessions: Path, csv_header: Callable[[], bytes]) -> None:
        """First writes the rows that a killed `run --follow` has left in `stored`."""
        self.files = row_files(sessions)
        self.sessions, self.rejected = sessions, self.files[REJECTED]
        self.has_unknown_rows = False  # Whether `adding` found rows that the state does not know.
        self._marker_path = _marker_path(sessions)
        self._entries: dict[str, State] = stored.get("ledgers", {})
        marker = _read_marker(self._marker_path)
        summarized = _summary_counts(sessions.parent)
        key = marker.ledger if marker else _recognize(self._entries, sessions, summarized)
        entry = self._entries.get(key or "", {})

        appends = stored.pop("appends", [])
        if not entry:  # The rows were meant for another folder, which may have them already.
            appends = [append for append in appends if not is_finished(append)]
        finish_appends(appends, sessions.parent, csv_header)

        self._begin(key, entry)
        # The outputs are ahead of the state if a replay was killed between writing the two.
        if marker:
            self._is_ahead = marker.progress > self._progress
            self._rejected_before = marker.rejected_length
        else:
            self._is_ahead = not entry or summarized != _counts(entry)
            self._rejected_before = self._rejected_length
        if self._sessions_length and not length_of(sessions):  # It was moved away.
            self._begin(None, {})

    def _begin(self, key: str | None, entry: State) -> None:
        self.key = key or uuid.uuid4().hex
        self.tally: Counter[str] = Counter(entry.get("tally"))
        self.totals = Totals.from_state(entry.get("totals", {}))
        # How many sessions were written while no totals were kept for the folder.
        self.uncounted = _sessions_in(entry) - self.totals.sessions
        self._sessions_length: int = entry.get("sessions_length", 0)
        self._rejected_length: int = entry.get("rejected_length", 0)

    @property
    def _progress(self) -> int:
        """A number that rises with every run that adds a row to either file."""
        return self.tally.total() + self.uncounted + self.totals.sessions

    @contextmanager
    def adding(self) -> Iterator[Path]:
        """Yields a folder for a replay's files of rows, and then adds those to the outputs.

        Update the counts inside the block. If it fails, the outputs stay as they were.
        """
        out = self.sessions.parent
        with _staging(out) as staging:
            yield staging
            found, rejected_length = length_of(self.sessions), length_of(self.rejected)
            added = length_of(staging / self.sessions.name)
            self.has_unknown_rows = self._is_ahead or found != self._sessions_length
            may_repeat = dict.fromkeys(self.files, self.has_unknown_rows)
            # Different nights can reject the same line, so only a killed run's are superseded.
            may_repeat[REJECTED] = self._is_ahead and rejected_length != self._rejected_before
            joined = {
                path: _joined(path, staging, kind.identity if may_repeat[kind] else ())
                for kind, path in self.files.items()
            }
            self._write_marker(self._rejected_before if may_repeat[REJECTED] else rejected_length)
            for path, ready in joined.items():
                ready.replace(path)
            sync(out)
        self._note_foreign_rows(added)
        length = length_of(self.sessions)
        # Rows grow when they are given the columns of other counters.
        self.note_added(max(added, length - found), length, length_of(self.rejected))

    def mark_folder(self) -> None:
        """Tie the folder to this ledger, before rows are appended without `adding`.

        Appending drops no old row, so a folder with the rows of a killed replay is refused.
        """
        marker = _read_marker(self._marker_path)
        if marker and self._is_ahead and length_of(self.sessions) not in (0, self._sessions_length):
            raise UserError(
                f"{self.sessions} has rows of a replay that this state folder does not know, as "
                "after a kill: give that replay again with this --state, or move the file away"
            )
        if not marker or marker.ledger != self.key:
            self._note_foreign_rows(added=0)
            self._write_marker(length_of(self.rejected))

    def note_added(self, added: int, sessions_length: int, rejected_length: int) -> None:
        """Record how much the sessions file grew by, and how long it and `rejected.jsonl` are now.

        The stored length leaves out rows that others wrote, so later runs still search the file.
        """
        self._sessions_length = min(self._sessions_length + added, sessions_length)
        self._rejected_length = rejected_length

    def to_state(self) -> State:
        entry = {
            "sessions_file": str(self.sessions.resolve()),
            "sessions_length": self._sessions_length,
            "rejected_length": self._rejected_length,
            "tally": dict(self.tally),
            "labels": {"sessions": self.uncounted + self.totals.sessions},
            "totals": self.totals.to_state(),
        }
        others = [pair for pair in self._entries.items() if pair[0] != self.key]
        entries = dict([*others, (self.key, entry)][-MAX_REMEMBERED_FOLDERS:])
        for key in list(entries)[:-MAX_FOLDERS_WITH_TOTALS]:
            entries[key] = entries[key] | {"totals": {}}
        return {"ledgers": entries}

    def _note_foreign_rows(self, added: int) -> None:
        if not self._sessions_length and length_of(self.sessions) > added:
            log.warning(
                "%s has rows that this state folder did not write: they are kept, and not counted",
                self.sessions,
            )

    def _write_marker(self, rejected_length: int) -> None:
        marker = _Marker(self.key, self._progress, rejected_length)
        write_durably(self._marker_path, json.dumps(marker._asdict()).encode() + b"\n")


@contextmanager
def replacing(sessions: Path, gap_seconds: float) -> Iterator[Path]:
    """Yields a folder for the rows of a replay that keeps no state, which replace earlier ones.

    Sessions that runs with `--state` gathered are replaced only if the new ones cover their times,
    because their logs may be gone. A change of settings can move either end by up to one gap.
    """
    out, marker = sessions.parent, _marker_path(sessions)
    old = time_span(sessions) if marker.exists() and length_of(sessions) else None
    if not old:
        yield out
        marker.unlink(missing_ok=True)  # The file no longer belongs to any state folder.
        return
    with _staging(out) as staging:
        yield staging
        new = time_span(staging / sessions.name)
        if not new or old[0] < new[0] - gap_seconds or old[1] > new[1] + gap_seconds:
            raise UserError(
                f"{sessions} has sessions that runs with --state gathered at other times than this "
                "input covers, and this run would replace them: choose another --out"
            )
        for path in (*row_files(sessions).values(), out / AUDIENCES_FILE):
            if (staging / path.name).exists():
                (staging / path.name).replace(path)


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    staging = out / ".unfinished"
    staging.mkdir(exist_ok=True)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _marker_path(sessions: Path) -> Path:
    return sessions.with_name(f".{sessions.name}.ledger")


def _joined(old: Path, staging: Path, identity: tuple[str, ...]) -> Path:
    """A file in `staging` with the old rows and the new, synced and ready to replace `old`."""
    joined = new = staging / old.name
    if length_of(old):
        joined = staging / f"all-{old.name}"
        merge(old, new, joined, identity)
    with suppress(FileNotFoundError, PermissionError):  # Some file systems have no modes.
        shutil.copymode(old, joined)
    sync(joined)
    return joined


def _read_marker(path: Path) -> _Marker | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return _Marker(**json.loads(path.read_bytes()))
    return None


def _summary_counts(out: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        summary = json.loads((out / "summary.json").read_bytes())
        return summary["read"], summary["sessions"]
    return None


def _counts(entry: State) -> tuple[int, int]:
    return sum(entry["tally"].values()), _sessions_in(entry)


def _sessions_in(entry: State) -> int:
    return int(entry.get("labels", {}).get("sessions", 0))


def _recognize(
    entries: dict[str, State], sessions: Path, summarized: tuple[int, int] | None
) -> str | None:
    """The key of a folder that has no marker, as after a copy that skips hidden files.

    The best sign is that `summary.json` has an entry's counts, and the next best is the path.
    """
    path, has_rows = sessions.resolve(), length_of(sessions) > 0

    def signs(key: str) -> tuple[bool, ...]:
        stored = Path(entries[key]["sessions_file"])
        return (
            stored.name == path.name and _counts(entries[key]) == summarized,
            stored == path,
            has_rows and stored.parts[-2:] == path.parts[-2:],  # A killed job, moved as a whole.
        )

    return max((key for key in reversed(entries) if any(signs(key))), key=signs, default=None)
