"""How entries into audiences and exits reach `audiences.jsonl` exactly once.

They are first stored in the state folder's outbox, in a file that has the number of the next
snapshot. Writing that snapshot commits them, and only then are they moved to an output folder. So
`audiences.jsonl` never has a row of a run that was killed before its snapshot, and a command that
has no output folder can leave its rows to the next run that has one. No snapshot holds a row, so
an erased visitor's exit can wait here after the snapshots have forgotten them.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from streamclust.errors import writing
from streamclust.output.appends import add_missing
from streamclust.output.durable import sync, write_durably
from streamclust.output.tables import Rows, as_frame, length_of, write_text

_BLOCK_BYTES = 32 << 20


def append_rows(path: Path, batches: Iterable[Rows]) -> None:
    """Add to a JSON Lines file. With no rows, no file is made."""
    for rows in batches:
        with writing(path), path.open("ab") as file:
            write_text(as_frame(rows), "jsonl", file, is_first=False)


def ensure_file(path: Path) -> None:
    """Make an empty file if there is none, so that a reader can open it before the first row."""
    with writing(path):
        path.open("ab").close()


class Outbox:
    """The rows that wait in a state folder. The caller must hold the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._draft = folder, folder / ".outbox.part"
        # Lists the files that an unfinished delivery has begun to write, by their ledgers' keys.
        self._attempts = folder / ".outbox.attempts"

    def add(self, batches: Iterable[Rows]) -> None:
        """Take rows, which are lost unless the next snapshot is written."""
        append_rows(self._draft, batches)

    def seal(self, snapshot: int) -> None:
        """Put the added rows on disk, just before the snapshot of this number commits them."""
        if self._draft.exists():
            sync(self._draft)
            self._draft.replace(self._name(snapshot))
            sync(self._folder)

    def drop_after(self, snapshot: int) -> None:
        """Remove the rows that neither this snapshot nor an earlier one has committed."""
        self.drop_unsealed()
        for path in self._files():
            if path > self._name(snapshot):
                path.unlink()
                sync(self._folder)

    def drop_unsealed(self) -> None:
        self._draft.unlink(missing_ok=True)

    def count(self) -> int:
        """How many committed rows wait."""
        return sum(len(lines) for path in self._files() for lines in _blocks(path))

    def deliver(self, into: Path, ledger: str, *, may_repeat: bool = False) -> None:
        """Move the committed rows to the end of the file `into`. After a kill, call it again.

        `ledger` identifies the file's folder wherever that is moved. With `may_repeat`, the file
        may have some of the rows even though no delivery was cut short.
        """
        if waiting := self._files():
            attempts = json.loads(self._attempts.read_bytes()) if self._attempts.exists() else {}
            searched = [Path(path) for key, path in attempts.items() if key != ledger]
            searched += [into] if attempts or may_repeat else []
            attempts[ledger] = str(into.absolute())
            write_durably(self._attempts, json.dumps(attempts).encode())
            for path in waiting:
                for lines in _blocks(path):
                    _append_new(into, lines, searched)
                sync(into)
                sync(into.parent)
                path.unlink()
                sync(self._folder)
        self._attempts.unlink(missing_ok=True)

    def _name(self, snapshot: int) -> Path:
        return self._folder / f"outbox-{snapshot:012}.jsonl"

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("outbox-" + "[0-9]" * 12 + ".jsonl"))


def _blocks(path: Path) -> Iterator[list[bytes]]:
    with path.open("rb") as file:
        while lines := file.readlines(_BLOCK_BYTES):
            yield lines


def _append_new(into: Path, lines: list[bytes], searched: list[Path]) -> None:
    """Append the lines that none of the `searched` files has. Each has its own `messageId`."""
    missing, start = dict.fromkeys(lines), length_of(into)
    for path in searched:
        with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
            for line in file:
                missing.pop(line, None)
                if path == into and not line.endswith(b"\n"):  # A kill has cut it short.
                    start = file.tell() - len(line)
    with writing(into), into.open("a+b") as file:
        add_missing(file, start, b"".join(missing))
