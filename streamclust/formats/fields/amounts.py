"""Amounts of money and the like, from text."""

import numpy as np
import polars as pl

from streamclust.columns.arrays import Floats
from streamclust.columns.jit import kernel
from streamclust.columns.scan import DASH, DOT, peek, read_digits
from streamclust.columns.strings import Strings

_IN_DOUBT = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
_CURRENCY = r"([A-Z]{3}|(kr|zł|Kč|Ft|Fr|lei|Rs|Rp|RM|TL|грн|\u0440\u0443\u0431|円|元|원)\.?)"
_FULL_WIDTH = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789,.-"}


def parse_amounts(column: Strings, decimal_mark: str = "auto", is_local: bool = False) -> Floats:
    """Each row as a number: 0 if it is empty, NaN if it is no number, and infinity if in doubt.

    1,234 is in doubt. A plain 1.234 is so only if `is_local`, which says that the source may follow
    a locale in which a dot separates thousands.

    >>> parse_amounts(Strings.of(["12.5", "$1,234.50", "1.234,5 €", "red", "1,234"])).tolist()
    [12.5, 1234.5, 1234.5, nan, inf]
    """
    amounts = _plain_decimals(column, is_local or decimal_mark == ",")
    rows = np.flatnonzero(np.isnan(amounts))
    if len(rows):
        texts = column.take(rows).to_series().to_frame()
        amounts[rows] = texts.select(_spelled_amount(pl.first(), decimal_mark)).to_series()
    return amounts


def _spelled_amount(text: pl.Expr, decimal_mark: str) -> pl.Expr:
    """The slow path, for amounts with a currency, separators of thousands or a decimal comma."""
    text = text.str.replace_many(_FULL_WIDTH).str.replace_all(r"[A-Z]{1,3}\$|[\p{Sc}\s'\u2019]", "")
    text = text.str.replace_all(f"^{_CURRENCY}|{_CURRENCY}$", "")
    text = text.str.replace("\N{MINUS SIGN}", "-", literal=True).str.replace(r"^\((.*)\)$", "-${1}")
    by_mark = {
        ".": text.str.replace_all(",", ""),
        ",": text.str.replace_all(".", "", literal=True).str.replace(",", "."),
        "auto": pl.lit(None, pl.String),
    }
    is_in_doubt = text.str.contains(_IN_DOUBT)
    has_decimal_comma = text.str.contains(r"^[^,]*,\d+$|^-?\d+(\.\d{3}){2,}$")
    plain = pl.when(has_decimal_comma).then(by_mark[","]).otherwise(by_mark["."])
    number = plain.cast(pl.Float64, strict=False)
    return (
        pl.when(is_in_doubt)
        .then(by_mark[decimal_mark].cast(pl.Float64, strict=False).fill_null(np.inf))
        .when(number.is_finite())
        .then(number)
        .otherwise(np.nan)
    )


@kernel
def _plain_decimals(column: Strings, may_group: bool) -> Floats:
    """The fast path, for numbers such as -12.50. Empty text gives 0, and any other text NaN.

    With `may_group` a dot may separate thousands, so a number such as 1.234 gives NaN too.
    """
    data, start, end = column
    values = np.zeros(len(start))
    for row in range(len(start)):
        if start[row] < end[row]:
            first = start[row] + (data[start[row]] == DASH)
            digits, point = read_digits(data, first, end[row])
            fraction, stop, scale = 0, point, 1
            if peek(data, point, end[row]) == DOT:
                fraction, stop = read_digits(data, point + 1, end[row])
                for _ in range(stop - point - 1):
                    scale *= 10
            is_plain = stop == end[row] and stop - first < 16 and not (may_group and scale == 1000)
            value = (digits * scale + fraction) / scale if is_plain else np.nan
            values[row] = -value if first > start[row] else value
    return values
