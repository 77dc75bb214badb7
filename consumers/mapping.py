"""Choosing, record by record, the field that plays each role."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.arrays import Bytes, Ints
from consumers.formats import FORMATS, USUAL, Format, plain_name
from consumers.jit import inlined, kernel
from consumers.readers.cells import Cells, Reader
from consumers.scan import ANY_CASE, SPACE, skip_space, trim_space
from consumers.settings import InputSettings
from consumers.strings import Strings, tail_word, u64, word_at

# What programs write where they have no value, by the first eight bytes in lower case.

_NOTHING = ("-", "null", "none", "nan", "n/a", "\\N", "(null)", "undefined", "[object Object]")
_NOTHING_LENGTHS = np.array([len(word) for word in _NOTHING])
_NOTHING_WORDS = np.array(
    [u64(int.from_bytes(word[:8].encode(), "little")) | ANY_CASE for word in _NOTHING]
)
# By first byte, a bit for each length at which a field needs a closer look.
_SUSPECT = np.array(
    [
        sum({1 << len(word) for word in _NOTHING if word[0] == chr(byte).lower()})
        for byte in range(256)
    ]
)
_SUSPECT[: SPACE + 1] = -1
_BLOCK_ROWS = 64  # Few enough that their bytes stay in the cache from one role to the next.


class Plan(NamedTuple):
    """How a set of columns is to be read."""

    formats: list[Format]  # Those that a record may be of. The last is for one without marks.
    marks: list[list[int]]  # By format, the columns that mark it.
    roles: list[str]
    choices: Ints  # By role and format, the columns to try in turn, then -1.


class Picked(NamedTuple):
    columns: dict[str, Strings]  # By role. Not yet unescaped, nor known to be UTF-8.
    plan: Plan
    format_of: NDArray[np.int8]  # By record, an index of `plan.formats`.


def set_names(settings: InputSettings, role: str) -> list[str]:
    """The fields that the settings give for `role`. They may include `auto`."""
    return [name.strip() for name in getattr(settings, role, "auto").split(",") if name.strip()]


def candidates(settings: InputSettings, form: Format, role: str) -> list[str]:
    """The fields that may play `role`, the best first."""
    detected = f"{form.fields.get(role, '')} {USUAL[role]}"
    return [
        field
        for name in set_names(settings, role)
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
def plan_for(
    settings: InputSettings, names: tuple[str, ...], header: tuple[str, ...] | None
) -> Plan:
    """The plan for the columns `names`. A `header` marks the format of all records at once."""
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
    roles = [role for role, by_format in tried.items() if any(by_format)]
    choices = np.full((len(roles), len(formats), len(names) + 1), -1)
    for at, role in enumerate(roles):
        for form, found in enumerate(tried[role]):
            choices[at, form, : len(found)] = found
    return Plan(formats, [columns(form.marks.split()) for form in formats], roles, choices)


def pick(settings: InputSettings, reader: Reader, data: Bytes, cells: Cells) -> Picked:
    """For each role, the first of its fields that has a value."""
    names = tuple(reader.names[field] for field in cells.fields)
    plan = plan_for(settings, names, None if reader.is_keyed else reader.names)
    format_of = np.full(len(cells.faults), len(plan.formats) - 1, np.int8)
    for form in reversed(range(len(plan.formats) - 1)):
        format_of[cells.spans[plan.marks[form], 1].any(axis=0)] = form
    spans = _first_values(data, cells.spans, plan.choices, format_of)
    columns = {
        role: Strings(data, spans[at, 0], spans[at, 1]) for at, role in enumerate(plan.roles)
    }
    return Picked(columns, plan, format_of)


@kernel
def _first_values(data: Bytes, spans: Ints, choices: Ints, format_of: NDArray[np.int8]) -> Ints:
    picked = np.empty((len(choices), 2, len(format_of)), np.int64)
    for block in range(0, len(format_of), _BLOCK_ROWS):
        for role in range(len(choices)):
            for row in range(u64(block), u64(min(block + _BLOCK_ROWS, len(format_of)))):
                form, choice = u64(format_of[row]), u64(0)
                start = end = 0
                while choices[role, form, choice] >= 0:
                    column = u64(choices[role, form, choice])
                    start, end = _value(data, spans[column, 0, row], spans[column, 1, row])
                    if start < end:
                        break
                    choice += u64(1)
                picked[role, 0, row], picked[role, 1, row] = start, end
    return picked


@inlined
def _value(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The field without space around it, and empty if it is one of `_NOTHING`."""
    if start == end:
        return start, end
    is_suspect = _SUSPECT[data[u64(start)]] >> min(end - start, 63) & 1
    if not is_suspect | (data[u64(end - 1)] <= SPACE):
        return start, end
    start = skip_space(data, start, end)
    end = trim_space(data, start, end)
    word = (tail_word(data, start, end) if end - start < 8 else word_at(data, start)) | ANY_CASE
    for index in range(len(_NOTHING_WORDS)):
        if word == _NOTHING_WORDS[index] and end - start == _NOTHING_LENGTHS[index]:
            return start, start
    return start, end
