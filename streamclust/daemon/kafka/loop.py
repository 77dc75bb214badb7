"""The life of an instance: stand by until Kafka assigns it work, recover the state, stream.

After a Kafka failure it drops its clients and starts again from the beginning.
"""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing

from consumers.kafka.client import Cluster, KafkaError
from streamclust.columns.durations import SECOND
from streamclust.daemon.kafka.durable.membership import GroupMember
from streamclust.daemon.kafka.durable.takeover import (
    join,
    open_committer,
    take_learner,
    take_shards,
)
from streamclust.daemon.kafka.durable.task import Task
from streamclust.daemon.kafka.handover import begin_group, clear_shards, gather_in, hand_out
from streamclust.daemon.kafka.options import Context, RunOptions
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.streams.learning import LearnerStream, WholeStream
from streamclust.daemon.kafka.streams.worker import WorkerStream
from streamclust.daemon.kafka.wire.directory import announce_learner, announce_shards
from streamclust.daemon.kafka.wire.topics import (
    find_shard_count,
    prepare_shard_topics,
    prepare_topics,
)
from streamclust.engine.core import Engine
from streamclust.engine.roles import live_engine
from streamclust.errors import UserError
from streamclust.runner.service import Phase, Service

log = logging.getLogger(__name__)

RETRY_AFTER = SECOND // 2


class Daemon:
    def __init__(
        self,
        connect: Callable[[], Cluster],
        service: Service,
        options: RunOptions,
        runtime: Runtime,
    ) -> None:
        self._connect, self._service = connect, service
        self._options, self._runtime = options, runtime
        service.status.is_placeholder = True

    def prepare(self, cluster: Cluster) -> Context:
        """Look up the group's topics, and create those that are missing."""
        options, shared = self._options, None
        topics = prepare_topics(cluster, options.topic, options.group)
        if options.role != "all" or find_shard_count(cluster, options.group):
            wanted = None if options.role == "all" else options.settings.kafka.shards
            shared = prepare_shard_topics(cluster, topics, options.group, wanted)
        return Context(options, self._runtime, self._service, cluster, topics, shared)

    def run(self) -> None:
        """Run until asked to stop, or to the input's end with `--until-end`.

        A `KafkaError` is retried. Any other error is raised.
        """
        attempt = self._work if self._options.role == "worker" else self._learn
        while not self._runtime.stopping.is_set():
            with ExitStack() as clients:
                try:
                    cluster = clients.enter_context(closing(self._connect()))
                    return attempt(self.prepare(cluster), clients)
                except KafkaError as error:
                    self._not_ready("retrying", str(error))
            self._runtime.sleep(RETRY_AFTER)
        return None

    def _learn(self, context: Context, clients: ExitStack) -> None:
        """Stand by until elected, then run the learner, in the role "all" or "learner"."""
        options, topics = self._options, context.topics
        member = join(context, clients, as_worker=False)
        if self._await_partitions(context, member) is None:
            return
        self._not_ready("recovering")
        self._drop_engines()  # The old engine's memory is needed for the new.
        # While this one stood by, another may have created the shard topics.
        context = self.prepare(context.cluster)
        committer = open_committer(context, clients)
        task, is_new = take_learner(context, member)
        if is_new:
            begin_group(context, member, committer, task)
        if task.engine.role != options.role:
            (gather_in if options.role == "all" else hand_out)(context, member, committer, task)
        shards = context.shared.shards if options.role == "learner" else 0
        if options.role == "all" and context.shard_topics:
            clear_shards(context)
        stream = (LearnerStream if shards else WholeStream)(context, member, committer, task)
        clients.callback(stream.close)
        url = self._service.directory.own
        if stream.begin(announce_learner(topics.owners, url, shards)):
            self._serve(task.engine, {}, "learning" if shards else f"reading {options.topic}")
        if isinstance(stream, WholeStream) and options.until_end:
            stream.run_to_end()
        else:
            stream.run()
        if not member.kept:
            raise KafkaError("this instance is no longer the active one")

    def _work(self, context: Context, clients: ExitStack) -> None:
        """Run the shards that Kafka assigns to this worker, with a new stream at each rebalance."""
        member = join(context, clients, as_worker=True)
        tasks: dict[int, Task] = {}
        while (kept := self._await_partitions(context, member)) is not None:
            tasks = {shard: tasks[shard] for shard in kept}
            self._service.replace(self._service.engine, {n: it.engine for n, it in tasks.items()})
            if not tasks:
                self._not_ready("recovering")
            with ExitStack() as own:
                context = self.prepare(context.cluster)
                committer, gained = take_shards(context, own, member, member.partitions - kept)
                tasks = dict(sorted((tasks | gained).items()))
                stream = WorkerStream(context, member, committer, list(tasks.values()))
                own.callback(stream.close)
                url = self._service.directory.own
                if stream.begin(announce_shards(context.topics.owners, url, tasks)):
                    engines = {shard: task.engine for shard, task in tasks.items()}
                    doing = f"running the shards {', '.join(map(str, tasks))}"
                    self._serve(self._service.engine, engines, doing)
                stream.run()

    def _await_partitions(self, context: Context, member: GroupMember) -> frozenset[int] | None:
        """Wait until this member has partitions, and return those that it held all along.

        Returns None if the instance is asked to stop first.
        """
        while not self._runtime.stopping.is_set():
            kept = member.take()
            if member.partitions:
                return kept
            if self._not_ready("standing_by"):
                self._drop_engines()  # Their state is going out of date.
            self._runtime.sleep(SECOND // 5)
            # Polling the group reports neither an outage nor a deleted topic.
            if not context.cluster.describe([context.topics.journal.name]):
                raise KafkaError(f"the topic {context.topics.journal.name} was deleted")
        return None

    def _serve(self, engine: Engine, shards: dict[int, Engine], doing: str) -> None:
        """Let HTTP answer from these engines. The options for the first start only are used up."""
        self._service.replace(engine, shards)
        self._options = self._options._replace(accept_loss=False, start_from=None)
        self._service.status.mark_ready()
        log.info("%s, as the group %s", doing, self._options.group)

    def _drop_engines(self) -> None:
        empty = live_engine(self._options.settings, self._options.role)
        self._service.status.is_placeholder = True
        self._service.replace(empty, {})
        self._service.model = empty.learner.model

    def _not_ready(self, phase: Phase, fault: str = "") -> bool:
        """Fail `/readyz` and the waiting requests. Returns whether the reason is a new one."""
        status, reason = self._service.status, fault or phase.replace("_", " ")
        if is_new := status.not_ready != reason:
            log.log(logging.WARNING if fault else logging.INFO, "%s", reason)
        status.phase = phase
        status.not_ready, status.lag, status.inbox_lag = reason, {}, {}
        for request in self._service.waiting_requests():
            request.done.set_exception(UserError(f"this instance is not ready: {reason}"))
        return is_new
