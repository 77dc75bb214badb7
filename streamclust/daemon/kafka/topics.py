"""The topics of one group, and their creation."""

from __future__ import annotations

import re
from typing import NamedTuple

from consumers.errors import UserError
from consumers.kafka.client import Cluster, Topic
from consumers.kafka.connect import await_topics

_HOUR_MS = 3_600_000

# The daemon trims its state itself. Kafka must drop none of it.
_KEEP_ALL = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Trimmed records leave the brokers' disks only with their whole segment.
_STATE = _KEEP_ALL | {"segment.bytes": str(64 << 20), "segment.ms": str(_HOUR_MS)}
# All Models have one key, so the latest stays for good and the others for a week.
_MODELS = {"cleanup.policy": "compact", "min.compaction.lag.ms": str(7 * 24 * _HOUR_MS)}


class Topics(NamedTuple):
    """The input, then `GROUP.` and each field's name."""

    input: Topic
    sessions: Topic
    assignments: Topic
    models: Topic
    rejected: Topic
    journal: Topic
    snapshots: Topic

    @property
    def names(self) -> list[str]:
        return [topic.name for topic in self]

    @property
    def written(self) -> tuple[Topic, ...]:
        return self[1:]


def prepare_topics(cluster: Cluster, input_name: str, group: str) -> Topics:
    """Look the topics up, having created those of the group that are missing."""
    if not re.fullmatch(r"[\w.-]{1,200}", group, re.ASCII):
        raise UserError("--group starts topics' names: use up to 200 letters, digits, ., _ and -")
    names = {kind: f"{group}.{kind}" for kind in Topics._fields[1:]}
    if input_name in names.values():
        raise UserError(f"the group {group} writes to {input_name}, so it cannot read it too")
    wanted = [input_name, *names.values()]
    found = cluster.describe(wanted)
    if input_name not in found:
        raise UserError(f"the topic {input_name} does not exist")

    by_visitor = found[input_name].partitions
    for kind, partitions, config in (
        ("sessions", by_visitor, {}),
        ("assignments", by_visitor, {}),
        ("models", 1, _MODELS),
        ("rejected", 1, {}),
        ("journal", 1, _STATE),
        ("snapshots", 1, _STATE),
    ):
        if names[kind] not in found:
            cluster.create(names[kind], partitions, config)
        elif config is _STATE:
            _check_state_topic(cluster, found[names[kind]])
    found = await_topics(cluster, wanted)
    return Topics(*(found[name] for name in wanted))


def _check_state_topic(cluster: Cluster, topic: Topic) -> None:
    if topic.partitions != 1:
        raise UserError(f"{topic.name} has {topic.partitions} partitions and must have one")
    config = cluster.config(topic.name)
    for key, value in _KEEP_ALL.items():
        if config[key] != value:
            raise UserError(f"{topic.name} has {key}={config[key]}, which loses state: set {value}")
