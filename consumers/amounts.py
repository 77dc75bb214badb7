"""Amounts of money and the like, from text."""

import numpy as np
import polars as pl

from consumers.arrays import Floats
from consumers.jit import kernel
from consumers.scan import DASH, DOT, peek, read_digits
from consumers.strings import Strings


def parse_amounts(column: Strings) -> Floats:
    """Text that is no number gives 0. NaN stands for one whose comma could mean two things.

    >>> parse_amounts(Strings.of(["12.5", "$1,234.50", "1.234,5 €", "red", "1,234"])).tolist()
    [12.5, 1234.5, 1234.5, 0.0, nan]
    """
    amounts = _plain_decimals(column)
    rows = np.flatnonzero(np.isnan(amounts))
    if len(rows):
        text = pl.first().str.replace_all(r"[\p{Sc}\s'\u2019]|^[A-Z]{3}|[A-Z]{3}$", "")
        text = text.str.replace("\N{MINUS SIGN}", "-", literal=True).str.replace(
            r"^\((.*)\)$", "-${1}"
        )
        has_decimal_comma = text.str.contains(r"^[^,]*,\d+$|^-?\d+(\.\d{3}){2,}$")
        with_point = text.str.replace_all(".", "", literal=True).str.replace(",", ".")
        plain = pl.when(has_decimal_comma).then(with_point).otherwise(text.str.replace_all(",", ""))
        number = plain.cast(pl.Float64, strict=False)
        amount = (
            pl.when(text.str.contains(r"^-?[1-9]\d{0,2},\d{3}$"))
            .then(np.nan)
            .when(number.is_finite())
            .then(number)
            .otherwise(0.0)
        )
        amounts[rows] = column.take(rows).to_series().to_frame().select(amount).to_series()
    return amounts


@kernel
def _plain_decimals(column: Strings) -> Floats:
    """Numbers such as -12.50, 0 for no text, and NaN for any other."""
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
            value = (
                (digits * scale + fraction) / scale
                if stop == end[row] and stop - first < 16
                else np.nan
            )
            values[row] = -value if first > start[row] else value
    return values
