"""Choosing, record by record, the format and the field that plays each role."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.strings import Strings
from streamclust.columns.text import either, has_text, only
from streamclust.formats.catalog import FORMATS
from streamclust.formats.catalog.trackers import EMBEDDED
from streamclust.formats.catalog.usual import USUAL, Format, plain_name
from streamclust.formats.conditions import Candidate, Fields, parse_candidates
from streamclust.formats.fields.ids import ID_ROLES, without_placeholders
from streamclust.formats.readers.cells import Reader
from streamclust.settings.input import InputSettings


class FieldMap(NamedTuple):
    """Which of the fields at hand to use, in each format that a record may have.

    Formats are given by their index in `FORMATS`.
    """

    default: int  # The format of a record that has none of `marks`.
    marks: list[tuple[int, Candidate]]  # The first that a record has decides its format.
    choices: dict[str, dict[int, list[Candidate]]]  # By role and format, what to try in turn.


class Picked(NamedTuple):
    """The column chosen for each role, and how it was chosen."""

    columns: dict[str, Strings]  # By role. Not yet known to be UTF-8.
    field_map: FieldMap
    format_of: NDArray[np.int8]  # By record, an index of `FORMATS`.


def configured_fields(settings: InputSettings, role: str) -> list[str]:
    """The fields that the settings give for `role`. They may include `auto`."""
    return [name.strip() for name in getattr(settings, role, "auto").split(",") if name.strip()]


def candidates(settings: InputSettings, form: Format, role: str) -> list[str]:
    """The names of the fields that may play `role`, the best first."""
    return [each.field for each in _candidates(settings, form, role)]


def _candidates(settings: InputSettings, form: Format, role: str) -> list[Candidate]:
    detected = parse_candidates(form.fields.get(role, ""))
    if role not in form.closed_roles:
        detected += parse_candidates(USUAL[role])
    return [
        each
        for name in configured_fields(settings, role)
        for each in (detected if name == "auto" else [Candidate(name)])
    ]


@lru_cache(maxsize=32)
def wanted_fields(settings: InputSettings) -> tuple[str, ...]:
    """Every field that some format would use."""
    wanted = [mark for form in FORMATS for mark in parse_candidates(form.marks)]
    for role in USUAL:
        wanted += [each for form in FORMATS for each in _candidates(settings, form, role)]
    wanted += parse_candidates(" ".join(EMBEDDED))
    return tuple(dict.fromkeys(name for each in dict.fromkeys(wanted) for name in each.names))


@lru_cache(maxsize=256)
def field_map_for(
    settings: InputSettings, keys: frozenset[str], header: tuple[str, ...]
) -> FieldMap:
    """The field map for a batch that has fields with the plain names `keys`.

    A mark in a table's `header` stands for every row. Any other is looked for in each record.
    """
    headed = set(map(plain_name, header))
    default, marks = len(FORMATS) - 1, []
    for index, form in enumerate(FORMATS):
        own = parse_candidates(form.marks)
        if any(mark.key in headed and not mark.conditions for mark in own):
            default = index
            break
        marks += [(index, mark) for mark in own if mark.key in keys]
    choices: dict[str, dict[int, list[Candidate]]] = {}
    for index in sorted({default, *dict(marks)}):
        for role in USUAL:
            tried = _candidates(settings, FORMATS[index], role)
            if role == "time":
                tried = _without_dates(tried, _candidates(settings, FORMATS[index], "day"), headed)
            if found := {(each.key, each.conditions): each for each in tried if each.key in keys}:
                choices.setdefault(role, {})[index] = list(found.values())
    return FieldMap(default, marks, choices)


def _without_dates(
    times: list[Candidate], dates: list[Candidate], headed: set[str]
) -> list[Candidate]:
    """If a table has a time column, a row that lacks a time must not fall back on its date."""
    date_keys = {each.key for each in dates}
    exact = [each for each in times if each.key not in date_keys]
    return exact if any(each.key in headed for each in exact) else times


def pick(settings: InputSettings, reader: Reader, fields: Fields, size: int) -> Picked:
    """For each role, the first of its fields that has a value, in each of `size` records."""
    field_map = field_map_for(settings, frozenset(fields), () if reader.is_keyed else reader.names)
    format_of, forms = _formats(field_map, fields, size)
    columns: dict[str, Strings] = {}
    for role, by_format in field_map.choices.items():
        tried = [(form, candidate) for form in forms for candidate in by_format.get(form, ())]
        for form, candidate in tried:
            found = columns.get(role)
            if found and (found.end > found.start).all():
                break
            column = candidate.text(fields)
            column = without_placeholders(column) if role in ID_ROLES else column
            column = only(column, format_of == form) if len(forms) > 1 else column
            columns[role] = either(found, column) if found and has_text(found) else column
    return Picked(columns, field_map, format_of)


def _formats(field_map: FieldMap, fields: Fields, size: int) -> tuple[NDArray[np.int8], list[int]]:
    """The format of each record, and the list of those that occur."""
    format_of, forms = np.full(size, field_map.default, np.int8), set()
    is_open = np.ones(size, np.bool_)
    for form, mark in field_map.marks:
        if (rows := mark.is_present(fields) & is_open).any():
            format_of[rows] = form
            forms.add(form)
            is_open ^= rows
            if not is_open.any():
                return format_of, sorted(forms)
    return format_of, sorted({*forms, field_map.default})
