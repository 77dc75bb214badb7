"""Finds the fields that the settings map, and that no record has."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from streamclust.columns.strings import Strings
from streamclust.columns.text import has_text
from streamclust.formats.catalog.usual import USUAL, plain_name
from streamclust.formats.decoder import Decoder
from streamclust.formats.envelopes.decoder import named_decoder, unwrapped
from streamclust.formats.events import Events
from streamclust.formats.frames import AnyRecords
from streamclust.formats.mapping import configured_fields
from streamclust.formats.records import RawRecords
from streamclust.report.wording import counted
from streamclust.runner.checks.findings import NEAR_NAME, NO_NEAR_NAME, Finding, quoted
from streamclust.runner.checks.names import nearest
from streamclust.settings.input import InputSettings

# By role, its column of `Events`. The address has none, and shows only as part of the visitor.
_COLUMNS = {role: role for role in USUAL if role in Events.__slots__} | {"page": "url"}
_MAX_LISTED = 20_000  # How many names are taken from records in all, repeats included.
_MAX_NAMES = 2000
_RECORDS = 200  # How many of a batch's records are searched for names.


class UnmatchedFields:
    """A field costs nothing more once an event has had a value in it."""

    def __init__(self, settings: InputSettings) -> None:
        mapped = {role: configured_fields(settings, role) for role in _COLUMNS}
        self._waiting = {role: it for role, it in mapped.items() if it and "auto" not in it}
        self._lacking: Counter[str] = Counter()  # By role, how many records had no value for it.
        self._names: dict[str, None] = {}
        self._listed = 0

    def add(self, events: Events) -> None:
        for role in list(self._waiting):
            column = getattr(events, _COLUMNS[role])
            if has_text(column) if isinstance(column, Strings) else column.any():
                del self._waiting[role]
            else:
                refusals = (each.detail for each in events.rejected)
                self._lacking[role] += len(events) + sum(f"input.{role} " in it for it in refusals)

    def add_names(self, names: Iterable[str]) -> None:
        """Note fields that records have. `names` is read only while a mapped field is missing."""
        for name in islice(names, _MAX_LISTED - self._listed) if self._waiting else ():
            self._listed += 1
            if len(self._names) < _MAX_NAMES:
                self._names[name] = None

    def findings(self, is_complete: bool) -> Iterator[Finding]:
        for role, wanted in self._waiting.items():
            near, count = self._nearest(wanted), self._lacking[role]
            if (NEAR_NAME if near else NO_NEAR_NAME).is_met(count, is_complete):
                state = "missing or 0" if role in ("value", "sequence") else "missing or empty"
                hint = f": the nearest fields that occur are {quoted(near)}" if near else ""
                message = (
                    f"input.{role} names {quoted(wanted)}, which is {state} in all of "
                    f"{counted(count, 'record')}{hint}. Correct it, or leave it unset."
                )
                yield Finding("field", message, f"input.{role}")

    def _nearest(self, wanted: list[str]) -> list[str]:
        """None are near if the field itself occurs, as then it is only empty so far."""
        if not set(map(plain_name, wanted)).isdisjoint(map(plain_name, self._names)):
            return []
        # The last part of a path finds the same field under another parent.
        return list(nearest([*wanted, *(it.rpartition(".")[2] for it in wanted)], self._names))


def fields_of_records(decoder: Decoder, records: AnyRecords) -> Iterator[str]:
    """The names of the fields in some of `records`."""
    some = records.take(slice(0, None, 1 + records.size // _RECORDS))
    for inner, part in unwrapped(decoder, some):
        if not inner.reader.is_keyed:
            yield from inner.reader.names
            continue
        for value in islice(part.to_list(), _RECORDS):
            with suppress(ValueError, RecursionError):
                yield from _paths(json.loads(value), "")


def fields_of_json(values: Iterable[bytes | None]) -> Iterator[str]:
    """The dotted paths in those of the first values that are JSON objects, or hold some.

    >>> sorted(fields_of_json([b'{"a": {"b": 1}}', b"noise", None, b'{"batch": [{"c": 2}]}']))
    ['a.b', 'c']
    """
    records = RawRecords.of(list(islice(values, _RECORDS)))
    yield from fields_of_records(named_decoder("json", InputSettings()), records)


def _paths(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _paths(inner, f"{path}.{key}" if path else key)
    else:
        yield path
