"""The compacted topic in which instances announce what they run, and at which URL.

Every instance follows it, so that it can forward an HTTP request to the right one.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

from consumers.kafka.client import Batch, Cluster, Topic
from streamclust.columns.durations import SECOND
from streamclust.columns.strings import Strings
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.errors import UserError
from streamclust.runner.service import Service

_LEARNER = "learner"


def announce_learner(owners: Topic, url: str | None, shards: int) -> Iterator[Batch]:
    yield _announcement(owners, _LEARNER, url=url, shards=shards)


def announce_shards(owners: Topic, url: str | None, shards: Iterable[int]) -> Iterator[Batch]:
    return (_announcement(owners, f"shard {number}", url=url) for number in shards)


def _announcement(owners: Topic, key: str, **facts: object) -> Batch:
    return Batch(owners.name, [json.dumps({"runs": key, **facts}).encode()], Strings.of([key]))


def follow_directory(
    connect: Callable[[], Cluster], name: str, service: Service, runtime: Runtime
) -> None:
    """Keep `service.directory` current until the daemon stops.

    Kafka failures are retried silently, because the main loop reports them.
    """
    while not runtime.stopping.is_set():
        with suppress(UserError), closing(connect()) as cluster:
            if topic := cluster.describe([name]).get(name):
                _follow(cluster, topic, service, runtime)
        runtime.sleep(SECOND)


def _follow(cluster: Cluster, topic: Topic, service: Service, runtime: Runtime) -> None:
    latest: dict[str, dict[str, Any]] = {_LEARNER: {"url": None, "shards": 0}}
    offsets = dict(enumerate(cluster.first_offsets(topic)))
    with closing(cluster.reader(topic.name, offsets)) as reader:
        while not runtime.stopping.is_set():
            for fetched in reader.poll(0.5).values():
                latest |= {it["runs"]: it for it in map(json.loads, filter(None, fetched.values))}
                count = latest[_LEARNER]["shards"]
                shards = tuple(latest.get(f"shard {n}", {}).get("url") for n in range(count))
                learner = latest[_LEARNER]["url"]
                service.directory = service.directory._replace(learner=learner, shards=shards)
