"""Writes one row of a structured array as JSON, from within a kernel.

What comes out is a format for `%`, so that Python can fill in the few values that are awkward here.
Any other percent sign is doubled. The text is byte for byte what Pydantic would write.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic_core import to_json

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined
from streamclust.columns.rfc3339 import TIME_WIDTH, write_time
from streamclust.columns.scan import i64
from streamclust.columns.strings import u64, word_at

# How a number is written. A `DECIMAL` has three decimals, and a `COUNT` has those cut off.
# An `ID` of -1 and a NaN are null. A `WORD` is looked up in a table.
NOTHING, ID, COUNT, DECIMAL, BOOLEAN, TIME, WORD = range(7)
OWN = 7  # From here on, a form is one that the caller writes.

# A step copies some constant text, and then writes a value.
_TEXT_START, _TEXT_END, FORM, OFFSET, _TYPE, _WORDS_START, _WORDS_END = range(7)
_INT8, _INT32, _INT64, _FLOAT32, _FLOAT64 = range(5)
_TYPES = {"b1": _INT8, "i1": _INT8, "i4": _INT32, "i8": _INT64, "f4": _FLOAT32, "f8": _FLOAT64}
_LONGEST_VALUE = max(TIME_WIDTH + 2, 32)
_QUOTE, _POINT, _MINUS, _ZERO = b'".-0'
_CONSTANTS = np.frombuffer(b"nullfalsetrue", np.uint8)

# The steps, the constant text, and for each word its number and where its text starts and ends.
type Plan = tuple[Ints, Bytes, Ints]


def escaped(value: str) -> bytes:
    """The string as JSON, fit to be part of a format."""
    return to_json(value).replace(b"%", b"%%")


# For each byte, the length of its spelling in a string, and then that spelling.
_SPELLINGS = np.array(
    [
        [len(text), *text.ljust(6)]
        for text in (escaped(chr(n))[1:-1] if n < 128 else bytes([n]) for n in range(256))
    ],
    np.uint8,
)
LONGEST_SPELLING = 6


class Planner:
    """Lists the steps that write a row."""

    def __init__(self) -> None:
        self._steps: list[tuple[int, ...]] = []
        self._words: list[tuple[int, int, int]] = []
        self._text = bytearray()
        self.room = 0  # The most bytes that the steps write, but for those of the caller's forms.

    def __len__(self) -> int:
        return len(self._steps)

    def add(
        self,
        text: str,
        form: int = NOTHING,
        field: tuple[int, np.dtype[Any]] | None = None,
        words: Mapping[int, str] | None = None,
    ) -> None:
        """Add a step. `field` is the offset and the type of its value."""
        first, (offset, dtype) = len(self._words), field or (0, np.dtype(np.int8))
        spelled = {number: escaped(word) for number, word in (words or {}).items()}
        self._words += [(number, *self._keep(word)) for number, word in spelled.items()]
        value = form, offset, _TYPES[dtype.str[1:]], first, len(self._words)
        self._steps.append((*self._keep(text.encode()), *value))
        self.room += len(text.encode()) + max(_LONGEST_VALUE, 0, *map(len, spelled.values()))

    def plan(self) -> Plan:
        words = np.array(self._words, np.int64).reshape(-1, 3)
        return np.array(self._steps, np.int64), np.array(self._text, np.uint8), words

    def _keep(self, text: bytes) -> tuple[int, int]:
        self._text += text
        return len(self._text) - len(text), len(self._text)


@inlined
def write_step(out: Bytes, at: int, plan: Plan, step: int, row: Bytes) -> int:
    """Write one step from `at`, and return where it ends. `row` must have 8 bytes to spare."""
    steps, text, words = plan
    at = _copy(out, at, text, steps[step, _TEXT_START], steps[step, _TEXT_END])
    form, bits = steps[step, FORM], word_at(row, steps[step, OFFSET])
    if form == NOTHING or form >= OWN:
        return at
    if form == TIME:
        out[at] = _QUOTE
        at = write_time(out, at + 1, i64(bits))
        out[at] = _QUOTE
        return at + 1
    number = _number(bits, steps[step, _TYPE])
    if form == WORD:
        for word in range(steps[step, _WORDS_START], steps[step, _WORDS_END]):
            if words[word, 0] == number:
                return _copy(out, at, text, words[word, 1], words[word, 2])
    if form == WORD or np.isnan(number) or (form == ID and number == -1):
        return _copy(out, at, _CONSTANTS, 0, 4)
    if form == BOOLEAN:
        return _copy(out, at, _CONSTANTS, 9 if number else 4, 13 if number else 9)
    return _write_number(out, at, number, form == DECIMAL)


@inlined
def write_string(out: Bytes, at: int, text: Bytes, start: int, end: int) -> int:
    """Write some UTF-8 as a string, or null if it is empty. Returns where that ends."""
    if start == end:
        return _copy(out, at, _CONSTANTS, 0, 4)
    out[at] = _QUOTE
    for place in range(start, end):
        for letter in range(1, _SPELLINGS[text[place], 0] + 1):
            at += 1
            out[at] = _SPELLINGS[text[place], letter]
    out[at + 1] = _QUOTE
    return at + 2


@inlined
def _number(bits: np.uint64, kind: int) -> float:
    if kind == _FLOAT64:
        return float(u64(bits).view(np.float64))
    if kind == _FLOAT32:
        return np.float64(np.uint32(bits).view(np.float32))
    spare = 56 if kind == _INT8 else 32 if kind == _INT32 else 0
    return float(i64(bits) << spare >> spare)


@inlined
def _write_number(out: Bytes, at: int, number: float, has_decimals: bool) -> int:
    if number < 0:
        out[at] = _MINUS
        at += 1
    whole = i64(abs(number))
    thousandths = 0
    if whole != abs(number):
        whole, thousandths = divmod(i64(np.rint(abs(number) * 1000)), 1000)
    end, rest = at + 1, whole
    while rest >= 10:
        end, rest = end + 1, rest // 10
    for place in range(end - 1, at - 1, -1):
        out[place] = _ZERO + whole % 10
        whole //= 10
    if not has_decimals:
        return end
    out[end], out[end + 1] = _POINT, _ZERO + thousandths // 100
    out[end + 2], out[end + 3] = _ZERO + thousandths // 10 % 10, _ZERO + thousandths % 10
    return end + (4 if thousandths % 10 else 3 if thousandths % 100 else 2)


@inlined
def _copy(out: Bytes, at: int, text: Bytes, start: int, end: int) -> int:
    for place in range(end - start):
        out[u64(at + place)] = text[u64(start + place)]
    return at + end - start
