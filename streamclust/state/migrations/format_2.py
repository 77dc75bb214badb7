"""From format 1 to 2, which accepts late clicks, knows kinds of event and hides private pages."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.durations import parse_duration
from streamclust.columns.strings import Strings

type Stored = dict[str, Any]

_BEGINNING = -(2**62)
_MIN_VISITORS = 3
_STRAY_LEAD = parse_duration("30d")
_IDS = np.dtype((np.int32, (6,)))
_CLICK = np.dtype(
    [
        *[("time", "i8"), ("event_id", "u8"), ("value", "f8")],
        *[(name, "i4") for name in ("visitor", "page", "event", "user", "campaign", "category")],
        *[("order", "u4"), ("sequence", "i4"), ("seconds_late", "i4")],
        *[("kind", "i1"), ("device", "i1"), ("channel", "i1"), ("is_user_only", "?")],
    ]
)
_SESSION = np.dtype(
    [
        *[("start", "i8"), ("end", "i8"), ("value", "f8"), ("dwell", "f8"), ("events", "i4")],
        *[("device", "i1"), ("channel", "i1"), ("ending", "i1"), ("converted", "?")],
        *[("is_visit", "?"), ("visits_before", "i4"), ("conversions_before", "i4")],
        *[("days_away", "f4"), ("value_before", "f4")],
    ]
)
_LINK = np.dtype(
    [("time", "i8"), ("rank", "u8"), ("user", "i4"), ("visitor", "i4"), ("earlier", "i4")]
)
_COUNT = np.dtype([("name", "i4"), ("count", "u2"), ("early", "u2"), ("kind", "i1")])
_STEP = np.dtype([("entry", "u1"), ("pause", "u1"), ("flags", "u1")])
_MARK = np.dtype([("id", "i8"), ("hash", "u8")])
_ACTION, _ORDER, _AUTOMATIC = 1, 2, 4
_KINDS = {
    _ORDER: "purchase ordercompleted transaction",
    _AUTOMATIC: "heartbeat pageping pageleave sessionstart firstvisit userengagement scroll "
    "identify webvitals viewitem viewitemlist viewpromotion viewsearchresults refund",
}
_SAID = np.dtype(
    [
        *[("start", "i8"), ("segments", _IDS), ("interests", _IDS), ("user", "i4")],
        *[("chance", "f4"), ("moves", "i4")],
    ]
)


def migrate(stored: Stored) -> None:
    _add_fields(stored)
    if engine := stored.get("engine"):
        _mend_limits(engine["settings"]["sessions"])
        _add_late_clicks(engine)
        _add_decider(engine)
        _add_visitors(engine)
        # The daily totals start from the retained sessions.
        engine["learner"] |= {"expired": {}, "unsampled": {}, "labelled_by": 0}
        senders = engine["sender_erasures"] = engine.pop("heeded")
        senders["known_to_all"] = senders.pop("by_all")
        _hide_private_pages(engine["learner"])
        engine["learner"]["scorecard"] = None
        engine["sampler"] = {"share": 1.0, "held": [], "totals": {}}
        if engine["feed"]:
            _list_published_ids(engine["feed"])
    if "step" in stored and "settings" in stored:
        _update_defaults(stored["settings"])
    if block := stored.get("block"):
        block["links"], block["announced"] = _no_clicks(), np.empty(0, np.int64)
    if stored.keys() in ({"model"}, {"sessions", "reports"}):  # A message in an inbox.
        stored |= {"features": None, "audiences": {}, "recorded": None, "totals": []}
    for append in stored.get("appends", []):
        append["columns"] = []
    if stored.get("known"):
        stored["known"] = [[*position, "utf-8"] for position in stored["known"]]
    if "inputs" in stored:
        _add_settling(stored)


def _add_fields(stored: Any) -> None:
    """Give every Model and batch of clicks or sessions its new fields, wherever it is stored."""
    match stored:
        case {"clicks": [rows, names]}:  # A block on its way to a shard.
            stored["clicks"] = [_widened_clicks(rows, names.to_list()), names]
        case {"clicks": rows, "names": names}:
            stored["clicks"] = _widened_clicks(rows, names.to_list())
        case {"rows": rows, "features": features}:
            stored["rows"] = sessions = _widened(rows, _SESSION)
            # They keep the figures that they were given.
            seconds = (rows["end"] - rows["start"]) / 1e6
            sessions["dwell"] = seconds / np.maximum(features[:, 0] - 1, 1)
            sessions["is_visit"] = True
            stored["count_offsets"] = np.zeros(len(rows) + 1, np.int64)
            stored["count_entries"], stored["count_names"] = np.empty(0, _COUNT), Strings.blank(0)
            stored["step_offsets"] = np.zeros(len(rows) + 1, np.int64)
            stored["step_entries"] = np.empty(0, _STEP)
        case {"behaviour": _, "interests": interests, "profile": profile}:  # A Model.
            stored["meanings"], stored["chance"] = {}, None
            if stored["behaviour"]:
                stored["behaviour"]["recount"] = None
            stored["profile"] = json.dumps(json.loads(profile) | {"bursts": [], "usual_steps": []})
            if interests:
                interests["marks"] = np.empty(0, _MARK)
        case dict() | list():
            for part in stored.values() if isinstance(stored, dict) else stored:
                _add_fields(part)


def _widened_clicks(rows: NDArray[Any], names: list[str]) -> NDArray[Any]:
    """Open sessions close by the new rules, so the commonest event names are given their kind."""
    clicks = _widened(rows, _CLICK)
    for code in np.unique(rows["event"][rows["event"] > 0]).tolist():
        bare = "".join(filter(str.isalnum, names[code].lower()))
        kind = next((kind for kind, listed in _KINDS.items() if bare in listed.split()), _ACTION)
        clicks["kind"][rows["event"] == code] = kind
    return clicks


def _widened(rows: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    widened = np.zeros(len(rows), dtype)
    for field in rows.dtype.names or ():
        widened[field] = rows[field]
    return widened


def _update_defaults(settings: Stored) -> None:
    """Keep a Kafka snapshot's settings from looking changed where only a default or a shape did."""
    for key in ("filters.static_extensions", "pages.view_events", "input.trusted_proxies"):
        del settings[key]
    for rule in (settings["features.outcome"], *settings["features.counters"].values()):
        rule["category"] = []


def _mend_limits(sessions: Stored) -> None:
    """Format 1 could store a `max_duration` below the gap, and such state would not open."""
    if parse_duration(sessions["max_duration"]) < parse_duration(sessions["gap"]):
        sessions["max_duration"] = max("24h", sessions["gap"], key=parse_duration)


def _add_late_clicks(engine: Stored) -> None:
    """Add an empty memory of the clicks seen, which format 1 lacked as it rejected late clicks.

    Clicks that it would have rejected are still rejected, since they may be counted already.
    """
    watermarks, shard = engine["watermarks"], engine["shard"]
    gap = parse_duration(engine["settings"]["sessions"]["gap"])
    counted_until = watermarks["watermark"] - gap
    if len(ends := engine["learner"]["retained"]["table"]["rows"]["end"]):
        # One wrong date could take the watermark far beyond the rest of the input, for good.
        last_end = int(ends[ends <= np.quantile(ends, 0.9) + _STRAY_LEAD].max())
        counted_until = min(counted_until, last_end + 1)
        if watermarks["watermark"] > last_end + _STRAY_LEAD:
            watermarks["watermark"] = last_end
            watermarks["newest"] = watermarks["newest"].clip(max=last_end)
    shard["seen"] = {
        "runs": [],
        "forgotten_before": _BEGINNING,
        "refused_before": counted_until,
        "closed_until": _BEGINNING,
    }
    shard["orders"] = np.empty(0, np.uint64)
    shard["delayed"] = shard["delays"] = np.empty(0, np.int64)
    watermarks["lagging"] = np.zeros_like(watermarks["idle"])
    engine["clocks"] = engine["timeline"] = None


def _add_decider(engine: Stored) -> None:
    """Format 1 kept no links, so each user's visitor is known from their next click together."""
    no_user = np.full(1, -1, np.int32)
    engine["decider"] = {
        "links": {"table": np.empty(0, _LINK), "latest": no_user, "names": Strings.blank(1)},
        "waiting": [_no_clicks(), _no_clicks()],
        "has_seen_link": False,
        "decided_before": _BEGINNING,
    }
    engine["holds"] = {"by_decider": []}


def _add_visitors(engine: Stored) -> None:
    """Format 1 kept no records of visitors, so the engine makes them from its retained sessions."""
    retained = engine["learner"]["retained"]
    retained["labels"] = np.full((len(retained["table"]["rows"]), 2), -1, np.int32)
    engine["visitors"], engine["owes_records"] = None, True


def _no_clicks() -> list[Any]:
    return [np.empty(0, _CLICK), Strings.blank(1)]


def _add_settling(entry: Stored) -> None:
    """Add a journal input after each batch which says that every partition has caught up.

    Format 1 trusted the times in a batch at once, so this makes the same sessions close.
    """
    inputs = []
    for noted in entry["inputs"]:
        inputs.append(noted | {"lagging": []} if "idle" in noted else noted)
        if "received" in noted:
            inputs.append({"caught_up": [True] * len(entry["offsets"]), "at": noted["received"]})
    entry["inputs"] = inputs


def _hide_private_pages(learner: Stored) -> None:
    """Remove from each Model's profile the pages that few visitors saw, or that hold an @.

    Format 1 could name them. The next reconcile is no cure, since a pinned Model may never be
    profiled again.
    """
    table = learner["retained"]["table"]
    if not len(table["rows"]):  # A shard has no sessions to judge by, and is soon sent a new Model.
        return
    names = table["page_names"]
    visitors = np.repeat(table["visitors"].astype(np.int64), np.diff(table["page_offsets"]))
    pages_seen = np.unique(visitors * names.size + table["pages"]) % max(names.size, 1)
    popular = np.flatnonzero(np.bincount(pages_seen) >= _MIN_VISITORS)
    public = {page for page in names.take(popular).to_list() if "@" not in page}
    running = [learner["job"]["model"]] if learner["job"] else []
    for model in (learner["model"], *learner["kept"], *running):
        profile = json.loads(model["profile"])
        for interest in profile["interests"]:
            pages = [entry["page"] for entry in interest["pages"]]
            # A name is made of pages and their folders, and may have cut them short.
            if any(_shows(interest["name"], page) for page in set(pages) - public):
                interest["name"] = next(filter(public.__contains__, pages), "other pages")
        for group in (
            *(profile["site"], profile["unassigned"]),
            *(profile["segments"] + profile["interests"]),
        ):
            group["pages"] = [entry for entry in group["pages"] if entry["page"] in public]
            group["paths"] = [path for path in group["paths"] if public.issuperset(path["pages"])]
        model["profile"] = json.dumps(profile)


def _shows(name: str, page: str) -> bool:
    """Whether an interest's name may reveal `page`."""
    return page in name or "…" in name or "@" in name


def _list_published_ids(feed: Stored) -> None:
    """Convert the ids that the change feed has published from a bit mask to a list.

    The mask had a bit for each id modulo 64. The list holds each id plus one, and 0 for none.
    """
    old = feed["said"]
    said = feed["said"] = np.zeros(len(old), _SAID)
    said["start"], said["user"] = old["start"], old["user"]
    for kind in ("segment", "interest"):
        bits, last, ids = old[f"{kind}s"], old[kind], said[f"{kind}s"]
        ids[:, 0], filled = np.where(bits, last + 1, 0), np.ones(len(old), np.int64)
        for label in range(64):
            is_earlier = (bits >> np.uint64(label) & np.uint64(1) != 0) & (last % 64 != label)
            rows = np.flatnonzero(is_earlier & (filled < ids.shape[1]))
            ids[rows, filled[rows]] = label + 1
            filled[rows] += 1
