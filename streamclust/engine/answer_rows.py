"""Finds one visitor's row and writes it as the JSON of a look-up, in a single kernel."""

from collections.abc import Callable
from typing import Any, cast
from weakref import WeakKeyDictionary

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from streamclust.columns.arrays import Bytes, Ints, Records, as_bytes
from streamclust.columns.jit import kernel
from streamclust.columns.json_rows import (
    BOOLEAN,
    COUNT,
    DECIMAL,
    FORM,
    ID,
    LONGEST_SPELLING,
    OFFSET,
    OWN,
    TIME,
    WORD,
    Plan,
    Planner,
    escaped,
    write_step,
    write_string,
)
from streamclust.columns.scan import i64
from streamclust.columns.strings import copy_bytes, word_at
from streamclust.columns.vocabulary import Frozen, code_of
from streamclust.engine.answer_types import Visitor
from streamclust.segments.commands import KINDS, Kind
from streamclust.segments.labelling.labels import LABEL, LABELS, UNASSIGNED
from streamclust.segments.model import Model
from streamclust.segments.retained import NEWER, LastSessions, last_session
from streamclust.sessions.batch import ID_WIDTH, write_id
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.sessions.features import feature_column
from streamclust.visitors.mix import PLACES, rank
from streamclust.visitors.profiles import Profiles, recall_label
from streamclust.visitors.records import NOBODY, RECORD, VisitorRecords

# The forms that are written here. The last skips the steps of a share that a mix does not have.
_VISITOR_ID, _USER_ID, _SESSION_ID, _SHARE = range(OWN, OWN + 4)
_IDS = {"visitor_id": _VISITOR_ID, "user_id": _USER_ID, "session_id": _SESSION_ID}
_STEPS_OF_A_SHARE = 5
_QUOTE = ord('"')
_FILLED_IN_PYTHON = "value", "total_value", "audiences", "held_out"

# A row begins with what `packed_rows` gives, and the kernel adds the rest.
_ROW = np.dtype(
    [
        ("record", RECORD),
        ("label", LABEL),
        ("provisional", np.bool_),
        ("component", np.int64),
        ("sessions", np.int64),
        ("mix_ids", np.int64, (len(KINDS), PLACES)),
        ("mix_counts", np.int64, (len(KINDS), PLACES)),
        ("mix_shares", np.float64, (len(KINDS), PLACES)),
    ]
)
_FEATURES_AT = _ROW.itemsize  # The features follow, as float32.
_RECORD_SIZE = RECORD.itemsize
_PACKED = _RECORD_SIZE + LABEL.itemsize + 1


# The steps, the room that they need, the Model's version, and its segments' and interests' ids.
type _Style = tuple[Plan, int, int, Ints, Ints]
# These are plain tuples, since a kernel takes those fastest.
type Tables = tuple[Frozen, Frozen, Records, Records, NDArray[np.float32], LastSessions, _Style]
type Reader = Callable[[Tables, bytes, bytes, bool], tuple[int, bool, bool, Bytes, float, float]]


def tables_of(
    records: VisitorRecords, last: LastSessions, model: Model, feature_names: tuple[str, ...]
) -> Tables:
    """What `read_row` reads. Whatever is appended later is no part of it."""
    styles = _styles.setdefault(model, {})
    if feature_names not in styles:
        styles[feature_names] = _style(model, feature_names)
    names, columns = (records.visitors, records.users), (records.rows, records.mixes)
    return names[0].frozen, names[1].frozen, *columns, records.features, last, styles[feature_names]


def reader_for(tables: Tables) -> Reader:
    """`read_row` for tables like these. It skips numba's slow check of their types."""
    types = tuple(map(numba.typeof, (tables, b"", b"", True)))
    return cast(Reader, cast(Any, read_row).compile(types))


def packed_rows(profiles: Profiles, users: list[str]) -> list[bytes]:
    """Each profile with its user id, as bytes that `read_row` takes in place of a record."""
    is_provisional = np.asarray(profiles.column("provisional"))
    parts = profiles.rows, profiles.labels, is_provisional, profiles.features
    table = np.hstack([as_bytes(part).reshape(len(profiles), -1) for part in parts])
    rows: list[bytes] = table.view(f"V{table.shape[1]}").ravel().tolist()
    return [row + user.encode() if user else row for row, user in zip(rows, users, strict=True)]


def finished(
    text: Bytes, value: float, total_value: float, audiences: list[str], held_out: list[str]
) -> bytes:
    """The JSON of a `Visitor`, from what `read_row` gave."""
    return text.tobytes() % (
        b"0.0" if value == 0 else to_json(value, inf_nan_mode="null"),
        b"0.0" if total_value == 0 else to_json(total_value, inf_nan_mode="null"),
        to_json(audiences) if audiences else b"[]",
        to_json(held_out) if held_out else b"[]",
    )


_styles: WeakKeyDictionary[Model, dict[tuple[str, ...], _Style]] = WeakKeyDictionary()


def _style(model: Model, feature_names: tuple[str, ...]) -> _Style:
    planner = Planner()
    for place, name in enumerate(Visitor.__annotations__):
        key = f'{"," if place else "{"}"{name}":'
        if name == "features":
            _plan_features(planner, key, feature_names)
        elif name == "mix":
            _plan_mix(planner, key, model)
        elif name in _FILLED_IN_PYTHON:
            planner.add(key + "%b")
        else:
            _plan_field(planner, key, name, model)
    planner.add("}")
    segments, interests = (np.fromiter(model.names(kind), np.int64) for kind in KINDS)
    return planner.plan(), planner.room + ID_WIDTH, model.version, segments, interests


def _plan_field(planner: Planner, key: str, name: str, model: Model) -> None:
    match name:
        case "visitor_id" | "user_id" | "session_id":
            planner.add(key, _IDS[name])
        case "first_seen" | "last_seen" | "last_event":
            planner.add(key, TIME, _field("record", name if name == "first_seen" else "end"))
        case "device" | "channel":
            words = DEVICES if name == "device" else CHANNELS
            planner.add(key, WORD, _field("record", name), dict(enumerate(words)))
        case "segment_name" | "interest_name":
            kind: Kind = "segment" if name == "segment_name" else "interest"
            planner.add(key, WORD, _field("label", kind), model.names(kind))
        case _ if name in LABELS and (choices := LABELS[name].words):
            planner.add(key, WORD, _field("label", name), dict(enumerate(choices.to_list())))
        case _:
            part = [] if name in _ROW.fields else ["label" if name in LABELS else "record"]  # type: ignore[operator]
            field = _field(*part, name)
            planner.add(key, {"b": BOOLEAN, "i": ID, "f": DECIMAL}[field[1].kind], field)


def _plan_features(planner: Planner, key: str, names: tuple[str, ...]) -> None:
    for column, name in enumerate(names):
        form = COUNT if feature_column(name, np.zeros(0)).dtype.kind == "i" else DECIMAL
        before = "," if column else key + "{"
        field = _FEATURES_AT + 4 * column, np.dtype(np.float32)
        planner.add(f"{before}{escaped(name).decode()}:", form, field)
    planner.add("}")


def _plan_mix(planner: Planner, key: str, model: Model) -> None:
    planner.add(key + '{"sessions":', COUNT, _field("sessions"))
    for number, kind in enumerate(KINDS):
        planner.add(f',"{kind}s":[')
        for place in range(PLACES):
            ahead = 8 * (number * PLACES + place)
            label = _field("mix_ids")[0] + ahead, np.dtype(np.int64)
            planner.add("", _SHARE, label)
            planner.add(',{"id":' if place else '{"id":', ID, label)
            planner.add(',"name":', WORD, label, model.names(kind))
            planner.add(',"share":', DECIMAL, (_field("mix_shares")[0] + ahead, np.dtype(float)))
            planner.add("}")
        planner.add("]")
    planner.add("}")


def _field(*path: str) -> tuple[int, np.dtype[Any]]:
    """The offset and the type of a field of a row, or of a field of that."""
    offset, dtype = 0, _ROW
    for name in path:
        dtype, within = cast(Any, dtype.fields)[name]
        offset += within
    return offset, dtype


@kernel
def read_row(
    tables: Tables, visitor: bytes, packed: bytes, with_text: bool
) -> tuple[int, bool, bool, Bytes, float, float]:
    """Read a visitor's `packed` profile, or their record if that is empty.

    Returns the record's code, or `NEWER` if the learner has since got a session of theirs; whether
    the name is a known visitor's, and a recorded user's; and the first arguments of `finished`.
    A record that is being written meanwhile gives nonsense, but does no harm.
    """
    visitors, users, records, mixes, features, last_sessions, style = tables
    plan, room, version, segments, interests = style
    name, width = np.frombuffer(visitor, np.uint8).copy(), 4 * features.shape[1]
    code = max(code_of(visitors, name, 0, len(name)), NOBODY)
    data = np.zeros(_FEATURES_AT + width + 8, np.uint8)
    row = np.frombuffer(data[:_FEATURES_AT], _ROW)[0]
    record = row["record"]
    if len(packed):
        user_text, user_start, user_end = (
            np.frombuffer(packed, np.uint8).copy(),
            _PACKED + width,
            len(packed),
        )
        copy_bytes(user_text, 0, _PACKED, data, 0)
        copy_bytes(user_text, _PACKED, user_start, data, _FEATURES_AT)
    else:
        np.frombuffer(data[:_RECORD_SIZE], RECORD)[0] = records[code]
        recall_label(record, version, row["label"])
        copy_bytes(features[code].view(np.uint8), 0, width, data, _FEATURES_AT)
        user = record["user"] if 0 <= record["user"] < users[3] else NOBODY
        user_text, user_start, user_end = users[1], users[2][user], users[2][user + 1]
    if not (with_text and record["visits"]):
        is_user = code_of(users, name, 0, len(name)) > NOBODY
        return code, record["visits"] > 0, is_user, data, 0.0, 0.0

    start, component = last_session(last_sessions, name, 0, len(name))
    row["component"] = component if start == record["start"] else UNASSIGNED
    row["sessions"] = records[code]["visits"]
    ids, counts, shares = row["mix_ids"], row["mix_counts"], row["mix_shares"]
    rank(mixes[code]["segments"], segments, ids[0], counts[0])
    rank(mixes[code]["interests"], interests, ids[1], counts[1])
    for kind in range(len(shares)):
        for place in range(PLACES):
            shares[kind, place] = counts[kind, place] / max(row["sessions"], 1)

    out = np.empty(room + LONGEST_SPELLING * (len(name) + user_end - user_start), np.uint8)
    steps, step, at = plan[0], i64(0), i64(0)
    while step < len(steps):
        at, form = write_step(out, at, plan, step, data), steps[step, FORM]
        if form == _VISITOR_ID:
            at = write_string(out, at, name, i64(0), len(name))
        elif form == _USER_ID:
            at = write_string(out, at, user_text, user_start, user_end)
        elif form == _SESSION_ID:
            out[at] = out[at + ID_WIDTH + 1] = _QUOTE
            write_id(out, at + 1, name, 0, len(name), record["start"])
            at += ID_WIDTH + 2
        is_unused = form == _SHARE and i64(word_at(data, steps[step, OFFSET])) == UNASSIGNED
        step += _STEPS_OF_A_SHARE if is_unused else 1
    code = NEWER if component == NEWER else code
    return code, True, False, out[:at], record["value"], record["total_value"]


# It takes microseconds, and to get the GIL back from a busy thread can take milliseconds.
cast(Any, read_row).targetoptions["nogil"] = False
