"""The driver for confluent-kafka."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, repeat
from typing import Any

import confluent_kafka as confluent
import numpy as np
from confluent_kafka import KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from consumers.kafka.admin import ClusterAdmin, committed_offsets
from consumers.kafka.client import (
    DEFAULT_GROUP,
    Batch,
    Committed,
    Fetched,
    Membership,
    Offsets,
    Topic,
    close_soon,
    group_polls,
    handshake_timeout_ms,
    resend_timeout_ms,
)
from consumers.kafka.cursor import join
from consumers.kafka.faults import failure, timed_out, unreachable, unusable_tls_files
from consumers.kafka.retries import first_answer
from consumers.kafka.tokens import token_source
from streamclust.columns.durations import SECOND
from streamclust.columns.packed import Packed
from streamclust.columns.threads import on_a_thread
from streamclust.errors import UserError
from streamclust.settings.kafka import KafkaSettings

Code = confluent.KafkaError

_MAX_POLL_RECORDS = 2000  # Their objects stay in the cache, and the GIL is soon free again.
# Each costs an eighth of a record's reading, and only a histogram uses them. So in a large poll,
# neighbouring records share one.
_TIMESTAMPS_A_POLL = 128

# Without a logger the library writes to standard error.
_muted = logging.getLogger(__name__)
_muted.disabled = True


class ConfluentCluster(ClusterAdmin):
    def __init__(self, brokers: str, settings: KafkaSettings, group: str = DEFAULT_GROUP) -> None:
        super().__init__(brokers, settings)
        self._group, self._seconds = group, settings.timeout / SECOND
        try:
            self._check_login(brokers)
        except UserError:
            self.close()
            raise

    def _check_login(self, brokers: str) -> None:
        """This library has its own TLS and SASL, and a reader that fails them is only silent."""
        reported: deque[str] = deque(maxlen=50)
        reporting: dict[str, Any] = {"error_cb": lambda error: reported.append(error.str())}
        options = self._options() | reporting
        clients: list[AdminClient] = []

        def ask() -> Future[Any]:
            try:
                client = AdminClient(options)
            except KafkaException:
                raise unusable_tls_files() from None
            clients.append(client)
            return client.describe_cluster(request_timeout=self._seconds)

        try:
            # A client asks one broker only, which may be frozen and not yet fenced.
            first_answer(
                lambda: ask().result(self._seconds),
                lambda error: isinstance(error, KafkaException | TimeoutError),
                seconds=self._seconds,
            )
        except KafkaException, TimeoutError:
            for client in clients:
                client.poll(0)
            raise unreachable(brokers, reported) from None
        finally:
            on_a_thread(clients.clear)  # The library closes a client when nothing refers to it.

    def _options(self) -> dict[str, Any]:
        """A new client starts from the brokers in service, so that it waits for no frozen one."""
        return _connection_options(",".join(self._brokers.in_service()), self._settings)

    def reader(self, name: str, offsets: Mapping[int, int], *, verify: bool = True) -> _Reader:
        options = {
            # A reader joins no group, but the library wants one and looks up its coordinator.
            "group.id": self._group,
            "enable.partition.eof": True,
            "check.crcs": verify,  # On a mismatch the library may abort the process.
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,
        }
        return _Reader(self._consumer(options), name, offsets)

    def join(self, group: str, name: str) -> _Group:
        options = {
            "group.id": group,
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": self._settings.session_timeout // 1000,
            "heartbeat.interval.ms": self._settings.session_timeout // 10_000,
            "max.poll.interval.ms": self._settings.max_poll_interval // 1000,
            "auto.offset.reset": "latest",
        }
        committed = partial(committed_offsets, self._brokers, group)
        return _Group(self._consumer(options), name, committed)

    def _consumer(self, options: dict[str, Any]) -> confluent.Consumer:
        safe = {
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
        }
        return confluent.Consumer(self._options() | safe | options)

    def writer(self, transactional_id: str | None = None) -> _Writer:
        options = self._options() | {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "compression.type": self._settings.compression,
            "batch.size": 512 * 1024,
            "linger.ms": 500,  # Every send is followed by a flush.
            "queue.buffering.max.messages": 0,  # No limit, since the caller sets its own.
            "delivery.report.only.error": True,
            "allow.auto.create.topics": False,
        }
        if transactional_id:
            options["transactional.id"] = transactional_id
            limit = options["transaction.timeout.ms"] = self._settings.transaction_timeout // 1000
            # Once the group's coordinator has left the cluster, the library looks for the next only
            # when one of its connections opens or closes (librdkafka issue 5511).
            options["connections.max.idle.ms"] = resend_timeout_ms(self._settings)
            # The library refuses a timeout for requests that is longer.
            options["socket.timeout.ms"] = min(options["socket.timeout.ms"], limit - 100)
        return _Writer(options, self._seconds)


class _Reader:
    def __init__(self, consumer: confluent.Consumer, name: str, offsets: Mapping[int, int]) -> None:
        self._consumer, self._name = consumer, name
        self._positions = dict(offsets)
        self._paused: set[int] = set()
        self._fault: Code | None = None
        consumer.assign([TopicPartition(name, *place) for place in offsets.items()])

    def poll(self, seconds: float) -> dict[int, Fetched]:
        with _translated(f"reading {self._name}"):
            if self._fault:
                raise KafkaException(self._fault)
            # `consume` would wait out its time unless it got all it asked for.
            messages = self._consumer.consume(1, seconds)
            messages += self._consumer.consume(_MAX_POLL_RECORDS, 0)
            if any(map(Message.error, messages)):
                messages = list(self._records(messages))
        fetched = _by_partition(messages)
        for partition, records in fetched.items():
            self._advance(partition, int(records.offsets[-1]) + 1)
        return fetched

    def _records(self, messages: list[Any]) -> Iterator[Message]:
        """The records before any error. They may be all that is needed, so the next poll raises."""
        for message in messages:
            if (error := message.error()) is None:
                yield message
            elif error.code() == Code._PARTITION_EOF:
                self._advance(message.partition(), message.offset())
            elif error.code() != Code.GROUP_AUTHORIZATION_FAILED:  # Reading needs no group.
                self._fault = error
                return

    def _advance(self, partition: int, position: int) -> None:
        self._positions[partition] = max(self._positions[partition], position)

    def positions(self) -> dict[int, int]:
        return self._positions.copy()

    def pause(self, partitions: Collection[int]) -> None:
        wanted = set(partitions)
        if paused := wanted - self._paused:
            self._consumer.pause([TopicPartition(self._name, number) for number in paused])
        if resumed := self._paused - wanted:
            self._consumer.resume([TopicPartition(self._name, number) for number in resumed])
        self._paused = wanted

    def close(self) -> None:
        close_soon(self._consumer.close)


class _Group:
    def __init__(
        self,
        consumer: confluent.Consumer,
        name: str,
        committed: Callable[[Topic], dict[int, Committed]],
    ) -> None:
        self._consumer, self._committed = consumer, committed
        self._joined = False
        self._revoked: frozenset[int] = frozenset()
        consumer.subscribe(
            [name], on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
        )

    def _on_assign(self, consumer: confluent.Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(partitions)
        consumer.pause(partitions)
        self._joined = True

    def _on_revoke(self, consumer: confluent.Consumer, partitions: list[TopicPartition]) -> None:
        self._revoked |= {p.partition for p in partitions}

    def _on_lost(self, consumer: confluent.Consumer, partitions: list[TopicPartition]) -> None:
        self._on_revoke(consumer, partitions)
        self._joined = False

    def poll(self, seconds: float) -> Membership | None:
        with _translated("joining the group"):
            for wait in group_polls(seconds):
                if (message := self._consumer.poll(wait)) is not None and message.error():
                    raise KafkaException(message.error())
                if self._joined:
                    partitions = frozenset(p.partition for p in self._consumer.assignment())
                    metadata = self._consumer.consumer_group_metadata()
                    revoked, self._revoked = self._revoked, frozenset()
                    # The id is read after the metadata, so it shows any earlier expulsion.
                    member_id = self._consumer.memberid() or ""
                    return Membership(partitions, revoked, member_id, metadata)
        return None

    def committed(self, topic: Topic) -> dict[int, Committed]:
        return self._committed(topic)

    def close(self) -> None:
        close_soon(self._consumer.close)


class _Writer:
    def __init__(self, options: dict[str, Any], seconds: float) -> None:
        self._seconds = seconds
        failures: deque[Code] = deque(maxlen=1)
        self._failures = failures
        self._producer = confluent.Producer(
            options | {"on_delivery": lambda error, _: failures.append(error)}
        )
        if "transactional.id" in options:
            with _translated("taking the transactional id"):
                self._producer.init_transactions(seconds)

    def begin(self) -> None:
        with _translated("beginning a transaction"):
            self._producer.begin_transaction()

    def send(self, batch: Batch) -> None:
        columns: list[Any] = [repeat(batch.topic), batch.values, batch.key_bytes() or repeat(None)]
        if batch.partition is not None:
            columns.append(repeat(batch.partition))
        with _translated(f"writing to {batch.topic}"):
            deque(map(self._producer.produce, *columns, strict=False), maxlen=0)

    def flush(self) -> None:
        with _translated("writing"):
            unanswered = self._producer.flush(self._seconds)
            if self._failures:
                raise KafkaException(self._failures[0])
        if unanswered:
            raise timed_out("writing")

    def send_offsets(self, offsets: Offsets, membership: Membership) -> None:
        marked = [TopicPartition(*place, *committed) for place, committed in offsets.items()]
        send = partial(
            self._producer.send_offsets_to_transaction, marked, membership.group_metadata
        )
        # The library ignores its timeout for as long as the coordinator is silent.
        with _translated("committing offsets"):
            on_a_thread(partial(send, self._seconds)).result(self._seconds)

    def commit(self) -> None:
        with _translated("committing"):
            self._producer.commit_transaction(self._seconds)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        close_soon(lambda: delattr(self, "_producer"))


@contextmanager
def _translated(doing: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise timed_out(doing) from None
    except (KafkaException, SystemError) as exception:
        # A fatal error that strikes between two callbacks comes wrapped in a `SystemError`.
        cause = exception.__cause__ or exception
        if not isinstance(cause, KafkaException):
            raise
        error = cause.args[0]
        raise failure(doing, error.code(), error.name().strip("_")) from None


def _connection_options(brokers: str, settings: KafkaSettings) -> dict[str, Any]:
    options = {
        "bootstrap.servers": brokers,
        "client.id": "streamclust",
        "retry.backoff.ms": 5,
        "reconnect.backoff.max.ms": 1000,
        "socket.connection.setup.timeout.ms": handshake_timeout_ms(settings),
        "api.version.request.timeout.ms": handshake_timeout_ms(settings),
        "socket.timeout.ms": resend_timeout_ms(settings),
        "logger": _muted,
        "security.protocol": settings.security_protocol,
        "sasl.mechanism": settings.uses_sasl and settings.sasl_mechanism,
        "sasl.username": settings.username,
        "sasl.password": settings.password and settings.password.get_secret_value(),
        "ssl.ca.location": settings.ca_file and str(settings.ca_file),
        "ssl.certificate.location": settings.certificate_file and str(settings.certificate_file),
        "ssl.key.location": settings.key_file and str(settings.key_file),
        "ssl.key.password": settings.key_password and settings.key_password.get_secret_value(),
    }
    if settings.uses_tokens:
        options |= {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": partial(_token, settings)}
    return {name: value for name, value in options.items() if value}


def _token(settings: KafkaSettings, _: str | None) -> tuple[str, float, str, dict[str, str]]:
    """A token, its expiry, a principal's name that is only logged, and the SASL extensions."""
    try:
        secret, expires_at = token_source(settings).get()
        # An earlier expiry makes the library renew the token well before it logs in again.
        value, seconds = secret.get_secret_value(), 0.75 * (expires_at - time.time())
    except UserError:
        # The library can't take an exception here. The brokers refuse this instead, and the next
        # `connect` reports the cause.
        value, seconds = "none", 0
    return value, time.time() + max(seconds, 1), "streamclust", settings.oauth_extensions


def _by_partition(messages: list[Message]) -> dict[int, Fetched]:
    def column(numbers: Iterator[Any]) -> Any:
        return np.fromiter(numbers, np.int64, len(messages))

    partitions = column(map(Message.partition, messages))
    offsets = column(map(Message.offset, messages))
    stride = 1 + len(messages) // _TIMESTAMPS_A_POLL
    sampled = [message.timestamp()[1] for message in messages[::stride]]
    timestamps = np.array(sampled, np.int64).repeat(stride)[: len(messages)]
    fetched = Fetched(offsets, timestamps, Packed.of(list(map(Message.value, messages))))
    runs = defaultdict(list)
    for start, end in pairwise(np.flatnonzero(np.diff(partitions, prepend=-1, append=-1)).tolist()):
        runs[int(partitions[start])].append(fetched.part(slice(start, end)))
    return {partition: join(parts) for partition, parts in runs.items()}
