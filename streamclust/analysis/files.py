"""Reads tables and files of transactions."""

import difflib
import re
from pathlib import Path

import polars as pl
import polars.selectors as cs

from consumers.content import source_name
from consumers.errors import UserError
from consumers.tables import PARQUET_MAGIC, SEPARATORS, find_header, parse_table, read_content

FEATURES = "features."  # How the columns of a session's features begin.

_HEAD_LINES = 1000
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)  # Names a spreadsheet's last row.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def read_rows(path: Path) -> pl.DataFrame:
    """A table: Parquet, JSON Lines, or text with or without a header."""
    return _table(read_content(path), source_name(path))


def read_transactions(path: Path, items: str | None, by: str | None) -> tuple[pl.DataFrame, str]:
    """A row for each transaction, and the name of the column with its list of items."""
    content, source = read_content(path), source_name(path)
    if not (items or by or _is_structured(content) or _has_header(content)):
        return _one_a_line(_lines(content, source)), "items"
    frame = _table(content, source)
    if items is None and not is_sessions(frame):
        raise UserError(
            f"{source} is a table: name its column of items with --items and, if each row has "
            "one item, the column that groups them with --by"
        )
    items = find_column(frame, items or "pages", source, prefer_features=False)
    if by is not None:
        by = find_column(frame, by, source)
        if frame[by].has_nulls():
            row = frame[by].is_null().arg_true()[0] + 1
            raise UserError(f"{source}: row {row}, column {by!r} is empty")
        frame = frame.group_by(by, maintain_order=True).agg(items=pl.col(items).drop_nulls())
        items = "items"
    elif not isinstance(frame.schema[items], pl.List):
        frame = frame.with_columns(_lists(frame[items].cast(pl.String), source))
    return frame, items


def is_sessions(frame: pl.DataFrame) -> bool:
    """Whether streamclust wrote the table's rows as sessions."""
    return {"session_id", f"{FEATURES}pages"} <= set(flat(frame.head(0)).columns)


def flat(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.unnest(cs.struct(), separator=".")


def find_column(frame: pl.DataFrame, name: str, source: str, prefer_features: bool = True) -> str:
    """The column that a user means: letter case and the prefix of features may be left out."""
    by_lower_case = {column.lower(): column for column in frame.columns}
    for spelling in (FEATURES + name, name) if prefer_features else (name,):
        if spelling in frame.columns:
            return spelling
        if spelling.lower() in by_lower_case:
            return by_lower_case[spelling.lower()]
    (nearest,) = difflib.get_close_matches(name, frame.columns, 1, 0)
    raise UserError(f"{source}: there is no column {name!r}; the nearest is {nearest!r}")


def _is_structured(content: bytes) -> bool:
    return content.startswith(PARQUET_MAGIC) or bool(re.match(rb'\s*\{\s*"', content))


def _table(content: bytes, source: str) -> pl.DataFrame:
    if not _is_structured(content):
        frame = parse_table(_with_header(_spaces_as_tabs(content, source)), source)
    elif content.startswith(PARQUET_MAGIC):
        frame = parse_table(content, source)
    else:
        try:
            frame = pl.read_ndjson(content, infer_schema_length=None)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{source}: not JSON Lines: {str(error).splitlines()[0]}") from None
    last_texts = (cell for row in frame.tail(1).rows() for cell in row[:1] if isinstance(cell, str))
    if any(map(_TOTAL.fullmatch, last_texts)):
        frame = frame.head(-1)
    if frame.is_empty():
        raise UserError(f"{source}: the table has no rows")
    return frame


def _lines(content: bytes, source: str) -> pl.Series:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{source}: line {line} is not UTF-8 text") from None
    whole = pl.Series([text]).str.replace_all(r"\r\n?", "\n")
    lines: pl.Series = whole.str.split("\n")[0]
    return lines.str.strip_chars()


def _head(content: bytes) -> list[str]:
    """The first lines that are neither empty nor comments."""
    lines = content[: 1 << 17].decode("utf-8-sig", "replace").splitlines()
    return [line for line in lines if line.strip() and line[0] != "#"][:_HEAD_LINES]


def _mostly_numbers(cells: list[str]) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _spaces_as_tabs(content: bytes, source: str) -> bytes:
    """Data sets of points often have spaces between their numbers, and comments after `#`."""
    head = _head(content)
    spaced = [line for line in head if "\t" not in line and _mostly_numbers(line.split())]
    if 2 * sum(len(line.split()) > 1 for line in spaced) <= len(head):
        return content
    lines = _lines(content, source)
    lines = lines.filter(~lines.str.starts_with("#")).str.replace_all(r"\s+", "\t")
    text: str = lines.str.join("\n").item()
    return text.encode()


def _with_header(content: bytes) -> bytes:
    """If the first row is one of numbers, the columns are named x1, x2 and so on."""
    header = find_header(content)
    if header is None or not _mostly_numbers(header.names):
        return content
    names = header.separator.join(f"x{number + 1}" for number in range(len(header.names)))
    rows = content.removeprefix(b"\xef\xbb\xbf").splitlines()[header.line - 1 :]
    return b"\n".join([names.encode(), *rows])


def _has_header(content: bytes) -> bool:
    """Whether the text is rectangular, below a row whose words don't come again."""
    header = find_header(content)
    if header is None or len(header.names) < 2 or _mostly_numbers(header.names):
        return False
    if "session_id" in header.names:
        return True
    rows = [line.split(header.separator) for line in _head(content)[header.line :]]
    cells = {cell.strip(' "') for row in rows for cell in row}
    full = sum(len(row) >= len(header.names) and bool(row[-1].strip()) for row in rows)
    return full > 0.9 * len(rows) and cells.isdisjoint(header.names)


def _one_a_line(lines: pl.Series) -> pl.DataFrame:
    """SPMF's files end each item with -1 and each line with -2, and declare things after `@`."""
    frame = lines.to_frame("items").with_row_index("line", offset=1)
    frame = frame.filter(~pl.col("items").str.contains(r"^(#+\s|#+$|@[A-Z_]+(=|$)|sep=.?$)"))
    text = frame["items"]
    if text.head(_HEAD_LINES).str.contains(r"\s-1\s+-2$").any():
        text = text.str.replace_all(r"\s-[12]\b", "")
    return frame.with_columns(_split(text)).filter(pl.col("items").list.len() > 0)


def _lists(text: pl.Series, source: str) -> pl.Series:
    """Cells with several items, as JSON or separated."""
    if not text.str.contains(r'^\[("|\])').all():
        return _split(text)
    try:
        return text.str.json_decode(pl.List(pl.String))
    except pl.exceptions.PolarsError:
        raise UserError(f"{source}: column {text.name!r} has a broken JSON list") from None


def _split(text: pl.Series) -> pl.Series:
    """Items are between spaces, unless a separator is about as common: names may have spaces."""
    head = text.head(_HEAD_LINES)
    uses = {mark: int(head.str.contains(mark, literal=True).sum()) for mark in SEPARATORS}
    mark = max(uses, key=lambda mark: uses[mark])
    if 2 * uses[mark] <= int(head.str.contains(" ", literal=True).sum()):
        return text.str.extract_all(r"\S+")
    cells = text.str.extract_all(rf'\s*"([^"]|"")*"|[^{mark}]+')
    item = pl.element().str.strip_chars().str.strip_chars('"').str.replace_all('""', '"')
    return cells.list.eval(item.filter(item != ""))
