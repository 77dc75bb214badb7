"""A click with only a user id belongs to the visitor last seen with that user, in every role."""

from collections import Counter, deque
from random import Random
from string import ascii_lowercase

import numpy as np
import pytest

from streamclust.columns.durations import SECOND
from streamclust.columns.strings import Strings
from streamclust.engine.core import Engine
from streamclust.engine.handover import as_learner, as_whole, deal_out
from streamclust.engine.inputs import EndOfInput, Erase, Ordered, Routed, Tick
from streamclust.engine.roles import live_engine
from streamclust.engine.shard import Shard
from streamclust.segments.learner_kinds import FrozenLearner
from streamclust.sessions.blocks import Admitted, Counts, by_shard, deal, shard_of
from streamclust.sessions.erasures import Erasure
from streamclust.sessions.event_time.watermarks import BEGINNING, END
from streamclust.sessions.forwarding import DeciderReport, Forwarded
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import pack, unpack
from tests.sessions import naive
from tests.sessions.naive import Hit

START = 1_767_607_200 * SECOND
GAP, LATENESS, LONGEST, AGE = (seconds * SECOND for seconds in (20, 5, 90, 120))
LIMITS = {
    "sessions.gap": "20s",
    "sessions.lateness": "5s",
    "sessions.max_duration": "90s",
    "retention.age": "120s",
}
SETTINGS = load_settings(base=LIMITS)


def view(at, visitor, user=""):
    return Hit(START + round(at * SECOND), visitor, user=user)


def order(at, user):
    return view(at, user, user)


def clicks_of(hits):
    clicks = naive.clicks_of(hits)
    clicks.rows["is_user_only"] = [hit.visitor == hit.user for hit in hits]
    return clicks


def traffic(random):
    """Hits in time order. Nobody logs in at first, and no two links have the same time."""
    hits, first_login = [], random.choice([0, 100, 300])
    for number in range(random.randrange(20, 150)):
        at, user = random.randrange(600) + number / 1000, f"user{random.randrange(5)}"
        if random.random() < 0.3:
            hits.append(order(at, user))
        else:
            logs_in = at > first_login and random.random() < 0.4
            hits.append(view(at, f"device{random.randrange(6)}", user * logs_in))
            if random.random() < 0.3:
                hits.append(order(at + random.choice([-1, 0, 1, GAP / SECOND]), user))
    numbered = (hit._replace(event_id=number) for number, hit in enumerate(hits, start=1))
    return sorted(numbered, key=lambda hit: (hit.time, random.random()))


def naive_outline(hits):
    def visitor_of(hit):
        links = [
            (it.time, it.visitor)
            for it in hits
            if it.user == hit.visitor != it.visitor and hit.time - AGE <= it.time <= hit.time
        ]
        return max(links)[1] if links else hit.visitor

    sessions = naive.split([hit._replace(visitor=visitor_of(hit)) for hit in hits], GAP, LONGEST)
    return sorted((own[0].visitor, own[0].time, own[-1].time, len(own)) for own in sessions)


def outline(outputs):
    return sorted(
        (visitor, *row)
        for each in outputs
        for sessions, _, _ in each.closed
        for visitor, row in zip(
            sessions.visitors.to_list(),
            sessions.rows[["start", "end", "events"]].tolist(),
            strict=True,
        )
    )


def whole_engine(settings=SETTINGS):
    return Engine(Shard(settings), FrozenLearner(settings))


def restored(engine):
    copy = live_engine(SETTINGS, "worker") if engine.role == "worker" else whole_engine()
    copy.restore(unpack(pack(engine.to_state())))
    return copy


def ordered(engine, *hits):
    engine.shard.sessions.seen.begin_delivery()
    engine.shard.counts.read += len(hits)
    return engine.step(Ordered(clicks_of(hits), max(hit.time for hit in hits)))


def finish(engine):
    return engine.step(EndOfInput(close_sessions=True))


class Group:
    """Engines with an inbox each, which they read only when told to."""

    def __init__(self, partitions, shards=None):
        self.partitions, self.outputs = partitions, []
        self.engines, self.inboxes = [whole_engine()], [deque()]
        self.engines[0].step(Tick((False,) * partitions, 0))
        if shards:
            self.split(shards)

    def split(self, shards):
        self.drain()
        [whole] = self.engines
        self.learner, self.engines = as_learner(whole, shards), list(deal_out(whole, shards))
        self.inboxes = [deque() for _ in self.engines]

    def join(self):
        self.drain()
        joined = as_whole(self.learner, self.engines)
        self.engines, self.inboxes = [Engine(joined.shard, FrozenLearner(SETTINGS))], [deque()]

    def read(self, partition, *hits, erasures=0):
        clicks, rows = clicks_of(hits), np.arange(len(hits))
        partitions, times = np.full(len(hits), partition, np.int32), clicks.rows["time"].copy()
        admitted = Admitted(clicks, rows, partitions, times, Counts(len(hits)))
        settled, known = np.full(self.partitions, BEGINNING), np.full(self.partitions, erasures)
        blocks = deal(admitted, rows, settled, known, len(self.engines))
        for inbox, block in zip(self.inboxes, blocks, strict=True):
            inbox.append(Routed([block]))

    def step(self, shard):
        given, engine = self.inboxes[shard].popleft(), self.engines[shard]
        self.outputs.append(outputs := engine.step(given))
        if engine.role == "worker" and (outputs.forwarded or not isinstance(given, Forwarded)):
            [clicks] = outputs.forwarded or [clicks_of([])]
            decided_before = engine.shard.decider.decided_before
            report = DeciderReport(shard, decided_before, len(engine.erasures))
            for inbox, share in zip(self.inboxes, by_shard(clicks, len(self.engines)), strict=True):
                inbox.append(Forwarded(share, [report]))

    def drain(self, shards=None):
        while busy := [n for n in shards or range(len(self.engines)) if self.inboxes[n]]:
            self.step(busy[0])

    def finish(self):
        if self.engines[0].role == "worker":
            self.join()
        self.drain()
        return outline([*self.outputs, finish(self.engines[0])])


@pytest.mark.parametrize("seed", range(30))
def test_sorted_input_gives_the_naive_sessions_however_it_is_cut(seed):
    random, engine, outputs = Random(seed), whole_engine(), []
    rest = hits = traffic(random)
    while rest:
        size = random.choice([1, 2, 5, 200])
        outputs.append(ordered(engine, *rest[:size]))
        rest, engine = rest[size:], restored(engine) if random.random() < 0.2 else engine
    assert outline([*outputs, finish(engine)]) == naive_outline(hits)


@pytest.mark.parametrize("seed", range(40))
def test_any_order_of_partitions_and_shards_gives_the_naive_sessions(seed):
    random = Random(seed)
    hits, unread = traffic(random), [[], [], []]
    for hit in sorted(hits, key=lambda hit: hit.time + random.randrange(LATENESS)):
        unread[0 if hit.visitor == hit.user else random.choice([1, 2])].append(hit)
    group = Group(len(unread), random.randrange(4))
    speeds = [random.choice([1, 30]) for _ in range(3)]
    while any(unread):
        [partition] = random.choices(range(3), speeds)
        if taken := unread[partition][: random.choice([1, 3, 10])]:
            del unread[partition][: len(taken)]
            group.read(partition, *taken)
        for shard, inbox in enumerate(group.inboxes):
            while inbox and random.random() < (0.8 if shard else 0.02):
                group.step(shard)
            if taken and random.random() < 0.05:
                group.engines[shard] = restored(group.engines[shard])
        if taken and random.random() < 0.04:
            group.join() if group.engines[0].role == "worker" else group.split(random.randint(1, 3))
    assert group.finish() == naive_outline(hits)
    assert group.engines[0].tally() == Counter(accepted=len(hits))


def test_a_site_with_only_user_ids_waits_for_nothing():
    engine = whole_engine()
    ordered(engine, order(0, "ann"), order(1, "ann"))
    assert engine.shard.sessions.sessionizer.open_events == 2


def test_the_first_link_takes_an_order_back_out_of_the_users_own_session():
    engine = whole_engine()
    outputs = [ordered(engine, order(2, "ann")), ordered(engine, view(0, "phone", "ann"))]
    assert outline([*outputs, finish(engine)]) == [("phone", START, START + 2 * SECOND, 2)]


def test_a_late_order_goes_to_the_visitor_of_its_own_time():
    engine = whole_engine()
    on_phone = [view(at, "phone", "ann") for at in range(8)]
    ordered(engine, *on_phone, view(9, "laptop", "ann"), view(20, "laptop", "ann"))
    ordered(engine, order(3, "ann"))
    assert [(it[0], it[3]) for it in outline([finish(engine)])] == [("laptop", 2), ("phone", 9)]


def test_an_order_sent_again_is_a_repeat_though_it_would_now_go_elsewhere():
    engine = whole_engine()
    ordered(engine, view(0, "phone", "ann"), order(2, "ann"), view(15, "other"))
    ordered(engine, view(1, "laptop", "ann"), order(2, "ann"))
    assert engine.tally() == Counter(accepted=4, duplicate=1)


def test_idleness_releases_a_waiting_order():
    engine = whole_engine()
    ordered(engine, view(0, "phone", "ann"), order(2, "ann"))
    outputs = [engine.step(Tick((True,), elapsed)) for elapsed in (0, 2 * GAP)]
    assert outline(outputs) == [("phone", START, START + 2 * SECOND, 2)]


def test_no_more_wait_than_may_be_open():
    engine = whole_engine(load_settings(base=LIMITS | {"sessions.max_open_events": 10}))
    outputs = [ordered(engine, view(0, "phone", "ann"))]
    for number in range(1, 40):
        outputs.append(ordered(engine, order(number / 100, "ann")))
        assert len(engine.shard.decider.waiting()) <= 11
    sessions = outline([*outputs, finish(engine)])
    assert {it[0] for it in sessions} == {"phone"}
    assert sum(it[3] for it in sessions) == 40


def test_the_links_are_bounded_by_count_and_by_age(monkeypatch):
    monkeypatch.setattr("streamclust.sessions.links.REMEMBERED_LINKS", 8)
    engine = whole_engine()
    for at in range(50):
        ordered(engine, view(at, f"device{at}", f"user{at}"))
    ordered(engine, view(60, "other"))
    links = engine.shard.decider.links()
    assert 8 <= len(links) <= 10
    assert "user49" in links.names.to_list()
    ordered(engine, view(240, "other"))
    assert engine.shard.decider.links().names.to_list() == [""]
    assert b"user49" not in pack(engine.shard.decider.to_state())


def test_a_long_visit_keeps_two_links():
    engine = whole_engine()
    ordered(engine, *(view(at, "phone", "ann") for at in range(30)), view(40, "other"))
    assert len(engine.shard.decider.links()) == 2


@pytest.mark.parametrize("name", ["ann-the-user", "ann-phone"])
def test_an_erasure_takes_the_links_and_the_waiting_clicks(name):
    engine = whole_engine()
    logins = [
        view(at, f"{who}-phone", f"{who}-the-user") for at in (0, 10) for who in ("ann", "bob")
    ]
    ordered(engine, *logins, order(11, "ann-the-user"), order(11, "bob-the-user"))
    engine.step(Erase((Erasure.of(name, END),)))
    assert b"ann-" not in pack(engine.to_state())
    assert engine.tally() == Counter(accepted=3, erased=3)
    ordered(engine, logins[0])
    assert b"ann-" not in pack(engine.to_state())
    assert outline([finish(engine)]) == [("bob-phone", START, START + 11 * SECOND, 3)]


def behind_a_slow_decider():
    """A group whose visitor's shard has read a backlog of which the user's shard has read none."""
    group = Group(partitions=1, shards=2)
    names = dict(zip(shard_of(Strings.of(ascii_lowercase), 2), ascii_lowercase, strict=True))
    user, visitor = names[0], names[1]
    group.read(0, view(0, visitor, user), order(2, user), view(100, "other"))
    group.drain([1])
    return group, visitor


def test_a_hold_outlives_a_lost_decider_only_until_its_next_report():
    group, visitor = behind_a_slow_decider()
    assert not outline(group.outputs)
    group.inboxes[0].clear()
    group.read(0, view(101, "other"))
    group.drain()
    assert outline(group.outputs) == [(visitor, START, START, 1)]


def test_an_erasure_is_not_completed_while_a_decider_may_still_forward_the_visitor():
    group, visitor = behind_a_slow_decider()
    for inbox in group.inboxes:
        inbox.append(Erase((Erasure.of(visitor, END),)))
    group.read(0, view(101, "other"), erasures=1)
    group.drain([1])
    assert group.engines[1].erasures_completed == 0
    group.drain()
    assert group.engines[1].erasures_completed == 1
    assert [it[0] for it in group.finish()] == ["other"]
