"""Finding the header and separator of a table, and reading a whole table into a data frame."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import polars as pl

from streamclust.errors import UserError

PARQUET_MAGIC = b"PAR1"
SEPARATORS = ",;\t|"

_SAMPLE_ROWS = 100
_SAMPLE_BYTES = 1 << 17  # The `csv` module refuses longer cells.


class Header(NamedTuple):
    separator: str
    names: list[str]
    line: int  # The line on which the header ends.


def newline_of(head: bytes) -> str:
    return "\r" if b"\r" in head and b"\n" not in head else "\n"


def find_header(
    head: bytes, separators: str = SEPARATORS, is_known: Callable[[str], bool] | None = None
) -> Header | None:
    """The header of the table that begins with `head`, below any titles and empty rows.

    It is the row with the most known names, if that has at least two. Otherwise it is the first row
    that is about as wide and as full as the others, under the separator that gives the widest
    table.
    """
    text = head[:_SAMPLE_BYTES].decode("utf-8-sig", "replace").replace("\0", "")
    samples = [list(islice(_rows(text, separator), _SAMPLE_ROWS)) for separator in separators]
    if is_known:
        known = [(sum(map(is_known, row.names)), row) for sample in samples for row in sample]
        count, best = max(known, key=lambda pair: pair[0], default=(0, None))
        if count >= 2:
            return best
    found = [_first_full(sample) for sample in samples if sample]
    return max(found, key=lambda pair: pair[0], default=(0, None))[1]


def _rows(text: str, separator: str) -> Iterator[Header]:
    lines = io.StringIO(text.replace("\r\n", "\n").replace("\r", "\n"))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        names = [cell.strip() for cell in cells]
        if any(names) and not re.fullmatch(r"sep=.?", separator.join(names)):
            yield Header(separator, names, reader.line_num)


def _first_full(rows: list[Header]) -> tuple[int, Header]:
    """A score for how well the separator splits `rows`, and the first row that is full enough.

    The score counts the separators in the rows that have the commonest width.
    """
    widths = Counter(len(row.names) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    filled = [sum(map(bool, row.names)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    first = next(
        row
        for row, count in zip(rows, filled, strict=True)
        if count >= usual or (len(row.names) == width and count > max(usual // 2, 2))
    )
    return (width - 1) * widths[width], first


def parse_table(content: bytes, source: str, lines_above: int = 0) -> pl.DataFrame:
    """A whole CSV, TSV or Parquet file. The cells of text files are stripped strings, or null."""
    header = None
    try:
        if content.startswith(PARQUET_MAGIC):
            return pl.read_parquet(content)
        header = find_header(content)
        if header is None:
            raise UserError(f"{source}: the table is empty")
        frame = pl.read_csv(
            content,
            separator=header.separator,
            skip_lines=header.line - 1,
            eol_char=newline_of(content[:_SAMPLE_BYTES]),
            infer_schema=False,
        )
    except pl.exceptions.PolarsError as error:
        cause = f"not a table: {str(error).splitlines()[0]}"
        if header and (row := _first_wider(content, header)):
            cause = (
                f"line {lines_above + row.line} has {len(row.names)} fields, "
                f"but the table has {len(header.names)} columns"
            )
        raise UserError(f"{source}: {cause}") from None
    frame = frame.select(pl.all().str.strip_chars().replace("", None)).rename(str.strip)
    return frame.filter(~pl.all_horizontal(pl.all().is_null()))


def _first_wider(content: bytes, header: Header) -> Header | None:
    """The first row with more fields than the header, which Polars' error doesn't name."""
    with suppress(csv.Error):
        for row in _rows(content.decode(errors="replace"), header.separator):
            if row.line > header.line and len(row.names) > len(header.names):
                return row
    return None
