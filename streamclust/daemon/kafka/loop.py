"""An instance's life: stand by until Kafka elects it, recover, stream, begin again on a fault."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing

from consumers.errors import UserError
from consumers.kafka.client import Cluster, Group, KafkaError
from consumers.section import SECOND
from streamclust.daemon.kafka.commit import Committer
from streamclust.daemon.kafka.plan import Plan
from streamclust.daemon.kafka.recovery import Recovery
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.stream import Stream
from streamclust.daemon.kafka.topics import Topics, prepare_topics
from streamclust.daemon.service import Service
from streamclust.engine import Engine

log = logging.getLogger(__name__)

RETRY_AFTER = SECOND // 2


class Daemon:
    def __init__(
        self, connect: Callable[[], Cluster], service: Service, plan: Plan, runtime: Runtime
    ) -> None:
        self._connect, self._service, self._plan, self._runtime = connect, service, plan, runtime

    def run(self) -> None:
        """Return on a stop or at the planned end. Raise only for what no retry mends."""
        while not self._runtime.stopping.is_set():
            with ExitStack() as clients:
                try:
                    return self._attempt(clients)
                except KafkaError as error:
                    self._not_ready(str(error), logging.WARNING)
            self._runtime.sleep(RETRY_AFTER)
        return None

    def _attempt(self, clients: ExitStack) -> None:
        plan = self._plan
        cluster = clients.enter_context(closing(self._connect()))
        topics = prepare_topics(cluster, plan.topic, plan.group)
        # The journal has one partition, so the group gives it to one member.
        group = clients.enter_context(closing(cluster.join(plan.group, topics.journal.name)))
        if not self._await_election(cluster, group, topics):
            return

        self._not_ready("recovering")
        self._serve(Engine(plan.settings))  # The old engine's memory is needed for the new.
        transactional_id = f"streamclust.{plan.group}"
        markers = clients.enter_context(closing(cluster.markers(transactional_id, topics.written)))
        markers.mend()
        writer = clients.enter_context(closing(cluster.writer(transactional_id)))
        patience = plan.settings.kafka.max_rebalance / SECOND
        committer = Committer(writer, markers, group, topics, patience)
        try:
            recovered = Recovery(cluster, topics, plan, self._runtime).run(group)
        except UserError:
            committer.membership()  # If it froze and was replaced, it saw the topics half changed.
            raise
        stream = Stream(cluster, committer, recovered, self._service, plan, self._runtime)
        clients.callback(stream.close)
        stream.begin()
        self._plan = plan._replace(accept_loss=False, start_from=None)
        self._serve(recovered.engine)
        self._service.status.not_ready = None
        log.info("reading %s as the group %s", plan.topic, plan.group)
        stream.run()

    def _await_election(self, cluster: Cluster, group: Group, topics: Topics) -> bool:
        """False if asked to stop first."""
        while not self._runtime.stopping.is_set():
            membership = group.poll(self._plan.settings.kafka.max_rebalance / SECOND)
            if membership is None:
                raise KafkaError("Kafka, while joining the group: no answer in time")
            if membership.partitions:
                return True
            if self._not_ready("standing by"):
                self._serve(Engine(self._plan.settings))  # What it knew is going out of date.
            self._runtime.sleep(SECOND // 5)
            # A group is silent both about an outage and about its topic's deletion.
            if not cluster.describe([topics.journal.name]):
                raise KafkaError(f"the topic {topics.journal.name} was deleted")
        return False

    def _serve(self, engine: Engine) -> None:
        with self._service.lock:
            self._service.engine, self._service.model = engine, engine.learner.model

    def _not_ready(self, reason: str, level: int = logging.INFO) -> bool:
        """Refuse the waiting requests, and return whether the reason is news."""
        status = self._service.status
        if is_news := status.not_ready != reason:
            log.log(level, "%s", reason)
        status.not_ready, status.lag = reason, {}
        for request in self._service.waiting_requests():
            request.done.set_exception(UserError(f"this instance is not ready: {reason}"))
        return is_news
