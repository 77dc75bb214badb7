"""Choosing, record by record, the field that plays each role."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.strings import Strings
from streamclust.columns.text import either, only
from streamclust.formats.catalog import FORMATS
from streamclust.formats.catalog.usual import USUAL, Format, plain_name
from streamclust.formats.readers.cells import Cells, Reader
from streamclust.settings.input import InputSettings


class FieldMap(NamedTuple):
    """Which of a reader's columns to use for each role, in each format that a record may have."""

    formats: list[Format]  # The candidates. A record that has no format's marks takes the last.
    marks: list[list[int]]  # By format, the columns that mark it.
    choices: dict[str, list[list[int]]]  # By role and format, the columns to try in turn.


class Picked(NamedTuple):
    """The column chosen for each role, and how it was chosen."""

    columns: dict[str, Strings]  # By role. Not yet known to be UTF-8.
    field_map: FieldMap
    format_of: NDArray[np.int8]  # By record, an index of `field_map.formats`.


def configured_fields(settings: InputSettings, role: str) -> list[str]:
    """The fields that the settings give for `role`. They may include `auto`."""
    return [name.strip() for name in getattr(settings, role, "auto").split(",") if name.strip()]


def candidates(settings: InputSettings, form: Format, role: str) -> list[str]:
    """The fields that may play `role`, the best first."""
    detected = f"{form.fields.get(role, '')} {USUAL[role]}"
    return [
        field
        for name in configured_fields(settings, role)
        for field in (detected.split() if name == "auto" else [name])
    ]


@lru_cache(maxsize=32)
def wanted_fields(settings: InputSettings) -> tuple[str, ...]:
    """Every field that some format would use."""
    names = [name for form in FORMATS for name in form.marks.split()]
    for role in USUAL:
        names += [name for form in FORMATS for name in candidates(settings, form, role)]
    return tuple(dict.fromkeys(names))


@lru_cache(maxsize=256)
def field_map_for(
    settings: InputSettings, names: tuple[str, ...], header: tuple[str, ...] | None
) -> FieldMap:
    """The field map for columns with these `names`.

    If there is a `header`, it decides the format of all records. Otherwise each record's own fields
    do.
    """
    column_of = {plain_name(name): at for at, name in reversed(list(enumerate(names)))}
    present = column_of if header is None else set(map(plain_name, header))

    def columns(fields: list[str]) -> list[int]:
        plain = dict.fromkeys(map(plain_name, fields))
        return [column_of[name] for name in plain if name in column_of]

    formats = [
        form
        for form in FORMATS
        if not form.marks or any(plain_name(mark) in present for mark in form.marks.split())
    ]
    formats = formats if header is None else formats[:1]
    tried = {
        role: [columns(candidates(settings, form, role)) for form in formats] for role in USUAL
    }
    if header is not None:  # If a table has a time column, a row must not fall back on its date.
        days = set(map(plain_name, candidates(settings, formats[0], "day")))
        times = map(plain_name, candidates(settings, formats[0], "time"))
        found = [name for name in times if name in present]
        tried["time"] = [columns([name for name in found if name not in days] or found)]
    choices = {role: by_format for role, by_format in tried.items() if any(by_format)}
    return FieldMap(formats, [columns(form.marks.split()) for form in formats], choices)


def pick(settings: InputSettings, reader: Reader, cells: Cells) -> Picked:
    """For each role, the first of its fields that has a value."""
    names = tuple(reader.names[field] for field in cells.fields)
    field_map = field_map_for(settings, names, None if reader.is_keyed else reader.names)
    format_of = np.full(len(cells.faults), len(field_map.formats) - 1, np.int8)
    for form in reversed(range(len(field_map.formats) - 1)):
        format_of[cells.spans[field_map.marks[form], 1].any(axis=0)] = form
    forms = np.flatnonzero(np.bincount(format_of)).tolist() if len(field_map.formats) > 1 else [0]
    columns: dict[str, Strings] = {}
    for role, by_format in field_map.choices.items():
        for form in forms:
            for column in map(cells.column, by_format[form]):
                offered = only(column, format_of == form) if len(forms) > 1 else column
                columns[role] = either(columns[role], offered) if role in columns else offered
    return Picked(columns, field_map, format_of)
