"""What a daemon was asked to do, and what it has to do it with."""

from typing import NamedTuple

from consumers.kafka.client import Cluster
from streamclust.columns.durations import SECOND
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.wire.topics import ShardTopics, Topics
from streamclust.engine.roles import Role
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
    """It lasts from connecting to the first `KafkaError`."""

    options: RunOptions
    runtime: Runtime
    service: Service
    cluster: Cluster
    topics: Topics
    shard_topics: ShardTopics | None  # If the group has ever run in roles.

    @property
    def shared(self) -> ShardTopics:
        assert self.shard_topics is not None
        return self.shard_topics
