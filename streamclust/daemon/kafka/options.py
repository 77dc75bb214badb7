"""The options of `streamclust run` on Kafka, and the context that one connection shares."""

from typing import NamedTuple

from consumers.kafka.client import Cluster
from streamclust.columns.durations import SECOND
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.wire.topics import ShardTopics, Topics
from streamclust.engine.core import Role
from streamclust.runner.service import Service
from streamclust.settings import Settings
from streamclust.state.encoding import State


class RunOptions(NamedTuple):
    topic: str
    group: str
    settings: Settings
    role: Role = "all"
    until_end: bool = False
    start_from: State | None = None  # An engine's state, whose Model a new group begins with.
    accept_loss: bool = False

    @property
    def workers_group(self) -> str:
        return f"{self.group}.workers"

    @property
    def timeout_seconds(self) -> float:
        return self.settings.kafka.timeout / SECOND


class Context(NamedTuple):
    """What recovery and the streams need. It lasts from connecting to the first `KafkaError`."""

    options: RunOptions
    runtime: Runtime
    service: Service
    cluster: Cluster
    topics: Topics
    shard_topics: ShardTopics | None  # None unless the group has ever run with workers.

    @property
    def shared(self) -> ShardTopics:
        """`shard_topics`, for code that runs only in a group with workers."""
        assert self.shard_topics is not None
        return self.shard_topics
