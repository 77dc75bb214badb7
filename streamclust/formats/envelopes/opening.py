"""Opens envelopes level by level, until only log lines and events are left.

A record that has a visitor and a page or event name of its own is never opened. So the records
that are opened are all ones that a `Decoder` would reject.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.scan import BACKSLASH
from streamclust.columns.strings import Strings
from streamclust.columns.text import (
    either,
    has_text,
    invalid_rows,
    joined,
    only,
    percent_encoded,
    unescape_rows,
)
from streamclust.formats.catalog.shippers import ARRAY, CONTENTS, DOUBTFUL_CONTENTS, TEXT
from streamclust.formats.detect import named_reader
from streamclust.formats.embedded import find_fields
from streamclust.formats.envelopes import scanning
from streamclust.formats.mapping import configured_fields, pick
from streamclust.formats.records import RawRecords
from streamclust.formats.shapes import UNKNOWN, rows_by_format
from streamclust.settings.input import InputSettings

MAX_NESTING = 8
_MAX_GROWTH = 16  # How many times its own size a batch may hand down to its events.

_KEYS = Strings.of(key for key, _ in CONTENTS)
_KINDS = np.array([ord(kind) for _, kind in CONTENTS], np.uint8)

_WHO = ("visitor", "distinct_id", "user_id", "address", "forwarded_for", "session", "cookies")
_WHAT = ("page", "event", "status")
# By role, the name under which contents that lack it get it from their envelope. A shipper hands
# down only the time, since its address and agent are its own.
_HANDED_DOWN = {
    **{"time": "@timestamp", "visitor": "visitor_id", "user_id": "user_id"},
    **{"address": "remote_addr", "user_agent": "user_agent"},
}
_NO_FORMAT = "holds a line of no known format; give a log's format as input.format"

type Columns = dict[str, Strings]  # By role.


class Part(NamedTuple):
    """Records of one format, each numbered as the outermost record that it came in."""

    records: RawRecords
    place: Ints  # Where each began in the buffer, which orders the events of a batch.

    @staticmethod
    def concat(parts: list[Part]) -> Part:
        if len(parts) == 1:
            return parts[0]
        text = Strings.concat([part.records.text for part in parts])
        numbers = np.concatenate([part.records.number for part in parts])
        return Part(RawRecords(*text, numbers), np.concatenate([part.place for part in parts]))


class Fault(NamedTuple):
    """Envelopes that give nothing to decode. They are numbered as in `Part`."""

    reason: str
    detail: str
    number: Ints
    place: Ints


class Envelopes(NamedTuple):
    """The envelopes among some records."""

    rows: Ints
    contents: Strings  # As JSON writes them.
    own: Columns  # The fields that the envelopes have themselves.


def find_envelopes(records: RawRecords, settings: InputSettings) -> Envelopes | None:
    choice, first, last = scanning.find_contents(records, _KEYS, _KINDS)
    rows = np.flatnonzero(choice != scanning.NOTHING)
    if not len(rows):
        return None
    choice, contents = choice[rows], Strings(records.data, first[rows], last[rows])
    own, is_valid = _columns(records.take(rows), settings)
    has_who, has_what = _has_any(own, _WHO, len(rows)), _has_any(own, _WHAT, len(rows))
    # A batch need not be valid as a whole, because each of its events is judged alone.
    is_envelope = is_valid | (choice == scanning.ITSELF) | _begin_with(contents, ARRAY)
    is_envelope &= ~(has_who & has_what)
    # An event that lacks a field is rejected for that, even if it has a `message` or a `log`.
    is_partial = has_who | has_what
    is_envelope &= ~(is_partial & (choice == CONTENTS.index(DOUBTFUL_CONTENTS)))
    if len(texts := np.flatnonzero(is_envelope & is_partial & _begin_with(contents, TEXT))):
        formats = rows_by_format(_unquoted(contents.take(texts).compact()), settings)
        is_envelope[texts[formats.get(UNKNOWN, [])]] = False
    if not is_envelope.any():
        return None
    own = _take({role: own[role] for role in _HANDED_DOWN if role in own}, is_envelope)
    return Envelopes(rows[is_envelope], contents.take(is_envelope), own)


class Opened:
    """All that some JSON records hold. Each record gives at least one row of `parts` or `faults`.

    Escapes are undone in place in a copy of the buffer, so nothing moves and its order is kept.
    """

    def __init__(self, records: RawRecords, settings: InputSettings) -> None:
        self._parts: defaultdict[str, list[Part]] = defaultdict(list)
        self.faults: list[Fault] = []
        self._settings = settings
        self._open(records._replace(data=records.data.copy()), {}, 0)
        self.parts = {name: Part.concat(parts) for name, parts in self._parts.items()}

    def _open(self, records: RawRecords, inherited: Columns, depth: int) -> None:
        if not records.size:
            return
        envelopes = find_envelopes(records, self._settings)
        if envelopes is None:
            self._add_events(records, inherited)
            return
        rows, contents, own = envelopes
        is_event = np.ones(records.size, np.bool_)
        is_event[rows] = False
        found = RawRecords(*contents, records.number[rows])
        if depth == MAX_NESTING:
            self._refuse(found, "too_large", f"its envelopes are nested over {MAX_NESTING} deep")
        else:
            is_text, is_array = _begin_with(contents, TEXT), _begin_with(contents, ARRAY)
            handed = _take(inherited, rows)
            for role, column in own.items():
                column = column if role == "time" else only(column, is_array)
                handed[role] = either(column, handed[role]) if role in handed else column
            is_object = ~is_text & ~is_array
            self._open(found.take(is_object), _take(handed, is_object), depth + 1)
            self._open_arrays(found.take(is_array), _take(handed, is_array), depth + 1)
            self._open_texts(found.take(is_text), _take(handed, is_text), depth + 1)
        self._add_events(records.take(is_event), _take(inherited, is_event))

    def _open_arrays(self, arrays: RawRecords, handed: Columns, depth: int) -> None:
        if not arrays.size:
            return
        start, end, row = scanning.split_arrays(arrays.text)
        counts = np.bincount(row, minlength=arrays.size)
        growth = counts * sum(column.lengths for column in handed.values())
        is_too_large = growth > _MAX_GROWTH * arrays.text.lengths + 4096
        self._refuse(arrays.take(counts == 0), "empty", "the batch has no events")
        detail = "the fields that the batch's events share are too long"
        self._refuse(arrays.take(is_too_large), "too_large", detail)
        kept = ~is_too_large[row]
        elements = RawRecords(arrays.data, start, end, arrays.number[row]).take(kept)
        self._open(elements, _take(handed, row[kept]), depth)

    def _open_texts(self, quoted: RawRecords, handed: Columns, depth: int) -> None:
        if not quoted.size:
            return
        lines = RawRecords(*_unquoted(quoted.text), quoted.number)
        for name, rows in rows_by_format(lines.text, self._settings).items():
            found = lines.take(rows)
            if name == "json":
                self._open(found, _take(handed, rows), depth)
            elif name != UNKNOWN:
                self._parts[name].append(Part(found, found.start))
            else:
                self._refuse(found.take(found.end == found.start), "empty", "holds an empty line")
                self._refuse(found.take(found.end > found.start), "malformed", _NO_FORMAT)

    def _add_events(self, records: RawRecords, inherited: Columns) -> None:
        """Add JSON events, with the `inherited` fields that they lack written into them."""
        if not records.size:
            return
        text = records.text
        inherited = {role: column for role, column in inherited.items() if has_text(column)}
        if inherited:
            own, is_valid = _columns(records, self._settings)
            # An object with no members has no place for the comma, and is no event in any case.
            is_valid &= _has_any(own, _WHAT, records.size)
            for role, column in inherited.items():
                rivals = ("visitor", "distinct_id") if role == "visitor" else (role,)
                column = only(column, is_valid & ~_has_any(own, rivals, records.size))
                if has_text(column):
                    text = _with_member(text, self._name_for(role), column)
        self._parts["json"].append(Part(RawRecords(*text, records.number), records.start))

    def _name_for(self, role: str) -> str:
        name = configured_fields(self._settings, role)[0]
        return _HANDED_DOWN[role] if name == "auto" else name

    def _refuse(self, records: RawRecords, reason: str, detail: str) -> None:
        if records.size:
            self.faults.append(Fault(reason, detail, records.number, records.start))


def _columns(records: RawRecords, settings: InputSettings) -> tuple[Columns, Bools]:
    """The text for each role in JSON `records`, and which of them are valid objects."""
    reader = named_reader("json", settings)
    if 2 * records.text.lengths.sum() < len(records.data):  # A reader scans the whole buffer.
        records = RawRecords(*records.text.compact(), records.number)
    cells = reader.read(records)
    fields, is_valid = find_fields(reader, cells, settings).fields, cells.faults == 0
    columns = pick(settings, reader, fields, records.size).columns
    if not is_valid.all():
        columns = {role: only(column, is_valid) for role, column in columns.items()}
    return columns, is_valid


def _unquoted(quoted: Strings) -> Strings:
    """The line in each JSON string, without its line end. It is written over the string."""
    lines = Strings(quoted.data, quoted.start + 1, quoted.end - 1)
    unescape_rows(lines, np.arange(lines.size), BACKSLASH)
    scanning.drop_line_ends(lines)
    return lines


def _with_member(objects: Strings, name: str, values: Strings) -> Strings:
    """The JSON `objects`, each with `name` as its last member unless its value is empty."""
    frame = percent_encoded(values, invalid_rows(values)).to_series().to_frame(name)
    written = Strings.from_series(frame.select(pl.struct(pl.all()).struct.json_encode())[:, 0])
    has_value = values.lengths > 0
    members = only(written._replace(start=written.start + 1), has_value)
    return joined(scanning.before_closing_braces(objects, has_value), ",", members)


def _has_any(columns: Columns, roles: Iterable[str], size: int) -> Bools:
    found = np.zeros(size, np.bool_)
    for role in columns.keys() & roles:
        found |= columns[role].lengths > 0
    return found


def _begin_with(values: Strings, kind: str) -> Bools:
    found: Bools = values.data[values.start] == ord(kind)
    return found


def _take(columns: Columns, rows: Ints | Bools) -> Columns:
    return {role: column.take(rows) for role, column in columns.items()}
