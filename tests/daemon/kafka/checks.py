"""Clicks to send, and an independent judge of what the daemon makes of them."""

import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from datetime import datetime
from itertools import compress
from pathlib import Path

from streamclust.columns.durations import SECOND
from streamclust.columns.strings import Strings
from streamclust.visitors.control import Control
from streamclust.visitors.mix import ranked

AUDIENCES = {
    "audiences.browsing.when": "provisional AND pages > 1",
    "audiences.left_early.when": "NOT provisional AND pages < 3",
    "audiences.returning.when": "visits > 1",
    "audiences.returning.control": 0.3,
}


def click(visitor, time, page="/", **more):
    return json.dumps({"visitor_id": visitor, "timestamp": time, "url": page, **more}).encode()


def server_order(user, time, **more):
    """It has a page, so that it shows in an `outline`."""
    fields = {"user_id": user, "timestamp": time, "url": "/paid", **more}
    return json.dumps(fields).encode()


def naive_sessions(clicks, gap):
    """Each session's visitor, start and pages, from values made by `click` and `server_order`."""
    by_visitor, last_seen_with = defaultdict(list), {}
    events = map(json.loads, clicks)
    for event in sorted(events, key=lambda it: (it["timestamp"], "visitor_id" not in it)):
        user = event.get("user_id")
        visitor = last_seen_with[user] = event.get("visitor_id") or last_seen_with.get(user, user)
        by_visitor[visitor].append((event["timestamp"], event["url"]))
    sessions = []
    for visitor, views in by_visitor.items():
        last = None
        for time, page in sorted(views):
            if last is None or time - last > gap:
                sessions.append((visitor, time, []))
            sessions[-1][2].append(page)
            last = time
    return sorted(sessions)


def replayed(log):
    """The sessions that `replay` makes of these bytes."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "streamclust", "replay", "-", "--out", out]
        subprocess.run(command, input=log, check=True, capture_output=True)
        return list(map(json.loads, Path(out, "sessions.jsonl").read_text().splitlines()))


def outline(sessions):
    """Session records in the form of `naive_sessions`."""
    return sorted((s["visitor_id"], _microseconds(s["start"]), s["pages"]) for s in sessions)


def essentials(sessions):
    """What "the same sessions" compares. A session that came twice stays twice."""
    fields = ("session_id", "visitor_id", "start", "end", "events", "pages", "features")
    return sorted(json.dumps([session[field] for field in fields]) for session in sessions)


def assert_ids_keep_their_meaning(models, sessions):
    """Every label names a Model that was published once, and the Models tell one story."""
    versions = [model["model_version"] for model in models]
    assert versions == sorted(set(versions))
    ids = {m["model_version"]: {None, *(s["id"] for s in m["segments"])} for m in models}
    assert all(session["model_version"] in ids for session in sessions)
    births = {}
    for event in (event for model in models for event in model["lineage"]):
        if event["event"] in ("born", "split"):
            birth = event["version"], event["time"]
            assert births.setdefault((event["kind"], event["id"]), birth) == birth
    assert all(session["segment"] in ids[session["model_version"]] for session in sessions)


def members_after(moves):
    """Each audience's members. Visitors must enter and leave in turn, and no move come twice."""
    assert len({move["messageId"] for move in moves}) == len(moves)
    members = defaultdict(set)
    for move in moves:
        name, visitor = move["properties"]["audience_key"], move["anonymousId"]
        has_entered = move["properties"][name]
        assert move["event"] == ("Audience Entered" if has_entered else "Audience Exited")
        assert (visitor in members[name]) != has_entered, move
        members[name] ^= {visitor}
    return {name: visitors for name, visitors in members.items() if visitors}


def assert_audiences_follow(moves, sessions):
    """The moves end with the members that `AUDIENCES` has once all these sessions have closed."""
    by_visitor = defaultdict(list)
    for session in sorted(sessions, key=lambda it: _microseconds(it["end"])):
        by_visitor[session["visitor_id"]].append(session)
    visitors = list(by_visitor)
    is_held_out = Control(0.3, "returning").holds(Strings.of(visitors))
    held_out = set(compress(visitors, is_held_out))
    expected = {
        "returning": {v for v, own in by_visitor.items() if len(own) > 1} - held_out,
        "left_early": {v for v, own in by_visitor.items() if len(own[-1]["pages"]) < 3},
    }
    assert members_after(moves) == {name: members for name, members in expected.items() if members}
    assert {move["properties"]["audience_key"] for move in moves} >= {"browsing"}


def assert_records_have_the_learners_labels(engine):
    """For an engine that has closed every session, and still retains them all."""
    retained, records = engine.learner.retained, engine.shard.roster.records
    table, ids = retained.table, engine.learner.model.ids("segment")
    codes, segments = records.find(table.visitor_names)[table.visitors], retained.labels[:, 0]
    for code, *mix in zip(codes, *ranked(records.mixes[codes], "segment", ids), strict=True):
        own = segments[codes == code][table.rows["end"][codes == code].argsort()]
        assert records.rows["segment"][code] == own[-1]
        assert {n: count for n, count in zip(*mix, strict=True) if count} == Counter(own[own >= 0])


def _microseconds(text):
    return round(datetime.fromisoformat(text).timestamp() * SECOND)
