"""Each driver against the ways in which a transaction loop loses or repeats records."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.admin import MemberToRemove
from kafka.partitioner import murmur2

from consumers.kafka.client import Batch, Committed, KafkaError
from consumers.kafka.connect import connect
from consumers.kafka.cursor import Cursor, read_values
from consumers.kafka.partitioner import partitions_of
from consumers.kafka.produce import ensure_topic
from streamclust.columns.strings import Strings
from streamclust.columns.threads import on_a_thread
from streamclust.daemon.kafka.durable.commit import Committer, TaskCommit, last_committed_step
from streamclust.daemon.kafka.durable.journal import Entry
from streamclust.daemon.kafka.durable.membership import GroupMember
from streamclust.daemon.kafka.wire.topics import prepare_topics
from streamclust.errors import UserError
from streamclust.settings.kafka import KafkaSettings
from tests.consumers.kafka.clients import admin, delete_topic, eventually, read_all


class Owner:
    """What an elected instance holds, with the production commit order on top."""

    def __init__(self, cluster, name, clients):
        ensure_topic(cluster, name, 1)
        self.topics = prepare_topics(cluster, name, name)
        self.group = clients.enter_context(closing(cluster.join(name, self.topics.journal.name)))
        self.member = GroupMember(self.group, rebalance_seconds=10)
        eventually(lambda: self.member.take() or self.member.partitions)
        self.membership = self.member.confirm()
        self.markers = clients.enter_context(closing(cluster.markers(name, self.topics.written)))
        self.writer = clients.enter_context(closing(cluster.writer(name)))
        self.committer = Committer(self.writer, self.markers, name)

    def commit(self, step, *values, pause=None):
        def outputs():
            yield Batch(self.topics.outputs["sessions"].name, values)
            if pause:
                pause()

        entry = Entry(step, {0: step}, 0, [], 0, None)
        self.committer.commit(
            outputs(), [TaskCommit(self.topics.storage(), entry, member=self.member)]
        )


@pytest.fixture
def elect(broker, driver, name):
    @contextmanager
    def take(**settings):
        kafka = KafkaSettings(client=driver, **settings)
        with ExitStack() as clients:
            yield Owner(
                clients.enter_context(closing(connect(broker.address, kafka))), name, clients
            )

    return take


@pytest.fixture
def outcome(elect, cluster):
    """What a successor finds: the values written, and the step of the group's offsets."""

    def look():
        with elect() as successor:
            step = last_committed_step(successor.group.committed(successor.topics.input).values())
            return list(read_values(cluster, successor.topics.outputs["sessions"], 0, 0, 20)), step

    return look


def test_a_record_above_the_request_size_fails_the_whole_transaction(elect, outcome):
    with elect() as owner:
        owner.commit(1, b"first")
        with pytest.raises(UserError, match=r"max\.message\.bytes"):
            owner.commit(2, b"small", bytes(2_000_000))
    assert outcome() == ([b"first"], 1)


def test_a_record_that_the_broker_refuses_commits_nothing(cluster, name, elect, outcome):
    cluster.create(f"{name}.sessions", 1, {"max.message.bytes": "2000"})
    with elect(compression="none") as owner:
        owner.commit(1, b"first")
        with pytest.raises(UserError, match=r"max\.message\.bytes") as refusal:
            owner.commit(2, b"small", bytes(600_000))
    assert not isinstance(refusal.value, KafkaError)  # It would be retried for ever.
    assert outcome() == ([b"first"], 1)


def test_a_batch_that_is_not_delivered_in_time_commits_no_offsets(broker, elect, outcome):
    with elect(timeout="2s") as owner:
        owner.commit(1, b"first")
        owner.markers.confirm()
        with broker.frozen(), pytest.raises(KafkaError, match="while writing"):
            owner.commit(2, b"lost")
    assert outcome() == ([b"first"], 1)


def test_a_timed_out_transaction_fails_aloud(cluster, elect, outcome):
    with elect(transaction_timeout="1s") as owner:

        def outlast_the_timeout():
            owner.writer.flush()
            list(
                read_values(cluster, owner.topics.outputs["sessions"], 0, 0, 20)
            )  # Waits for the abort.

        with pytest.raises(KafkaError):
            owner.commit(1, b"slow", pause=outlast_the_timeout)
    assert outcome() == ([], 0)


def test_a_fenced_writer_fails_even_with_nothing_to_write(cluster, name, elect, outcome):
    with elect() as owner:
        owner.commit(1, b"first")
        cluster.writer(name).close()
        with pytest.raises(KafkaError):
            owner.commit(2)
    assert outcome() == ([b"first"], 1)


def test_a_former_member_cannot_commit_though_its_writer_is_not_fenced(cluster, name, outcome):
    with ExitStack() as clients:
        with ExitStack() as membership:
            former = Owner(cluster, name, membership)
        writer = clients.enter_context(closing(cluster.writer(name)))
        successor = clients.enter_context(closing(cluster.join(name, former.topics.journal.name)))
        eventually(lambda: successor.poll(1))
        writer.begin()
        writer.send(Batch(former.topics.outputs["sessions"].name, [b"stale"]))
        writer.flush()
        with pytest.raises(KafkaError, match="committing offsets"):
            writer.send_offsets({(name, 0): Committed(1, "")}, former.membership)
    assert outcome() == ([], 0)


def test_a_member_that_was_thrown_out_cannot_commit_on_joining_again(broker, name, elect, outcome):
    """Its writer is not fenced, and the broker would take both generation -1 and the new one."""
    with elect(session_timeout="2s") as owner:
        owner.commit(1, b"first")

        def be_thrown_out():
            with admin(broker) as client:
                client.remove_group_members(name, [MemberToRemove(owner.membership.member_id)])
            eventually(
                lambda: (
                    (now := owner.group.poll(0.1)) and now.member_id != owner.membership.member_id
                )
            )

        with pytest.raises(KafkaError, match="lost its place"):
            owner.commit(2, b"stale", pause=be_thrown_out)
    assert outcome() == ([b"first"], 1)


def test_a_commit_that_the_broker_does_not_answer_ends_at_its_deadline(broker, elect, outcome):
    with elect(timeout="2s") as owner:
        owner.writer.begin()
        owner.writer.send(Batch(owner.topics.outputs["sessions"].name, [b"maybe"]))
        owner.writer.flush()
        owner.writer.send_offsets(
            {(owner.topics.input.name, 0): Committed(1, "streamclust step 1")}, owner.membership
        )
        with broker.frozen(), pytest.raises(KafkaError, match="committing"):
            owner.writer.commit()
    assert outcome() in [([], 0), ([b"maybe"], 1)]


def test_offsets_that_the_broker_does_not_answer_end_at_their_deadline(broker, elect, outcome):
    with elect(timeout="2s") as owner:
        owner.commit(1, b"first")
        owner.writer.begin()
        offsets = {(owner.topics.input.name, 0): Committed(2, "streamclust step 2")}
        with broker.frozen(), pytest.raises(KafkaError, match="committing offsets"):
            on_a_thread(lambda: owner.writer.send_offsets(offsets, owner.membership)).result(30)
    assert outcome() == ([b"first"], 1)


def test_a_groups_offsets_are_read_from_outside_during_a_transaction(cluster, name, elect):
    with elect() as owner:
        assert cluster.group_offsets(name, owner.topics.input) == {}
        owner.commit(1, b"first")
        eventually(lambda: cluster.group_offsets(name, owner.topics.input) == {0: 1})
        owner.writer.begin()
        owner.writer.send_offsets({(name, 0): Committed(2, "")}, owner.membership)
        assert cluster.group_offsets(name, owner.topics.input) == {0: 1}
        assert owner.member.is_unchanged()


def test_a_joining_member_takes_nothing_from_the_owner(cluster, name, elect):
    with (
        elect(session_timeout="2s") as owner,
        closing(cluster.join(name, f"{name}.journal")) as standby,
    ):
        membership = eventually(lambda: owner.group.poll(1) and standby.poll(0.1))
        assert not membership.partitions
        owner.commit(1, b"still mine")


def test_a_topic_that_is_made_again_has_another_id(broker, cluster, name):
    ensure_topic(cluster, name, 1)
    before = cluster.describe([name])[name]
    delete_topic(broker, name)
    eventually(lambda: not cluster.describe([name]))
    ensure_topic(cluster, name, 1)
    assert cluster.describe([name])[name].id != before.id


def test_reading_passes_aborted_records_and_never_skips_deleted_ones(cluster, name):
    ensure_topic(cluster, name, 1)
    topic = cluster.describe([name])[name]
    for value, commits in (b"a", True), (b"aborted", False), (b"b", True), (b"aborted", False):
        with closing(cluster.writer(name)) as writer:
            writer.begin()
            writer.send(Batch(name, [value]))
            writer.flush()
            if commits:
                writer.commit()
    cluster.writer(name).close()
    assert list(read_values(cluster, topic, 0, 0, 20)) == [b"a", b"b"]
    cluster.trim({(name, 0): 2})
    with pytest.raises(KafkaError, match=r"(?i)offset"):
        list(read_values(cluster, topic, 0, 0, 20))


def test_a_partition_that_was_paused_goes_on_without_a_gap_or_a_repeat(cluster, name):
    ensure_topic(cluster, name, 2)
    numbers = [str(number) for number in range(6000)]
    with closing(cluster.writer()) as writer:
        writer.send(Batch(name, [n.encode().ljust(2000) for n in numbers], Strings.of(numbers)))
        writer.flush()
    topic = cluster.describe([name])[name]
    ends = cluster.end_offsets(topic)
    with closing(Cursor(cluster, topic, {0: 0, 1: 0}, 20)) as cursor:
        cursor.share = 1
        stages = [[10, 10], [10, ends[1] // 2], [ends[0], ends[1] // 2], ends]
        taken = [cursor.take_before(dict(enumerate(offsets))) for offsets in stages]
    for partition, end in enumerate(ends):
        parts = [stage[partition].offsets for stage in taken if partition in stage]
        assert [offset for part in parts for offset in part] == list(range(end))


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_written_and_read_with_keys_placed_as_in_java(broker, driver, name, codec):
    keys = [f"visitor {number}" for number in range(50)]
    settings = KafkaSettings(client=driver, compression=codec)
    with closing(connect(broker.address, settings)) as cluster:
        ensure_topic(cluster, name, 3)
        with closing(cluster.writer()) as writer:
            writer.send(Batch(name, [key.encode() for key in keys], Strings.of(keys)))
            writer.flush()
        found = {
            value.decode(): partition
            for partition, fetched in read_all(cluster, name).items()
            for value in fetched.values
        }
    assert found == dict(zip(keys, partitions_of(Strings.of(keys), 3), strict=True))


@given(st.lists(st.text()), st.integers(1, 100))
def test_keys_hash_as_in_the_client_library(keys, count):
    expected = [(murmur2(key.encode()) & 0x7FFFFFFF) % count for key in keys]
    assert partitions_of(Strings.of(keys), count).tolist() == expected


def test_reading_goes_on_past_a_restart_of_the_broker(broker, name):
    """Each restart begins a new leader epoch, against which a client checks its position."""

    def write(value):
        with closing(
            connect(broker.address, KafkaSettings(timeout="60s", compression="none"))
        ) as cluster:
            ensure_topic(cluster, name, 1)
            with closing(cluster.writer(name)) as writer:
                writer.begin()
                writer.send(Batch(name, [value]))
                writer.flush()
                writer.commit()
                writer.begin()
                writer.send(Batch(name, [b"aborted" * 100_000] * 3))
                writer.flush()
            cluster.writer(name).close()

    write(b"before")
    with broker.down():
        pass
    write(b"after")
    for driver in "kafka-python", "auto":
        with closing(connect(broker.address, KafkaSettings(client=driver))) as cluster:
            topic = cluster.describe([name])[name]
            assert list(read_values(cluster, topic, 0, 0, 5)) == [b"before", b"after"]


def test_many_threads_can_ask_one_cluster_at_once(site):
    site.send([b"a"], partitions=1)
    topic = site.cluster.describe([site.name])[site.name]
    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(site.cluster.end_offsets, [topic] * 200)) == [[1]] * 200
