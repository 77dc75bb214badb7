"""Clicks on their way from the worker that read them to the shards of their visitors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Codes, Ints, offsets_of
from streamclust.columns.jit import kernel
from streamclust.columns.strings import Strings
from streamclust.formats.events import Events
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.event_time.watermarks import BEGINNING, Watermarks
from streamclust.state.encoding import State


def shard_of(visitors: Strings, count: int) -> Codes:
    """Stored sessions are placed by this, so it can never change."""
    return (visitors.hashes(seed=3) % np.uint64(count)).astype(np.int32)


@dataclass
class Counts:
    """Always `read = taken + sum(dropped)`. `OpenSessions` may yet discard what is taken."""

    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    clamped: int = 0  # Events that took their receipt time.
    unchecked: int = 0  # Late clicks that were taken, though too old to be checked for a repeat.

    def add(self, events: Events, dropped: Mapping[str, int]) -> None:
        self.read += len(events) + len(events.rejected)
        self.dropped += Counter(dropped) + Counter(fault.reason for fault in events.rejected)

    def merge(self, other: Counts) -> None:
        self.read += other.read
        self.dropped += other.dropped
        self.clamped += other.clamped
        self.unchecked += other.unchecked

    def to_state(self) -> State:
        return {**vars(self), "dropped": dict(self.dropped)}

    @staticmethod
    def from_state(state: State) -> Counts:
        return Counts(**{**state, "dropped": Counter(state["dropped"])})


@dataclass
class SenderErasures:
    """How many erasures each sender of a shard's blocks has heard of.

    A sender drops the clicks of those visitors. Until all have heard of an erasure, a block with
    the visitor's clicks may still arrive, so the shard can't call it completed.
    """

    by_partition: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    known_to_all: int = 0

    def note(self, erasures: Ints) -> None:
        known = np.append(self.by_partition, np.zeros_like(erasures))[: len(erasures)]
        self.by_partition = np.maximum(known, erasures)
        self.known_to_all = max(self.known_to_all, int(self.by_partition.min()))


class Admitted(NamedTuple):
    """A batch of events after the filters."""

    clicks: Clicks
    rows: Ints  # The event that each click was.
    partition: Codes  # This and `reached` are of every event: filtered ones move the watermark too.
    reached: Ints  # The time that the partition's clocks agreed on after it.
    counts: Counts

    @staticmethod
    def empty() -> Admitted:
        none = np.empty(0, np.int64)
        return Admitted(Clicks.empty(), none, none.astype(np.int32), none, Counts())


class Block(NamedTuple):
    """One shard's share of a batch, and how far the batch took each partition."""

    clicks: Clicks
    partition: Codes  # This and the next two are of each click.
    offset: Ints
    newest_before: Ints  # In its partition and batch, so that lateness is judged per record.
    newest: Ints  # By partition. `BEGINNING` for one that had no event in the batch.
    erasures: Ints  # By partition, how many its sender has heard of; 0 for another's.
    counts: Counts

    def observe(self, watermarks: Watermarks) -> Ints:
        """Move a shard's watermark as the whole batch would. Returns it as each click found it."""
        heard = np.flatnonzero(self.newest > BEGINNING).astype(np.int32)
        found = watermarks.observe(
            np.append(self.partition, heard), np.append(self.newest_before, self.newest[heard])
        )
        return found[1 : len(self.clicks) + 1]

    def to_state(self) -> State:
        clicks = self.clicks.rows, self.clicks.names
        return self._asdict() | {"clicks": clicks, "counts": self.counts.to_state()}

    @staticmethod
    def from_state(state: State) -> Block:
        clicks, counts = Clicks(*state["clicks"]), Counts.from_state(state["counts"])
        return Block(**state)._replace(clicks=clicks, counts=counts)


def deal(
    admitted: Admitted, offsets: Ints, settled: Ints, erasures: Ints, shards: int
) -> Iterator[Block]:
    """A block for each shard, of which the first counts the dropped.

    `offsets` are by event. `settled` is by partition, from `Clocks.settle` after these events.
    """
    clicks, rows, partition, reached, counts = admitted
    newest = np.full(len(erasures), BEGINNING)
    # A partition whose clocks have not agreed on any time yet has still been heard from.
    newest_before = _running_newest(partition, reached.clip(min=BEGINNING + 1), newest)
    newest = np.maximum(newest, settled)
    others = replace(counts, read=counts.read - len(clicks))
    for chosen in rows_by_shard(clicks, shards):
        events = rows[chosen]
        places = partition[events], offsets[events], newest_before[events]
        share, others = replace(others, read=others.read + len(chosen)), Counts()
        yield Block(clicks.take(chosen).compact(), *places, newest, erasures, share)


def rows_by_shard(clicks: Clicks, count: int) -> list[Ints]:
    shards = shard_of(clicks.names, count).astype(np.int16)[clicks.rows["visitor"]]
    ends = offsets_of(np.bincount(shards, minlength=count))[1:-1]
    return np.split(np.argsort(shards, kind="stable"), ends)


@kernel
def _running_newest(partition: Codes, times: Ints, newest: Ints) -> Ints:
    """Raise `newest` record by record, and return what each found there."""
    before = np.empty_like(times)
    for row in range(len(times)):
        before[row] = newest[partition[row]]
        newest[partition[row]] = max(before[row], times[row])
    return before
