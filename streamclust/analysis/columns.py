"""Picks a table's numeric columns and turns them into points."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from consumers.arrays import Floats
from consumers.content import source_name
from consumers.errors import UserError
from streamclust.analysis.files import FEATURES, find_column, flat, is_sessions
from streamclust.analysis.request import Request
from streamclust.cluster.points import LARGEST, as_floats

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|(previous_)*cluster|index|unnamed: 0|#|)|.*[a-z]I[Dd]")
_DERIVED_FEATURES = {FEATURES + name for name in ("distinct_pages", "duration", "bounce")}
_SPACING = r"[\s'’]"  # noqa: RUF001

# Numbers as spreadsheets show them, by their decimal mark.
_SPELLINGS = {
    ".": rf"^[-+]?([1-9]\d{{0,2}}((,|{_SPACING})\d{{3}})+|\d*)(\.\d*)?([eE][-+]?\d+)?$",
    ",": rf"^[-+]?([1-9]\d{{0,2}}((\.|{_SPACING})\d{{3}})+|\d*)(,\d*)?([eE][-+]?\d+)?$",
}


class Table(NamedTuple):
    names: list[str]
    values: Floats  # As in the file.
    left_out: list[str]


def with_numbers(frame: pl.DataFrame) -> pl.DataFrame:
    """The text columns that hold only numbers, as numbers. Codes such as 007 stay text."""

    def typed(text: pl.Series) -> pl.Series:
        whole = text.cast(pl.Int64, strict=False)
        if whole.cast(pl.String).equals(text):
            return whole
        if _IDENTIFIER.fullmatch(text.name) or text.str.contains(r"^(0\d|\d{16})").any():
            return text
        numbers = text.cast(pl.Float64, strict=False)
        return numbers if numbers.null_count() == text.null_count() else text

    return frame.with_columns(typed(column) for column in frame if column.dtype == pl.String)


def numeric_table(frame: pl.DataFrame, request: Request) -> Table:
    """The columns asked for, or else a session's features, or else all that have numbers."""
    source, frame = source_name(request.file), flat(frame)
    ignored = {find_column(frame, name, source) for name in request.ignore}
    if request.columns:
        names = [find_column(frame, name, source) for name in request.columns]
    elif is_sessions(frame):
        features = (name for name in frame.columns if name.startswith(FEATURES))
        names = [name for name in features if name not in _DERIVED_FEATURES]
    else:
        names = [column.name for column in frame if _looks_numeric(column)]
    names = [name for name in dict.fromkeys(names) if name not in ignored]
    if not names:
        raise UserError(f"{source}: there is no column of numbers")
    values = np.column_stack([_numbers(frame[name], source) for name in names])
    unasked = not (request.columns or is_sessions(frame))
    left_out = [name for name in frame.columns if unasked and name not in {*names, *ignored}]
    return Table([name.removeprefix(FEATURES) for name in names], as_floats(values), left_out)


def scaled(values: Floats, scale: str) -> Floats:
    """`standard` gives each column mean 0 and variance 1. `log` first draws in long tails."""
    if scale == "none":
        return values
    if scale == "log":
        values = np.sign(values) * np.log1p(np.abs(values))
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return as_floats((values - values.mean(axis=0)) / spread)


def _looks_numeric(column: pl.Series) -> bool:
    """One number is enough: text among numbers is a fault to report, not a column to drop."""
    if _IDENTIFIER.fullmatch(column.name) or column.null_count() == len(column):
        return False
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    spelled = column.str.contains_any(list("0123456789")) & (
        column.str.contains(_SPELLINGS["."]) | column.str.contains(_SPELLINGS[","])
    )
    return spelled.any()


def _numbers(column: pl.Series, source: str) -> Floats:
    if column.dtype.is_nested():
        raise UserError(f"{source}: column {column.name!r} holds lists, not numbers")
    numbers = _parsed(column, source) if column.dtype == pl.String else column.cast(pl.Float64)
    values: Floats = numbers.to_numpy()
    if (faulty := np.flatnonzero(~(np.abs(values) <= LARGEST))).size:
        cell = column[int(faulty[0])]
        what = "empty" if cell is None else f"{str(cell)[:40]!r}, which is not a usable number"
        raise UserError(
            f"{source}: row {faulty[0] + 1}, column {column.name!r} is {what}; "
            "mend it, or leave the column out with --ignore"
        )
    return values


def _parsed(text: pl.Series, source: str) -> pl.Series:
    """The numbers under whichever decimal mark fits more cells, or null where none can be read."""
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count():
        return plain
    point, comma = (
        text.str.extract(spelling, 0)
        .str.replace_all(rf"[^-+\deE{mark}]", "")
        .str.replace(",", ".")
        .cast(pl.Float64, strict=False)
        for mark, spelling in _SPELLINGS.items()
    )
    if point.null_count() == comma.null_count() == text.null_count() and not point.equals(comma):
        row = (point != comma).arg_true()[0]
        raise UserError(
            f"{source}: row {row + 1}, column {text.name!r} is {text[row]!r}, which could be "
            f"{point[row]:g} or {comma[row]:g}; save the numbers with no thousands separator "
            "and a decimal point"
        )
    return min(point, comma, key=pl.Series.null_count)
