"""Clicks on their way from the worker that read them to the shards of their visitors."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Ints, offsets_of
from streamclust.columns.jit import kernel
from streamclust.columns.strings import Strings
from streamclust.formats.events import Events
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.event_time.watermarks import BEGINNING, Watermarks
from streamclust.sessions.links import links_among
from streamclust.state.encoding import State


def shard_of(visitors: Strings, count: int) -> Codes:
    """The shard of each visitor. Stored sessions are placed by this, so it can never change."""
    return (visitors.hashes(seed=3) % np.uint64(count)).astype(np.int32)


@dataclass
class Counts:
    """How many records were read, and how many of those were dropped, by reason.

    The rest were given to `OpenSessions`, which keeps its own count of those that it discards.
    """

    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    clamped: int = 0  # Events dated in the future, which were given their time of arrival.
    unchecked: int = 0  # Late clicks that were kept, though too old to be checked for a repeat.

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
    """How many erasures each worker that sends blocks to a shard has heard of.

    A worker drops the clicks of the erased visitors that it knows of. Until all have heard of an
    erasure, a block with that visitor's clicks may still arrive, so it is not yet completed.
    """

    by_partition: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    known_to_all: int = 0

    def note(self, erasures: Ints) -> None:
        """Take in the `erasures` of a `Block`."""
        known = np.append(self.by_partition, np.zeros_like(erasures))[: len(erasures)]
        self.by_partition = np.maximum(known, erasures)
        self.known_to_all = max(self.known_to_all, int(self.by_partition.min()))


class Admitted(NamedTuple):
    """A batch of events after the filters."""

    clicks: Clicks
    rows: Ints  # For each click, its row among the events.
    # These two have an entry for every event, since those filtered out move the watermark too.
    partition: Codes
    reached: Ints  # The time of the event's partition after it, as `Clocks.observe` gives it.
    counts: Counts

    @staticmethod
    def empty() -> Admitted:
        none = np.empty(0, np.int64)
        return Admitted(Clicks.empty(), none, none.astype(np.int32), none, Counts())


class Block(NamedTuple):
    """One shard's share of a batch, and how far the batch took each partition."""

    clicks: Clicks
    # These three have an entry for each click.
    partition: Codes
    offset: Ints
    newest_before: Ints  # How far the batch had taken the click's partition when the click came.
    # These two have an entry for each partition of the input.
    newest: Ints  # How far the whole batch took it, or `BEGINNING` if it had no event.
    erasures: Ints  # How many the sender has heard of, or 0 if it does not read that partition.
    counts: Counts
    links: Clicks  # Those of this shard's users, whichever shard the visitor belongs to.
    # For each shard that the batch has user-only clicks for, a time that it passes only once it
    # has decided them all. `BEGINNING` for the others.
    announced: Ints

    def observe(self, watermarks: Watermarks) -> Ints:
        """Move a shard's watermark as the whole batch would have.

        Returns, for each click, where the watermark stood when the click arrived.
        """
        heard = np.flatnonzero(self.newest > BEGINNING).astype(np.int32)
        found = watermarks.observe(
            np.append(self.partition, heard), np.append(self.newest_before, self.newest[heard])
        )
        return found[1 : len(self.clicks) + 1]

    def to_state(self) -> State:
        clicks, links = ((each.rows, each.names) for each in (self.clicks, self.links))
        return self._asdict() | {"clicks": clicks, "links": links, "counts": self.counts.to_state()}

    @staticmethod
    def from_state(state: State) -> Block:
        clicks, counts = Clicks(*state["clicks"]), Counts.from_state(state["counts"])
        return Block(**state)._replace(clicks=clicks, counts=counts, links=Clicks(*state["links"]))


def deal(
    admitted: Admitted, offsets: Ints, settled: Ints, erasures: Ints, shards: int
) -> Iterator[Block]:
    """Split a batch into a block for each shard. The first block counts the dropped records.

    `offsets` has an entry for each event. `settled` has one for each partition, and is what
    `Clocks.settle` returned after these events.
    """
    clicks, rows, partition, reached, counts = admitted
    newest = np.full(len(erasures), BEGINNING)
    # A partition whose clocks have not agreed on any time yet has still been heard from.
    newest_before = _running_newest(partition, reached.clip(min=BEGINNING + 1), newest)
    newest = np.maximum(newest, settled)
    others = replace(counts, read=counts.read - len(clicks))
    announced = announcement(clicks, shards, newest_before[rows])
    links = by_shard(links_among(clicks), shards, "user")
    for chosen, own in zip(rows_by_shard(clicks, shards), links, strict=True):
        events = rows[chosen]
        places = partition[events], offsets[events], newest_before[events]
        share, others = replace(others, read=others.read + len(chosen)), Counts()
        yield Block(clicks.take(chosen).compact(), *places, newest, erasures, share, own, announced)


def announcement(clicks: Clicks, shards: int, reached: Ints) -> Ints:
    """`Block.announced` for `clicks`, whose partitions had `reached` these times when they came.

    A decider may pass a late click's own time before it gets the click, but not that time.
    """
    announced, rows = np.full(shards, BEGINNING), np.flatnonzero(clicks.rows["is_user_only"])
    deciders = shard_of(clicks.names.take(clicks.rows["visitor"][rows]), shards)
    np.maximum.at(announced, deciders, np.maximum(clicks.rows["time"][rows], reached[rows]))
    return announced


def by_shard(clicks: Clicks, count: int, field: str = "visitor") -> list[Clicks]:
    """Each shard's share of the clicks, by the id in `field`, with no name of the others."""
    if not len(clicks):
        return [Clicks.empty()] * count
    return list(map(clicks.select, rows_by_shard(clicks, count, field)))


def rows_by_shard(clicks: Clicks, count: int, field: str = "visitor") -> list[Ints]:
    return rows_of_each(shard_of(clicks.names, count).astype(np.int16)[clicks.rows[field]], count)


def rows_of_each(shards: NDArray[np.integer[Any]], count: int) -> list[Ints]:
    """For each of `count` shards, the rows that have its number."""
    ends = offsets_of(np.bincount(shards, minlength=count))[1:-1]
    return np.split(np.argsort(shards, kind="stable"), ends)


@kernel
def _running_newest(partition: Codes, times: Ints, newest: Ints) -> Ints:
    """Raise `newest` event by event. Returns what its partition's entry was before each one."""
    before = np.empty_like(times)
    for row in range(len(times)):
        before[row] = newest[partition[row]]
        newest[partition[row]] = max(before[row], times[row])
    return before
