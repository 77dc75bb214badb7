"""The order of a session's events, from which it can be seen as it stood at any earlier moment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Ints, Records, as_bytes, offsets_of
from streamclust.columns.jit import kernel

# The bits of a step's flags.
IS_VIEW = 1  # It viewed the next of the session's pages.
IS_OUTCOME = 2
IS_SIMULTANEOUS = 4  # It has the time of the step before, so nobody saw the session between them.
KNOWS_DEVICE = 8  # The session had its device by this step.
KNOWS_CHANNEL = 16

UNNAMED = 0
MOST = np.iinfo(np.uint8).max

STEP = np.dtype(
    [
        # Which of its session's entries in `Counts` has its name, from 1. Past `MOST`, `UNNAMED`.
        ("entry", np.uint8),
        ("pause", np.uint8),  # Seconds since the step before, up to `MOST`.
        ("flags", np.uint8),
    ]
)


class Steps(NamedTuple):
    """A session has a step for each of its events, or none at all if their order is not known."""

    offsets: Ints  # Session `i` has `entries[offsets[i]:offsets[i + 1]]`.
    entries: Records  # Of `STEP`.

    @staticmethod
    def unknown(sessions: int = 0) -> Steps:
        return Steps(np.zeros(sessions + 1, np.int64), np.empty(0, STEP))

    @staticmethod
    def concat(parts: Sequence[Steps]) -> Steps:
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        entries = np.concatenate([as_bytes(part.entries) for part in parts])
        return Steps(offsets_of(lengths), entries.view(STEP))

    def take(self, rows: NDArray[Any] | slice) -> Steps:
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        offsets = offsets_of(ends - starts)
        if len(starts) and (starts[1:] == ends[:-1]).all():
            return Steps(offsets, self.entries[starts[0] : ends[-1]])
        entries = np.empty(offsets[-1], STEP)
        _copy_runs(self.entries, np.ascontiguousarray(starts), offsets, entries)
        return Steps(offsets, entries)


@kernel
def _copy_runs(source: Records, starts: Ints, offsets: Ints, target: Records) -> None:
    for run, start in enumerate(starts):
        for place in range(offsets[run + 1] - offsets[run]):
            target[offsets[run] + place] = source[start + place]
