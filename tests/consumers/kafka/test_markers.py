"""Transactions that a broker completed without their markers."""

import struct
from contextlib import closing, suppress
from importlib.util import find_spec

import pytest
from kafka import TopicPartition, errors
from kafka.admin import AbortTransactionSpec

from consumers.kafka.client import KafkaError
from consumers.kafka.connect import connect
from streamclust.columns.durations import MINUTE
from streamclust.daemon.kafka.durable.commit import Committer
from streamclust.daemon.kafka.wire.topics import prepare_topics
from streamclust.settings.kafka import KafkaSettings
from tests.consumers.kafka.clients import admin, eventually
from tests.daemon.kafka import checks
from tests.daemon.kafka.daemons import Site
from tests.daemon.kafka.fake import START
from tests.daemon.kafka.simulation import Killed, kill

CLICKS = [checks.click(visitor, START + n) for n, visitor in enumerate("abcdefgh")]
OFFSETS = "__consumer_offsets"
# How the transaction with the sessions ended, and where its marker is missing. All groups share
# the offsets' partition, so only the last case can lack a marker there.
CASES = {
    "commit-outputs": ("commit", ["sessions-0", "sessions-1"]),
    "commit-state": ("commit", ["journal-0", "sessions-1"]),
    "abort-outputs": ("abort", ["sessions-0"]),
    "abort-forgotten": ("abort", ["sessions-0"]),
    "commit-unconfirmed": ("commit", ["sessions-0"]),
    "abort-all": ("abort", ["sessions-0", "sessions-1", "journal-0"]),
    "commit-offsets": ("commit", [OFFSETS]),
}


@pytest.fixture(scope="module")
def sites(broker):
    """A group for each case, after one restart in which the markers were cut from the logs."""
    drivers = ["kafka-python", "auto" if find_spec("confluent_kafka") else "kafka-python"]
    with closing(connect(broker.address, KafkaSettings(timeout="60s"))) as cluster:
        made = {c: Site(broker, cluster, drivers[n % 2], c) for n, c in enumerate(CASES)}
        for case, (ending, _) in CASES.items():
            _die_writing_sessions(made[case], ending)
        with broker.down():
            for case, (_, partitions) in CASES.items():
                for partition in partitions:
                    folder = f"{OFFSETS}-0" if partition == OFFSETS else f"{case}.{partition}"
                    _cut_last_marker(broker.folder / "data" / folder)
        eventually(lambda: _answers(made["commit-offsets"]))
        yield made


def _die_writing_sessions(site, ending):
    commit = Committer.commit

    def commit_and_die(self, outputs, sealed):
        [part] = sealed
        if part.entry.closed and ending == "abort":
            part.member.confirm = kill  # By then every record is stored.
        commit(self, outputs, sealed)
        if part.entry.closed:
            kill()

    site.send(CLICKS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Committer, "commit", commit_and_die)
        with pytest.raises(Killed):
            site.run_to_end("kafka.transaction_timeout=2s")
    eventually(lambda: _state(site) == f"Complete{ending.title()}")


def _state(site):
    with admin(site.broker) as client:
        [found] = client.describe_transactions([f"streamclust.{site.name}"]).values()
    return found.state


def _answers(site):
    with suppress(errors.KafkaError):
        return _state(site)


def _cut_last_marker(folder):
    """Along with anything after it."""
    segment = max(folder.glob("*.log"))
    data, at, markers = segment.read_bytes(), 0, []
    while at < len(data):
        length, attributes = struct.unpack_from(">8xi9xh", data, at)
        if attributes & 0x20:
            markers.append(at)
        at += 12 + length
    segment.write_bytes(data[: markers[-1]])


def _markers(site):
    topics = prepare_topics(site.cluster, site.name, site.name)
    return closing(site.cluster.markers(f"streamclust.{site.name}", topics.written))


def _assert_exact(site):
    site.run_to_end()
    assert checks.outline(site.read("sessions")) == checks.naive_sessions(CLICKS, 30 * MINUTE)


@pytest.mark.parametrize(
    "case", ["commit-offsets", "commit-outputs", "commit-state", "abort-outputs", "abort-all"]
)
def test_the_daemon_writes_the_missing_markers_and_stays_exact(sites, case, caplog):
    _assert_exact(sites[case])
    assert f"left out the {CASES[case][0]} marker" in caplog.text


def test_no_transaction_begins_while_the_last_one_hangs(sites):
    site = sites["commit-unconfirmed"]
    topics = prepare_topics(site.cluster, site.name, site.name)
    with (
        closing(connect(site.broker.address, KafkaSettings(timeout="1s"))) as cluster,
        closing(cluster.markers(f"streamclust.{site.name}", topics.written)) as markers,
    ):
        markers.watch()
        with pytest.raises(KafkaError, match="the last transaction to end"):
            Committer(None, markers, site.name).commit([], [])


def test_an_ending_that_kafka_forgot_is_not_guessed_and_an_abort_by_hand_mends_it(sites):
    site = sites["abort-forgotten"]
    site.cluster.writer(f"streamclust.{site.name}").close()
    with _markers(site) as markers, pytest.raises(KafkaError, match="sessions-0, and Kafka no"):
        markers.repair()
    partition = TopicPartition(f"{site.name}.sessions", 0)
    with admin(site.broker) as client:
        [it] = client.describe_producers([partition])[partition].active_producers
        client.abort_transaction(
            AbortTransactionSpec(partition, it.producer_id, it.producer_epoch, it.coordinator_epoch)
        )
    _assert_exact(site)
