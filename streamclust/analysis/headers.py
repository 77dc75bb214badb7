"""Tells a file's header and title lines from its data. In doubt, it asks for `--header-lines`."""

import csv
import re
from itertools import zip_longest

import numpy as np
import polars as pl

from streamclust.errors import UserError
from streamclust.formats.tables import Header, find_header

HEAD_LINES = 1000

_HEAD_BYTES = 1 << 17
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?([\d.,]*\d\.?(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_YEARS = range(1900, 2101)
# pandas and R write their row numbers under an empty name.
_UNNAMED_INDEX = re.compile(rb'\A("")?(?=([,;\t])[^,;\t\r\n]+(\2[^,;\t\r\n]+)*[\r\n])')
_TITLE_LINES = 5
_PROSE = (r"^\p{L}", r"\p{Lu}", r"\s")  # What a title may have and every real item lack.


def head(content: bytes) -> list[str]:
    """The first lines that are neither empty nor comments."""
    lines = content[:_HEAD_BYTES].decode("utf-8-sig", "replace").splitlines()
    return [line for line in lines if line.strip() and line[0] != "#"][:HEAD_LINES]


def mostly_numbers(cells: list[str]) -> bool:
    return 2 * len(_numbers(cells)) > len(cells)


def with_header(content: bytes, source: str, header_lines: int | None) -> bytes:
    """The table under its own header, or else under the names x1, x2 and so on."""
    content = _without_lines(content, max((header_lines or 0) - 1, 0))
    indexed, has_index = _UNNAMED_INDEX.subn(b"index", content)
    header = find_header(indexed)
    if header is None or header_lines:
        return indexed
    named = header_lines is None and _names_columns(header, indexed, skipped=has_index)
    if named or (named is None and has_index):
        return indexed
    if named is None:
        raise UserError(
            f"{source}: line {header.line} could be the columns' names or a row; "
            f"give --header-lines {header.line} if it has names, or else --header-lines 0"
        )
    names = header.separator.join(f"x{number + 1}" for number in range(len(header.names)))
    return names.encode() + b"\n" + _without_lines(content, header.line - 1)


def refuse_title(transactions: pl.DataFrame, source: str) -> None:
    """Refuse a file whose first line may be a title, since any words would pass for items.

    `transactions` has the columns `line` and `items`.
    """
    if len(transactions) < 3:
        return
    items = transactions.head(HEAD_LINES).explode("items")
    first = transactions["line"][0]
    top = transactions["line"][min(_TITLE_LINES, len(transactions) // 2) - 1]
    lines_with = (items.filter(pl.col("items").str.contains(trait))["line"] for trait in _PROSE)
    looks_different = any(first in lines and not (lines > top).any() for lines in lines_with)
    shared = items.filter(pl.col("line").n_unique().over("items") > 1)["line"]
    stands_alone = first not in shared and shared.n_unique() >= 0.9 * items["line"].n_unique()
    if looks_different or stands_alone:
        raise UserError(
            f"{source}: line {first} is unlike the rest and could be a title; give --header-lines "
            "with the number of lines above the transactions, or 0 if there are none"
        )


def _without_lines(content: bytes, count: int) -> bytes:
    content = content.removeprefix(b"\xef\xbb\xbf")
    return b"\n".join(content.splitlines()[count:]) if count else content


def _numbers(cells: list[str]) -> list[str]:
    return [cell for cell in cells if _NUMBER.fullmatch(cell.strip())]


def _names_columns(header: Header, content: bytes, skipped: int) -> bool | None:
    """Whether the first row holds the columns' names, or None if that is in doubt.

    It is judged by those of its cells that are above numbers, less the first `skipped` columns.
    """
    lines = head(_without_lines(content[:_HEAD_BYTES], header.line))
    below = zip_longest(*csv.reader(lines, delimiter=header.separator), fillvalue="")
    columns = list(zip(header.names, map(_numbers, map(list, below)), strict=False))[skipped:]
    cells = [name for name, numbers in columns if name and numbers] if lines else header.names
    numbers = _numbers(cells)
    if 2 * len(numbers) < len(cells) or not numbers:
        return True
    if len(numbers) < len(cells):
        return None
    if not all(re.fullmatch(r"\d{1,9}", cell) for cell in cells):
        return False
    whole = [cell.isdigit() for _, column in columns for cell in column]
    return None if 10 * sum(whole) < len(whole) or _are_labels(list(map(int, cells))) else False


def _are_labels(numbers: list[int]) -> bool:
    """Whether they are years, or count from 0, or go in even steps."""
    steps = set(np.diff(numbers).tolist())
    if 0 in steps:
        return False
    counting = numbers == list(range(len(numbers))) or (len(numbers) > 2 and len(steps) == 1)
    return counting or all(number in _YEARS for number in numbers)
