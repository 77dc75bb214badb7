"""What streamclust needs of Kafka. A driver supplies it from one client library.

No call blocks for much longer than `kafka.timeout`. One that fails raises `KafkaError` if a fresh
start may succeed, and `UserError` if none can.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import wait
from typing import Any, NamedTuple, Protocol, TypeAlias

import polars as pl

from streamclust.columns.arrays import Ints
from streamclust.columns.packed import Packed
from streamclust.columns.strings import Strings
from streamclust.columns.threads import on_a_thread
from streamclust.errors import UserError

MAX_RECORD_BYTES = 900_000  # Of a value. Brokers take 1 MiB unless told otherwise.
_USUAL_RECORD_BYTES = 512


class KafkaError(UserError):
    """Close the clients and start afresh. A transaction under way may or may not have committed."""


class CorruptRecordError(UserError):
    """A stored record fails Kafka's own checksum."""


class Topic(NamedTuple):
    name: str
    id: str  # Differs for a topic that was deleted and made again.
    partitions: int


class Fetched(NamedTuple):
    """Consecutive records of one partition."""

    offsets: Ints
    timestamps_ms: Ints
    values: Packed  # A null one is empty.

    @property
    def weight(self) -> int:
        """The number of records, or more if they are large. Limits on it bound memory too."""
        return max(len(self.values), len(self.values.data) // _USUAL_RECORD_BYTES)

    def part(self, rows: slice) -> Fetched:
        return Fetched(self.offsets[rows], self.timestamps_ms[rows], self.values[rows])


class Batch(NamedTuple):
    """Records to write. Unless a partition is given, a key picks it as in the Java client."""

    topic: str
    values: Sequence[bytes]
    keys: Strings | None = None
    partition: int | None = None

    def key_bytes(self) -> list[bytes]:
        return [] if self.keys is None else self.keys.to_series().cast(pl.Binary).to_list()


class Membership(NamedTuple):
    """A place in one generation of a group."""

    partitions: frozenset[int]
    revoked: frozenset[int]  # Taken from it since the last poll, even if given back.
    member: str  # One that was thrown out and has joined again has another.
    proof: Any  # The driver's own. With it the broker refuses offsets from a former member.


class Committed(NamedTuple):
    offset: int
    metadata: str


Offsets: TypeAlias = Mapping[tuple[str, int], Committed]  # By topic and partition.


class Reader(Protocol):
    """Reads the committed records of some of a topic's partitions. It never skips or commits."""

    def poll(self, seconds: float) -> dict[int, Fetched]:
        """What has come, by partition, waiting up to `seconds` for it."""

    def positions(self) -> dict[int, int]:
        """For each partition, the offset before which `poll` has given everything."""

    def pause(self, partitions: Collection[int]) -> None:
        """Pause these, and resume the others."""

    def close(self) -> None: ...


class Group(Protocol):
    """A member of a consumer group, which is dealt partitions and reads none of them."""

    def poll(self, seconds: float) -> Membership | None:
        """The place held now, or None if a rebalance is still going on after `seconds`."""

    def committed(self, topic: Topic) -> dict[int, Committed]: ...

    def close(self) -> None: ...


def close_soon(close: Callable[[], None]) -> None:
    """With the brokers down, closing goes on in the background."""
    wait([on_a_thread(close)], timeout=0.5)


def group_polls(seconds: float) -> list[float]:
    """Timeouts for polls back to back: a rebalance that ends between two polls starts again."""
    return [0, *[0.1] * round(10 * seconds)]


class Writer(Protocol):
    """A producer. It cannot abort, which may commit: after an error, make a new one."""

    def begin(self) -> None: ...

    def send(self, batch: Batch) -> None: ...

    def flush(self) -> None:
        """Wait for all that was sent, and raise unless every record was stored."""

    def send_offsets(self, offsets: Offsets, membership: Membership) -> None: ...

    def commit(self) -> None: ...

    def close(self) -> None: ...


class Markers(Protocol):
    """Sees to it that each transaction of one id ends on every partition that it wrote to."""

    def mend(self) -> None:
        """End what the brokers left open, as they decided it. Call it before making the writer."""

    def watch(self) -> None:
        """A transaction has just been committed."""

    def confirm(self) -> None:
        """Wait until no transaction of this id is open on the topics."""

    def close(self) -> None: ...


class Cluster(Protocol):
    def describe(self, names: Sequence[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""

    def config(self, name: str) -> dict[str, str]: ...

    def create(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        """Create a topic, unless it exists."""

    def first_offsets(self, topic: Topic) -> list[int]: ...

    def end_offsets(self, topic: Topic) -> list[int]:
        """The high watermarks, which lie beyond any open transaction."""

    def group_offsets(self, group: str, topic: Topic) -> dict[int, int]:
        """What any group has committed, which may be a little out of date."""

    def trim(self, before: Mapping[tuple[str, int], int]) -> None:
        """Delete the records before an offset, by topic and partition."""

    def reader(self, name: str, offsets: Mapping[int, int], *, verify: bool = True) -> Reader:
        """Without `verify`, a damaged record may be given as it is."""

    def join(self, group: str, name: str) -> Group: ...

    def markers(self, transactional_id: str, topics: Sequence[Topic]) -> Markers: ...

    def writer(self, transactional_id: str | None = None) -> Writer:
        """With an id, this fences the id's last writer and ends its open transaction."""

    def close(self) -> None: ...
