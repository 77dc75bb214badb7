"""Clicks to send, and an independent judge of what the daemon makes of them."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from streamclust.columns.durations import SECOND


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


def _microseconds(text):
    return round(datetime.fromisoformat(text).timestamp() * SECOND)
