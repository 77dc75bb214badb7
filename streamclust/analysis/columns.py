"""Picks a table's numeric columns and turns them into points."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from consumers.files.decompress import source_name
from streamclust.analysis.files import FEATURES, find_column, flat, is_sessions
from streamclust.analysis.request import Request
from streamclust.cluster.points import LARGEST, as_floats
from streamclust.columns.arrays import Floats
from streamclust.errors import UserError

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|(previous_)*cluster|index|unnamed: 0|#|)|.*[a-z]I[Dd]")
_DERIVED_FEATURES = {FEATURES + name for name in ("distinct_pages", "duration", "bounce")}
_SPACING = r"[\s'’]"  # noqa: RUF001

# Numbers as spreadsheets show them, by their decimal mark.
_SPELLINGS = {
    ".": rf"^[-+]?([1-9]\d{{0,2}}((,|{_SPACING})\d{{3}})+|\d*)(\.\d*)?([eE][-+]?\d+)?$",
    ",": rf"^[-+]?([1-9]\d{{0,2}}((\.|{_SPACING})\d{{3}})+|\d*)(,\d*)?([eE][-+]?\d+)?$",
}


class PointTable(NamedTuple):
    frame: pl.DataFrame  # All the file's columns, with numbers converted from text.
    names: list[str]
    values: Floats  # In the file's units.
    left_out: list[str]


def with_numbers(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert the text columns that hold only numbers. Codes such as 007 stay text."""

    def typed(text: pl.Series) -> pl.Series:
        whole = text.cast(pl.Int64, strict=False)
        if whole.cast(pl.String).equals(text):
            return whole
        if _IDENTIFIER.fullmatch(text.name) or text.str.contains(r"^(0\d|\d{16})").any():
            return text
        numbers = text.cast(pl.Float64, strict=False)
        return numbers if numbers.null_count() == text.null_count() else text

    return frame.with_columns(typed(column) for column in frame if column.dtype == pl.String)


def numeric_table(frame: pl.DataFrame, request: Request) -> PointTable:
    """The columns asked for, or else a session's features, or else all that have numbers."""
    source, whole, frame = source_name(request.file), frame, flat(frame)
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
    plain = _plainly_spelled(frame.select(cs.by_name(names) & cs.string()), source)
    values = np.column_stack([_numbers(frame[name], plain, source) for name in names])
    whole = with_numbers(whole.with_columns(text for text in plain if text.name in whole.columns))
    unasked = not (request.columns or is_sessions(frame))
    left_out = [name for name in frame.columns if unasked and name not in {*names, *ignored}]
    return PointTable(
        whole, [name.removeprefix(FEATURES) for name in names], as_floats(values), left_out
    )


def scaled(values: Floats, scale: str) -> Floats:
    """`standard` gives each column mean 0 and variance 1. `log` first shortens long tails."""
    if scale == "none":
        return values
    if scale == "log":
        values = np.sign(values) * np.log1p(np.abs(values))
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return as_floats((values - values.mean(axis=0)) / spread)


def _looks_numeric(column: pl.Series) -> bool:
    """Whether a column has any number. Stray text in it is then reported, not passed over."""
    if _IDENTIFIER.fullmatch(column.name) or column.null_count() == len(column):
        return False
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.is_finite().any() or numbers.null_count() == column.null_count():
        return True
    return any(_respelled(column.to_frame(), mark).count().item() for mark in _SPELLINGS)


def _numbers(column: pl.Series, plain: pl.DataFrame, source: str) -> Floats:
    if column.dtype.is_nested():
        raise UserError(f"{source}: column {column.name!r} holds lists, not numbers")
    values: Floats = plain.get_column(column.name, default=column).cast(pl.Float64).to_numpy()
    if (faulty := np.flatnonzero(~(np.abs(values) <= LARGEST))).size:
        cell = column[int(faulty[0])]
        what = "empty" if cell is None else f"{str(cell)[:40]!r}, which is not a usable number"
        raise UserError(
            f"{source}: row {faulty[0] + 1}, column {column.name!r} is {what}; "
            "mend it, or leave the column out with --ignore"
        )
    return values


def _plainly_spelled(texts: pl.DataFrame, source: str) -> pl.DataFrame:
    """Rewrite numbers such as 1.234,5 with a decimal point and no separators.

    The decimal mark is the one that fits more cells. Cells that it does not fit become null.
    """
    if texts.cast(pl.Float64, strict=False).null_count().equals(texts.null_count()):
        return texts
    point, comma = (_respelled(texts, mark) for mark in _SPELLINGS)
    if all(plain.null_count().equals(texts.null_count()) for plain in (point, comma)):
        for text, one, other in zip(texts, point, comma, strict=True):
            for row in (one != other).arg_true().head(1):
                raise UserError(
                    f"{source}: row {row + 1}, column {text.name!r} is {text[row]!r}, which could "
                    f"be {one[row]} or {other[row]}; save the numbers with a decimal point and "
                    "no thousands separator"
                )
    return min(point, comma, key=lambda plain: sum(plain.null_count().row(0)))


def _respelled(texts: pl.DataFrame, decimal_mark: str) -> pl.DataFrame:
    text = pl.all().str.replace("\N{MINUS SIGN}", "-").str.extract(_SPELLINGS[decimal_mark], 0)
    plain = texts.select(
        text.str.replace_all(rf"[^-+\deE{decimal_mark}]", "").str.replace(",", ".")
    )
    return plain.select(
        pl.when(pl.all().cast(pl.Float64, strict=False).is_not_null()).then(pl.all())
    )
