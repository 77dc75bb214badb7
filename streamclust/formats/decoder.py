"""From records of any syntax to events."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Floats
from streamclust.columns.distinct import Distinct
from streamclust.columns.scan import PERCENT, QUESTION
from streamclust.columns.strings import Strings
from streamclust.columns.text import (
    either,
    holds,
    invalid_rows,
    joined,
    only,
    percent_encoded,
    unescaped,
)
from streamclust.formats.catalog import FORMATS
from streamclust.formats.catalog.usual import USUAL
from streamclust.formats.embedded import find_fields
from streamclust.formats.events import METHODS, Events, Rejection
from streamclust.formats.fields.amounts import parse_amounts
from streamclust.formats.fields.ids import (
    ID_ROLES,
    is_rounded,
    sequence_numbers,
    without_zero_fraction,
)
from streamclust.formats.fields.requests import is_prefetch, split_requests, statuses
from streamclust.formats.fields.times import AMBIGUOUS, is_clock, parse_times
from streamclust.formats.fields.words import Words
from streamclust.formats.frames import AnyRecords
from streamclust.formats.mapping import Picked, configured_fields, pick
from streamclust.formats.readers.cells import TOO_DEEP, TOO_LARGE, Cells, Reader
from streamclust.formats.readers.delimited import DelimitedReader
from streamclust.formats.records import MAX_DEPTH, MAX_RECORD_BYTES, TOO_LONG, RawRecords
from streamclust.formats.visitors import Visitors
from streamclust.settings.input import InputSettings

MAX_NAME_BYTES = 1024  # Of ids and event names, which are kept in state.

_PLAIN_ROLES = (
    *("host", "event", "event_id", "user_agent", "referrer"),
    *("device", "medium", "source", "campaign", "category"),
)
_METHODS = Words(METHODS[1:])
_ENCODES_AGENT = np.array([form.encodes_agent for form in FORMATS])
_ROUNDED = "a spreadsheet has rounded its id, as in 1.23457E+15; save ids as text"


class _Verdicts:
    """Collects the rejected records of a batch. Only a record's first fault is kept."""

    def __init__(self, records: AnyRecords) -> None:
        self._numbers = records.number
        self.good = np.ones(records.size, np.bool_)
        self.rejected: list[Rejection] = []

    def reject(self, rows: Bools, reason: str, detail: str | Callable[[int], str]) -> None:
        if rows.any():
            for row in np.flatnonzero(rows & self.good).tolist():
                cause = detail if isinstance(detail, str) else detail(row)
                self.rejected.append(Rejection(int(self._numbers[row]), reason, cause))
            self.good &= ~rows


class Decoder:
    """Turns the records of one reader into events. No record affects another's outcome."""

    def __init__(self, reader: Reader, settings: InputSettings) -> None:
        self.reader, self.settings = reader, settings
        self._visitors = Visitors(settings)
        self._fallback = reader.fallback and Decoder(reader.fallback, settings)

    def decode(self, records: AnyRecords) -> Events:
        events = self._decode(records)
        malformed = [each.record for each in events.rejected if each.reason == "malformed"]
        if not malformed or not self._fallback:
            return events
        events.rejected[:] = [each for each in events.rejected if each.reason != "malformed"]
        again = self._fallback.decode(records.take(np.isin(records.number, malformed)))
        return Events.merge([events, again])

    def describe(self, records: AnyRecords) -> tuple[list[str], dict[str, list[str]]]:
        """The formats found in `records` and, for each role, the fields that gave it a value."""
        cells = self._read(records)
        found = find_fields(self.reader, cells, self.settings)
        columns, field_map, format_of = pick(self.settings, self.reader, found.fields, records.size)
        forms = np.unique(format_of[cells.faults == 0]).tolist()
        fields = {}
        for role, column in columns.items():
            by_format = field_map.choices[role]
            tried = dict.fromkeys(each.key for form in forms for each in by_format.get(form, ()))
            is_good = (column.end > column.start) & (cells.faults == 0)
            used = [
                key for key in tried if (found.fields[key].start == column.start)[is_good].any()
            ]
            fields[role] = [found.spellings[key] for key in used]
        # These roles only serve others, and have no settings.
        for role in ("is_identified", "request", "order_line"):
            fields.pop(role, None)
        if "auto" in configured_fields(self.settings, "visitor") and "distinct_id" in fields:
            fields["visitor"] = fields.get("visitor", []) + fields["distinct_id"]
        fields.pop("distinct_id", None)
        formats = [
            self.reader.description
            + (f", with {name} fields" if name and not self.reader.is_log else "")
            for name in (FORMATS[form].name for form in forms)
        ]
        return formats, {role: fields[role] for role in USUAL if fields.get(role)}

    def time_text(self, records: AnyRecords) -> Strings:
        """The time of each record, as it is written."""
        verdicts = _Verdicts(records)
        text = _time_text(self._pick(records, verdicts).columns) or Strings.blank(records.size)
        return only(text, verdicts.good)

    def _decode(self, records: AnyRecords) -> Events:
        verdicts, size = _Verdicts(records), records.size
        columns, _, format_of = self._pick(records, verdicts)
        blank = Strings.blank(size)
        status, purpose, sequence = map(columns.get, ("status", "purpose", "sequence"))
        method, url = _request(columns, blank)
        visitor, user_id, is_user_only = self._visitors.identify(columns, size)
        events = Events(
            record=records.number,
            time=self._times(_time_text(columns) or blank, verdicts),
            visitor=visitor,
            user_id=user_id,
            is_user_only=is_user_only,
            url=url,
            method=method,
            status=statuses(status) if status else np.zeros(size, np.int16),
            value=self._values(columns, verdicts),
            order_id=self._order_ids(columns) or blank,
            format=format_of,
            is_prefetch=is_prefetch(purpose) if purpose else np.zeros(size, np.bool_),
            sequence=sequence_numbers(sequence) if sequence else np.zeros(size, np.int32),
            rejected=[],
            **{role: columns.get(role, blank) for role in _PLAIN_ROLES},
        )
        self._check(events, verdicts)
        if not verdicts.rejected:
            return events
        return events.take(np.flatnonzero(verdicts.good), sorted(verdicts.rejected))

    def _check(self, events: Events, verdicts: _Verdicts) -> None:
        visitor, event = events.visitor.lengths, events.event.lengths
        verdicts.reject(visitor == 0, "missing_field", self._missing("visitor"))
        # A server also logs connections that never asked for a page.
        unnamed = (events.url.end == events.url.start) & (event == 0) & (events.status == 0)
        verdicts.reject(unnamed, "missing_field", self._missing("page"))
        for lengths in (visitor, event, events.user_id.lengths):
            detail = f"an id or event name is over {MAX_NAME_BYTES} bytes long"
            verdicts.reject(lengths > MAX_NAME_BYTES, "too_large", detail)

    def _pick(self, records: AnyRecords, verdicts: _Verdicts) -> Picked:
        """A column of text for each role that has a field. Rejects records that can't be read."""
        if isinstance(records, RawRecords):
            lengths = records.end - records.start
            verdicts.reject(lengths == 0, "empty", "the value is null or empty")
            if (too_large := lengths > MAX_RECORD_BYTES).any():
                verdicts.reject(too_large, "too_large", TOO_LONG)
                records = records._replace(end=np.where(too_large, records.start, records.end))
        cells = self._read(records)
        if cells.faults.any():
            verdicts.reject(cells.faults == TOO_LARGE, "too_large", TOO_LONG)
            verdicts.reject(cells.faults == TOO_DEEP, "too_large", f"nested over {MAX_DEPTH} deep")
            verdicts.reject(
                cells.faults != 0, "malformed", f"breaks the format ({self.reader.description})"
            )
        picked = self._as_text(cells, verdicts)
        if isinstance(self.reader, DelimitedReader):
            columns = picked.columns
            for role in columns.keys() & ID_ROLES:
                verdicts.reject(is_rounded(columns[role]), "malformed", _ROUNDED)
                columns[role] = without_zero_fraction(columns[role])
        return picked

    def _read(self, records: AnyRecords) -> Cells:
        if isinstance(records, RawRecords):
            return self.reader.read(records)
        return records.cells(self.settings)

    def _as_text(self, cells: Cells, verdicts: _Verdicts) -> Picked:
        """The column of each role, as valid UTF-8.

        Where the bytes are not UTF-8 they are percent-encoded, and the record is rejected unless
        they are in a log or a user agent.
        """
        found = find_fields(self.reader, cells, self.settings)
        picked = pick(self.settings, self.reader, found.fields, len(cells.faults))
        decoded = _decode_w3c(picked)
        for role, column in (decoded if found.is_ascii else picked.columns | decoded).items():
            picked.columns[role] = column
            if (bad := invalid_rows(column)).any():
                picked.columns[role] = percent_encoded(column, bad)
                if not self.reader.is_log and role != "user_agent":
                    verdicts.reject(bad, "malformed", f"its {role.replace('_', ' ')} is not UTF-8")
        return picked

    def _times(self, text: Strings, verdicts: _Verdicts) -> NDArray[np.int64]:
        time, outcome = parse_times(text, self.settings.timezone, self.settings.date_order)
        if outcome.any():
            verdicts.reject(text.end == text.start, "missing_field", self._missing("time"))
            verdicts.reject(
                outcome != 0, "bad_time", lambda row: _time_fault(text.text(row)[:40], outcome[row])
            )
        return time

    def _values(self, columns: dict[str, Strings], verdicts: _Verdicts) -> Floats:
        """Each record's value or, where it states none, its unit price times its quantity."""
        text = columns.get("value")
        values = self._amounts(text, verdicts) if text else np.zeros(len(verdicts.good))
        if "unit_price" in columns and "auto" in configured_fields(self.settings, "value"):
            rows = text.lengths == 0 if text else np.ones(len(values), np.bool_)
            totals = self._amounts(only(columns["unit_price"], rows), verdicts)
            if quantity := columns.get("quantity"):
                rows &= quantity.lengths > 0
                totals[rows] *= self._amounts(only(quantity, rows), verdicts)[rows]
            values += totals
        return values

    def _order_ids(self, columns: dict[str, Strings]) -> Strings | None:
        """Each line of an order gets an id of its own, so that all their prices count."""
        orders, lines = columns.get("order_id"), columns.get("order_line")
        if orders and lines and set(configured_fields(self.settings, "value")) <= {"auto", "price"}:
            return joined(orders, "\n", only(lines, orders.lengths > 0))
        return orders

    def _amounts(self, text: Strings, verdicts: _Verdicts) -> Floats:
        amounts = parse_amounts(text, self.settings.decimal_mark, self.reader.is_local)
        is_in_doubt = np.isinf(amounts)
        doubt = "has a mark that may be for decimals or thousands; set input.decimal_mark"
        verdicts.reject(
            is_in_doubt, "malformed", lambda row: f"the value {text.text(row)!r} {doubt}"
        )
        amounts[is_in_doubt] = 0
        return amounts

    def _missing(self, role: str) -> str:
        names = getattr(self.settings, role)
        if names == "auto":
            return f"no {role} found; input.{role} names the field to read"
        return f"no value in {names!r}, which input.{role} names"


def _time_fault(text: str, outcome: int) -> str:
    if outcome == AMBIGUOUS:
        return ambiguity(text)
    if text[0].isdigit() and not text.strip("0123456789.,E+"):
        return f"the number {text} is no exact epoch time from 1990 on; save times as dates"
    # If a row's columns have shifted, the text may be a query or an e-mail address: don't show it.
    shown = "its time field" if any(mark in text for mark in "?=@") else repr(text)
    return f"{shown} is not a time; input.time names the field to read"


def ambiguity(date: str) -> str:
    return (
        f"the date in {date[:40]!r} can be read in more than one way; "
        "set input.date_order to dmy, mdy or ymd"
    )


def _decode_w3c(picked: Picked) -> dict[str, Strings]:
    """The columns that change when headers are decoded.

    IIS writes their spaces as +, and CloudFront as %20 or even %2520.
    """
    columns, field_map, format_of = picked
    changed = {}
    if _ENCODES_AGENT[[field_map.default, *dict(field_map.marks)]].any():
        rows = _ENCODES_AGENT[format_of]
        for role in columns.keys() & {"user_agent", "cookies", "forwarded_for"}:
            codes, texts = Distinct.of(only(columns[role], rows))
            decoded = unescaped(unescaped(texts, PERCENT), PERCENT).take(codes)
            changed[role] = decoded if rows.all() else either(decoded, columns[role])
    return changed


def _time_text(columns: dict[str, Strings]) -> Strings | None:
    if "day" in columns and "time" in columns and (rows := is_clock(columns["time"])).any():
        return joined(only(columns["day"], rows), " ", columns["time"])
    return columns.get("time")


def _request(columns: dict[str, Strings], blank: Strings) -> tuple[NDArray[np.int8], Strings]:
    """Each record's method, as an index of `METHODS`, and its URL."""
    page, line = columns.get("page", blank), columns.get("request")
    words, url = split_requests(page)
    if line and line is not page:
        words = either(words, split_requests(line)[0])
    methods = _METHODS.find(words)
    if "method" in columns:
        stated = _METHODS.find(columns["method"])
        methods = np.where(stated > 0, stated, methods)
    if "query" in columns:
        url = joined(url, "?", only(columns["query"], ~holds(url, QUESTION) & (url.lengths > 0)))
    return methods, url
