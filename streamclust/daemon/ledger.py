"""What a state folder remembers of the output folders that it has written to."""

from __future__ import annotations

import os
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from consumers.errors import writing
from streamclust.state import State
from streamclust.tables import length_of

MAX_REMEMBERED_FOLDERS = 1000


@dataclass
class Ledger:
    """With it a run adds to the outputs of the one before, less anything that a killed run left."""

    sessions_file: str
    sessions_length: int = 0
    rejected_length: int = 0
    tally: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def of(stored: State, sessions_file: Path) -> Ledger:
        """Completes the outputs of a killed run. Any that were moved away are begun again."""
        finish_appends(stored.pop("appends", []))
        name = str(sessions_file.resolve())
        entry = stored.get("ledgers", {}).get(name)
        if not entry or length_of(sessions_file) < entry["sessions_length"]:
            return Ledger(name)
        rejected = min(entry["rejected_length"], length_of(sessions_file.parent / "rejected.jsonl"))
        counters = Counter(entry["tally"]), Counter(entry["labels"])
        return Ledger(name, entry["sessions_length"], rejected, *counters)

    def to_state(self, stored: State) -> State:
        others = [
            pair for pair in stored.get("ledgers", {}).items() if pair[0] != self.sessions_file
        ]
        return {
            "ledgers": dict(
                [*others, (self.sessions_file, deepcopy(vars(self)))][-MAX_REMEMBERED_FOLDERS:]
            )
        }


def finish_appends(appends: list[State]) -> None:
    """Add to each file what it still lacks of `content`, which belongs at offset `start`.

    `run --follow` stores output in a snapshot before it appends it, so this may be repeated.
    """
    for append in appends:
        path = Path(append["path"])
        with writing(path), path.open("ab") as file:
            # A file that is shorter than it was has been rotated away.
            file.write(append["content"][max(file.tell() - append["start"], 0) :].tobytes())
            file.flush()
            os.fsync(file.fileno())
