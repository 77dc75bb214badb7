"""Puts any number of clicks in time order, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamclust.replay.runs import Run, merged
from streamclust.replay.scratch import Scratch, Ticket, size_of
from streamclust.sessions.clicks import CLICK, Clicks
from streamclust.sessions.event_time.watermarks import END

_OVERLAP_ALLOWED = 3  # Blocks that overlap no more than this are as good as a sorted run.
_SPILLED_TOGETHER = 12


class _Block(NamedTuple):
    """Clicks in time order."""

    earliest: int
    latest: int
    ticket: Ticket


class ClickSorter:
    """An external merge sort that has next to nothing to do when the input is nearly in order."""

    def __init__(self, scratch: Scratch, batch_clicks: int) -> None:
        self._scratch = scratch
        # A merge holds a block of every run, so blocks are a small share of the memory.
        self._block_clicks = max(100, scratch.memory_bytes // 128 // CLICK.itemsize)
        self._batch_clicks = batch_clicks
        self._spilled: list[_Block] = []
        self._held: list[_Block] = []
        self._held_bytes = 0
        self.count = 0

    def add(self, run: Run) -> None:
        if not run.size:
            return
        self.count += run.size
        columns = run._asdict()
        self._held.append(_block(run, lambda: columns))
        self._held_bytes += size_of(columns)
        if self._held_bytes > self._scratch.memory_bytes:
            self._spill()

    def batches(self) -> Iterator[Clicks]:
        """All the clicks in time order. The sorter is left empty."""
        blocks, self._spilled, self._held = self._spilled + self._held, [], []
        return _merge(blocks, self._batch_clicks)

    def _spill(self) -> None:
        """Write the newest few blocks as they are or, if they are in disorder, all as one run."""
        newest = self._held[-_SPILLED_TOGETHER:]
        if _greatest_overlap(newest) <= _OVERLAP_ALLOWED:
            del self._held[-_SPILLED_TOGETHER:]
            for block in newest:
                self._held_bytes -= size_of(block.ticket())
                self._spilled.append(block._replace(ticket=self._scratch.spill(block.ticket())))
            return
        held, self._held, self._held_bytes = self._held, [], 0
        for batch in _merge(held, self._block_clicks):
            run = Run.of(batch)
            self._spilled.append(_block(run, self._scratch.spill(run._asdict())))


def _block(run: Run, ticket: Ticket) -> _Block:
    return _Block(int(run.times[0]), int(run.times[-1]), ticket)


def _greatest_overlap(blocks: list[_Block]) -> int:
    """The most blocks that a merge would have open at once."""
    earliest = np.sort([block.earliest for block in blocks])
    latest = np.sort([block.latest for block in blocks])
    return int((np.arange(1, len(blocks) + 1) - np.searchsorted(latest, earliest, "right")).max())


def _merge(blocks: list[_Block], batch_clicks: int) -> Iterator[Clicks]:
    """Merge the blocks, opening each in the order of its earliest click.

    A click is yielded once it is no later than the earliest click of every unopened block.
    """
    blocks.sort(key=lambda block: block.earliest, reverse=True)
    opened: list[Run] = []
    fresh = 0
    while blocks:
        opened.append(Run(**blocks.pop().ticket()))
        fresh += opened[-1].size
        if blocks and fresh < batch_clicks:
            continue
        limit = blocks[-1].earliest if blocks else END
        cuts = [(run, int(run.times.searchsorted(limit, "right"))) for run in opened]
        final = [run.take(slice(cut)) for run, cut in cuts if cut]
        opened = [run.take(slice(cut, None)) for run, cut in cuts if cut < run.size]
        fresh = 0
        yield from _cut(merged(final), batch_clicks)


def _cut(clicks: Clicks, batch_clicks: int) -> Iterator[Clicks]:
    """The clicks in batches of under twice `batch_clicks`."""
    if len(clicks) < 2 * batch_clicks:
        yield clicks
        return
    for rows in np.array_split(np.arange(len(clicks)), len(clicks) // batch_clicks):
        yield clicks.select(rows)
