"""Look-ups from the index, against the columns that exports and rules read."""

import gc
import json
import random
import sys
import weakref

import numpy as np
import pytest
from pydantic_core import to_json

from streamclust.columns.arrow import to_arrow
from streamclust.columns.durations import DAY, SECOND
from streamclust.columns.rfc3339 import format_times
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine import answers
from streamclust.engine.answer_index import AnswerIndex, NotIndexed
from streamclust.engine.answer_types import Visitor
from streamclust.engine.inputs import Define, Erase, Tick
from streamclust.engine.standings import find_standings, standing_in
from streamclust.runner import index_keeper
from streamclust.segments.commands import KINDS, ReconcileNow, Rename
from streamclust.sessions.erasures import Erasure
from streamclust.visitors.audiences import Definition
from streamclust.visitors.profiles import PUBLISHED
from tests.daemon.http.daemons import ODD_IDS, clicks, learnt_service, new_service, send, step

VISITORS = [*ODD_IDS, '"\\\t\x01\x7f%b', "v5", "v77"]
USERS = ["u1", 'u"%s', "a"]
PAGES = ["/", "/cart", "/books/guide/1", "/books/guide/2", "/new"]


def slow_answers(service, names):
    """The JSON for each visitor id, put together from columns."""
    engine, model, roster = service.engine, service.model, service.engine.shard.roster
    profiles = engine.shard.profiles(Vocabulary(Strings.of(names)), model)

    def plain(column):
        if not isinstance(column, Strings) and column.dtype.kind == "M":
            column = format_times(column.view(np.int64))
        return to_arrow(column).to_pylist()

    names_too = (*PUBLISHED, "segment_name", "interest_name", "sessions")
    fields = {name: plain(profiles.column(name)) for name in names_too}
    retained = engine.learner.retained
    table, components = retained.table, retained.graph.components(retained.table.nodes)
    owners = table.visitor_names.take(table.visitors).to_list()
    by_session = dict(zip(zip(owners, table.rows["start"], strict=True), components, strict=True))
    standings, found = roster.standings(profiles.codes), {}
    for row, name in enumerate(names):
        answer = {field: values[row] for field, values in fields.items()}
        component = int(by_session.get((name, profiles.rows["start"][row]), -1))
        answer["component"] = None if component < 0 else component
        answer["features"] = {it: profiles.feature(it)[row].item() for it in profiles.feature_names}
        for field, is_in in standings.items():
            answer[field] = [
                it for it, yes in zip(roster.audiences, is_in[row], strict=True) if yes
            ]
        answer["mix"] = {"sessions": answer["sessions"]}
        for kind in KINDS:
            labels, shares = (each[row].tolist() for each in profiles.mix(kind))
            answer["mix"][f"{kind}s"] = [
                {"id": label, "name": model.names(kind)[label], "share": share}
                for label, share in zip(labels, shares, strict=True)
                if label >= 0
            ]
        ordered = {field: answer[field] for field in Visitor.__annotations__}
        found[name] = to_json(ordered) if profiles.is_known[row] else None
    return found


def glances(service, names, read=AnswerIndex.visitor):
    """The answers that the index has."""
    found = {}
    for name in names:
        try:
            found[name] = service.glance(read, name)
        except NotIndexed:
            continue
    return found


def index(service):
    """Ask often enough to be given an index."""
    glances(service, ["nobody"] * 100)
    service.look_up(answers.find, [])


def random_change(service, rng):
    def some_clicks():
        fields = {"user_id": rng.choice(USERS)} if rng.random() < 0.2 else {}
        if rng.random() < 0.2:
            fields |= {"event": "purchase", "value": rng.choice([0.1, 19.99, 1e22, -1 / 3])}
        pause = rng.choice([0, 0, 0, 0.25, 900, 4000, -3000])
        pages = rng.choices(PAGES, k=rng.randint(1, 4))
        return clicks(service, rng.choice(VISITORS), *pages, after_seconds=pause, **fields)

    segment, now = min(service.model.names("segment")), service.engine.shard.now
    others = [
        Tick((True,), rng.choice([SECOND, DAY])),
        Erase((Erasure.of(rng.choice(VISITORS + USERS), now),)),
        Rename("segment", segment, rng.choice(['50% "off"', "%b\\ü"])),
        Define({"late": rng.choice([None, Definition("visits > 1")])}),
    ]
    if rng.random() < 0.7:
        send(service, [click for _ in range(3) for click in some_clicks()])
    else:
        step(service, rng.choice(others))


def test_the_index_shows_each_step_whole_or_not_at_all():
    rng, names = random.Random(0), [*VISITORS, "nobody"]
    service = learnt_service('audiences.keen={when="pages > 2", control=0.4}')
    engine_step, expected, midway = service.engine.step, {}, []

    def interrupt(*_):
        if rng.random() < 0.01:
            midway.extend(glances(service, rng.sample(names, 3)).items())

    def watched_step(given):
        nonlocal expected
        expected, first = slow_answers(service, names), len(midway)
        sys.setprofile(interrupt)
        try:
            return engine_step(given)
        finally:
            sys.setprofile(None)
            assert all(answer == expected[name] for name, answer in midway[first:])

    service.engine.step = watched_step
    for turn in range(25):
        index(service)
        step(service, ReconcileNow()) if turn == 20 else random_change(service, rng)
        expected, found = slow_answers(service, names), glances(service, names)
        assert found.items() <= expected.items()
        assert expected.keys() - found.keys() <= {*USERS}
        afresh = answers.look_up(service.engine, service.model, found)
        assert afresh == [answer and json.loads(answer) for answer in found.values()]
        standings = glances(service, [*names, *USERS], standing_in)
        assert [*standings.values()] == service.look_up(find_standings, [*standings])
    assert sum(answer is not None for _, answer in midway) > 500


def test_the_index_is_kept_only_while_look_ups_pay_for_it(monkeypatch):
    service = learnt_service()
    assert not glances(service, ["nobody"])
    index(service)
    monkeypatch.setattr(index_keeper, "_MOST_SAVED", 200)
    for _ in range(10):
        assert glances(service, ["nobody"])
        service.step(Tick((False,), 1))
    for _ in range(10):
        service.step(Tick((False,), 1))
    assert service.engine.shard.sessions.sessionizer.watcher is None
    assert not glances(service, ["nobody"])


@pytest.mark.parametrize("limit", [0, 10_000])
def test_there_is_no_index_of_too_many_open_sessions(monkeypatch, limit):
    monkeypatch.setattr(index_keeper, "MAX_ROWS", limit)
    service = learnt_service()
    index(service)
    assert bool(glances(service, ["nobody"])) == bool(limit)


def test_the_records_from_before_an_erasure_are_freed_at_once():
    service = learnt_service()
    index(service)
    before = weakref.ref(service.engine.shard.roster.records)
    gc.disable()
    try:
        service.step(Erase((Erasure.of("v5", service.engine.shard.now),)))
        assert glances(service, ["v5"]) == {"v5": None}
        assert before() is None
    finally:
        gc.enable()


def test_a_click_that_is_taken_back_from_its_user_leaves_the_index():
    service = new_service()
    send(service, clicks(service, "first", "/"))
    index(service)
    [order] = clicks(service, "unused", "/cart", user_id="alice")
    del order["visitor_id"]
    send(service, [order])
    assert json.loads(glances(service, ["alice"])["alice"])["visitor_id"] == "alice"
    [login] = clicks(service, "phone", "/", user_id="alice")
    send(service, [login | {"timestamp": order["timestamp"] - 1}])
    assert list(glances(service, ["alice", "phone"])) == ["phone"]
