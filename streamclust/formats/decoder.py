"""From records of any syntax to events."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Floats
from streamclust.columns.distinct import Distinct
from streamclust.columns.scan import PERCENT, QUESTION, SEMICOLON
from streamclust.columns.strings import Strings
from streamclust.columns.text import (
    either,
    has_text,
    holds,
    invalid_rows,
    joined,
    only,
    parameter,
    percent_encoded,
    unescaped,
)
from streamclust.formats.catalog import FORMATS
from streamclust.formats.detect import named_reader
from streamclust.formats.events import Events, Rejection
from streamclust.formats.fields.addresses import Proxies, with_agent
from streamclust.formats.fields.amounts import parse_amounts
from streamclust.formats.fields.ids import ID_ROLES, is_rounded, without_zero_fraction
from streamclust.formats.fields.requests import request_targets, statuses
from streamclust.formats.fields.times import AMBIGUOUS, is_clock, parse_times
from streamclust.formats.mapping import Picked, configured_fields, pick
from streamclust.formats.readers.cells import TOO_DEEP, Cells, Reader
from streamclust.formats.readers.delimited import DelimitedReader
from streamclust.formats.readers.missing import tidy
from streamclust.formats.records import MAX_DEPTH, MAX_RECORD_BYTES, RawRecords
from streamclust.settings.input import InputSettings

MAX_NAME_BYTES = 1024  # Of ids and event names, which are kept in state.

_PLAIN_ROLES = (
    *("host", "event", "event_id", "user_id", "user_agent", "referrer", "order_id"),
    *("device", "medium", "source", "campaign", "category"),
)
_ROUNDED = "a spreadsheet has rounded its id, as in 1.23457E+15; save ids as text"


class _Verdicts:
    """Collects the rejected records of a batch. Only a record's first fault is kept."""

    def __init__(self, records: RawRecords) -> None:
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
        self._proxies = Proxies(settings.trusted_proxies)
        self._fallback = reader.fallback and Decoder(reader.fallback, settings)

    def decode(self, records: RawRecords) -> Events:
        events = self._decode(records)
        malformed = [each.record for each in events.rejected if each.reason == "malformed"]
        if not malformed or not self._fallback:
            return events
        events.rejected[:] = [each for each in events.rejected if each.reason != "malformed"]
        again = self._fallback.decode(records.take(np.isin(records.number, malformed)))
        return Events.merge([events, again])

    def describe(self, records: RawRecords) -> tuple[list[str], dict[str, list[str]]]:
        """The formats found in `records` and, for each role, the fields that gave it a value."""
        formats, fields = self._sources(records)
        if nested := self._properties(self._columns(records, _Verdicts(records)), records):
            decoder, objects = nested
            for role, found in decoder._sources(objects)[1].items():
                fields[role] = list(dict.fromkeys(found + fields.get(role, [])))
        fields.pop("properties", None)
        return formats, fields

    def _sources(self, records: RawRecords) -> tuple[list[str], dict[str, list[str]]]:
        cells = self.reader.read(records)
        columns, field_map, format_of = pick(self.settings, self.reader, cells)
        forms = np.unique(format_of[cells.faults == 0]).tolist()
        fields = {}
        for role, column in columns.items():
            tried = dict.fromkeys(at for form in forms for at in field_map.choices[role][form])
            is_good = (column.end > column.start) & (cells.faults == 0)
            fields[role] = [
                self.reader.names[cells.fields[at]]
                for at in tried
                if (is_good & (cells.column(at).start == column.start)).any()
            ]
        names = [field_map.formats[form].name for form in forms]
        formats = [
            self.reader.description
            + (f", with {name} fields" if name and not self.reader.is_log else "")
            for name in names
        ]
        return formats, {role: names for role, names in fields.items() if names}

    def time_text(self, records: RawRecords) -> Strings:
        """The time of each record, as it is written."""
        verdicts = _Verdicts(records)
        text = _time_text(self._columns(records, verdicts)) or Strings.blank(records.size)
        return only(text, verdicts.good)

    def _decode(self, records: RawRecords) -> Events:
        verdicts = _Verdicts(records)
        columns = self._columns(records, verdicts)
        blank = Strings.blank(records.size)
        status, value = columns.get("status"), columns.get("value")
        events = Events(
            record=records.number,
            time=self._times(_time_text(columns) or blank, verdicts),
            visitor=self._visitor(columns) or blank,
            url=_url(columns) or blank,
            status=statuses(status) if status else np.zeros(records.size, np.int16),
            value=self._amounts(value, verdicts) if value else np.zeros(records.size),
            format=np.full(records.size, len(FORMATS) - 1, np.int8),
            method=np.zeros(records.size, np.int8),
            is_prefetch=np.zeros(records.size, np.bool_),
            is_user_only=np.zeros(records.size, np.bool_),
            sequence=np.zeros(records.size, np.int32),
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

    def _columns(self, records: RawRecords, verdicts: _Verdicts) -> dict[str, Strings]:
        """A column of text for each role that has a field. Rejects records that can't be read."""
        lengths = records.end - records.start
        verdicts.reject(lengths == 0, "empty", "the value is null or empty")
        too_large = lengths > MAX_RECORD_BYTES
        if too_large.any():
            verdicts.reject(too_large, "too_large", f"over {MAX_RECORD_BYTES >> 20} MiB long")
            records = records._replace(end=np.where(too_large, records.start, records.end))
        cells = self.reader.read(records)
        if cells.faults.any():
            verdicts.reject(cells.faults == TOO_DEEP, "too_large", f"nested over {MAX_DEPTH} deep")
            verdicts.reject(
                cells.faults != 0, "malformed", f"breaks the format ({self.reader.description})"
            )
        columns = self._as_text(cells, verdicts)
        if nested := self._properties(columns, records):
            decoder, objects = nested
            inner = decoder.reader.read(objects)
            for role, column in decoder._as_text(inner, verdicts).items():
                found = only(column, inner.faults == 0)
                columns[role] = either(found, columns.get(role, found))
        if isinstance(self.reader, DelimitedReader):
            for role in columns.keys() & ID_ROLES:
                verdicts.reject(is_rounded(columns[role]), "malformed", _ROUNDED)
                columns[role] = without_zero_fraction(columns[role])
        return columns

    def _properties(
        self, columns: dict[str, Strings], records: RawRecords
    ) -> tuple[Decoder, RawRecords] | None:
        """A decoder and records for a `properties` field that holds JSON as text, if any does.

        PostHog's exports have one. Each becomes the record `{"properties": ...}`, so that the usual
        paths find its fields.
        """
        if "properties" not in columns or not has_text(columns["properties"]):
            return None
        opening, closing = (
            Strings.of([text]).take(np.zeros(records.size, np.int64))
            for text in ('{"properties":', "}")
        )
        objects = joined(joined(opening, "", columns["properties"]), "", closing)
        decoder = Decoder(named_reader("json", self.settings), self.settings)
        return decoder, RawRecords(*objects, records.number)

    def _as_text(self, cells: Cells, verdicts: _Verdicts) -> dict[str, Strings]:
        """The column of each role, as valid UTF-8.

        Where the bytes are not UTF-8 they are percent-encoded, and the record is rejected unless
        they are in a log or a user agent.
        """
        columns = _decode_w3c(pick(self.settings, self.reader, cells))
        for role, column in columns.items():
            is_ascii = cells.is_ascii and column.data is cells.data
            if not is_ascii and (bad := invalid_rows(column)).any():
                columns[role] = percent_encoded(column, bad)
                if not self.reader.is_log and role != "user_agent":
                    verdicts.reject(bad, "malformed", f"its {role.replace('_', ' ')} is not UTF-8")
        return columns

    def _times(self, text: Strings, verdicts: _Verdicts) -> NDArray[np.int64]:
        time, outcome = parse_times(text, self.settings.timezone, self.settings.date_order)
        if outcome.any():
            verdicts.reject(text.end == text.start, "missing_field", self._missing("time"))
            verdicts.reject(
                outcome != 0, "bad_time", lambda row: _time_fault(text.text(row)[:40], outcome[row])
            )
        return time

    def _amounts(self, text: Strings, verdicts: _Verdicts) -> Floats:
        amounts = parse_amounts(text, self.settings.decimal_mark, self.reader.is_local)
        doubt = "has a mark that may be for decimals or thousands; set input.decimal_mark"
        verdicts.reject(
            np.isnan(amounts), "malformed", lambda row: f"the value {text.text(row)!r} {doubt}"
        )
        return amounts

    def _visitor(self, columns: dict[str, Strings]) -> Strings | None:
        """The first identifier that each record has."""
        visitor = None
        for column in self._identifiers(columns):
            if column and has_text(column):
                visitor = either(visitor, column) if visitor else column
                if (visitor.end > visitor.start).all():
                    break
        return visitor

    def _identifiers(self, columns: dict[str, Strings]) -> Iterator[Strings | None]:
        """The columns that may identify the visitor, the best first."""
        if self.settings.cookie and "cookies" in columns:
            cookie = parameter(columns["cookies"], self.settings.cookie, SEMICOLON)
            tidy(*cookie)
            yield cookie
        yield columns.get("visitor")
        if "auto" in configured_fields(self.settings, "visitor"):
            yield columns.get("user_id")
            yield self._address(columns)
            yield columns.get("session")

    def _address(self, columns: dict[str, Strings]) -> Strings | None:
        peer, forwarded_for = columns.get("address"), columns.get("forwarded_for")
        if peer is None:
            peer, forwarded_for = forwarded_for, None
        if peer is None:
            return None
        client = self._proxies.clients(peer, forwarded_for)
        return with_agent(client, columns["user_agent"]) if "user_agent" in columns else client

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
    """IIS writes the spaces of headers as +, and CloudFront as %20 or even %2520."""
    columns = picked.columns
    encoding = [form.encodes_agent for form in picked.field_map.formats]
    if any(encoding):
        rows = np.array(encoding)[picked.format_of]
        for role in columns.keys() & {"user_agent", "cookies", "forwarded_for"}:
            codes, texts = Distinct.of(only(columns[role], rows))
            decoded = unescaped(unescaped(texts, PERCENT), PERCENT).take(codes)
            columns[role] = decoded if rows.all() else either(decoded, columns[role])
    return columns


def _time_text(columns: dict[str, Strings]) -> Strings | None:
    if "day" in columns and "time" in columns:
        return joined(only(columns["day"], is_clock(columns["time"])), " ", columns["time"])
    return columns.get("time")


def _url(columns: dict[str, Strings]) -> Strings | None:
    if "page" not in columns:
        return None
    url = request_targets(columns["page"])
    if "query" not in columns:
        return url
    return joined(url, "?", only(columns["query"], ~holds(url, QUESTION) & (url.lengths > 0)))
