"""Reads tables and files of transactions."""

import difflib
import re

import polars as pl
import polars.selectors as cs

from consumers.files.decompress import source_name
from streamclust.analysis.content import read_table_content
from streamclust.analysis.headers import HEAD_LINES, head, mostly_numbers, refuse_title, with_header
from streamclust.analysis.request import Request, escaped
from streamclust.errors import UserError
from streamclust.formats.tables import PARQUET_MAGIC, SEPARATORS, find_header, parse_table

FEATURES = "features."  # The prefix of a session's feature columns.

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)  # Labels a spreadsheet's sum row.


def read_rows(request: Request) -> pl.DataFrame:
    """A table: Parquet, JSON, or text with or without a header."""
    content = read_table_content(request.file, request.encoding)
    return _table(content, source_name(request.file), request.header_lines)


def read_transactions(request: Request) -> tuple[pl.DataFrame, str]:
    """A row for each transaction, and the name of the column with its list of items."""
    content, source = read_table_content(request.file, request.encoding), source_name(request.file)
    items, by, header_lines = request.items, request.by, request.header_lines
    headed = _has_header(content, guess=header_lines is None)
    if not (items or by or headed or _is_structured(content)):
        frame = _one_a_line(_lines(content), header_lines or 0)
        if header_lines is None:
            refuse_title(frame, source)
        return frame, "items"
    frame = _table(content, source, header_lines)
    if items is None and not is_sessions(frame):
        raise UserError(
            f"{source} is a table: name its column of items with --items and, if each row has "
            "one item, the column that groups them with --by"
            + "; if each line is a transaction, give --header-lines"
            * headed
        )
    items = find_column(frame, items or "pages", source, prefer_features=False)
    if by is not None:
        by = find_column(frame, by, source)
        if frame[by].has_nulls():
            row = frame[by].is_null().arg_true()[0] + 1
            raise UserError(f"{source}: row {row}, column {by!r} is empty")
        lists = pl.col(items).drop_nulls()
        items = "items" if by != "items" else "item lists"
        frame = frame.group_by(by, maintain_order=True).agg(lists.alias(items))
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
    for spelling in map(escaped, (FEATURES + name, name) if prefer_features else (name,)):
        if spelling in frame.columns:
            return spelling
        if spelling.lower() in by_lower_case:
            return by_lower_case[spelling.lower()]
    (nearest,) = difflib.get_close_matches(name, frame.columns, 1, 0)
    raise UserError(f"{source}: there is no column {name!r}; the nearest is {nearest!r}")


def _is_structured(content: bytes) -> bool:
    return content.startswith(PARQUET_MAGIC) or bool(re.match(rb'[\s\[]*\{\s*"', content))


def _table(content: bytes, source: str, header_lines: int | None) -> pl.DataFrame:
    if not _is_structured(content):
        headed = with_header(_spaces_as_tabs(content), source, header_lines)
        lines_above = content.rstrip().count(b"\n") - headed.rstrip().count(b"\n")
        frame = parse_table(headed, source, lines_above)
    elif content.startswith(PARQUET_MAGIC):
        frame = parse_table(content, source)
    else:
        read = pl.read_json if content.lstrip().startswith(b"[") else pl.read_ndjson
        try:
            frame = read(content, infer_schema_length=None)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{source}: not a JSON table: {str(error).splitlines()[0]}") from None
    last_texts = (cell for row in frame.tail(1).rows() for cell in row[:1] if isinstance(cell, str))
    if any(map(_TOTAL.fullmatch, last_texts)):
        frame = frame.head(-1)
    if frame.is_empty():
        raise UserError(f"{source}: the table has no rows")
    return frame.rename(escaped)


def _lines(content: bytes) -> pl.Series:
    whole = pl.Series([content.decode("utf-8-sig")]).str.replace_all(r"\r\n?", "\n")
    lines: pl.Series = whole.str.split("\n")[0]
    return lines.str.strip_chars()


def _spaces_as_tabs(content: bytes) -> bytes:
    """Data sets of points often have spaces between their numbers, and comments after `#`."""
    top = head(content)
    spaced = [line for line in top if "\t" not in line and mostly_numbers(line.split())]
    if 2 * sum(len(line.split()) > 1 for line in spaced) <= len(top):
        return content
    lines = _lines(content).str.replace(r"^#.*", "").str.replace_all(r"\s+", "\t")
    text: str = lines.str.join("\n").item()
    return text.encode()


def _has_header(content: bytes, guess: bool) -> bool:
    """Whether the text is a table with a header, and not a transaction on each line.

    A sessions file always is. With `guess`, so is text whose rows are as wide as its first line and
    do not repeat that line's words.
    """
    header = find_header(content)
    if header is None or len(header.names) < 2 or mostly_numbers(header.names):
        return False
    if "session_id" in header.names:
        return True
    rows = [line.split(header.separator) for line in head(content)[header.line :]]
    cells = {cell.strip(' "') for row in rows for cell in row}
    full = sum(len(row) >= len(header.names) and bool(row[-1].strip()) for row in rows)
    return guess and full > 0.9 * len(rows) and cells.isdisjoint(header.names)


def _one_a_line(lines: pl.Series, header_lines: int) -> pl.DataFrame:
    """Read each line as a transaction, skipping comments.

    Files in the SPMF format end each item with -1 and each line with -2, and have metadata after
    `@`.
    """
    frame = lines.to_frame("items").with_row_index("line", offset=1).slice(header_lines)
    frame = frame.filter(~pl.col("items").str.contains(r"^(#+\s|#+$|@[A-Z_]+(=|$)|sep=.?$|```)"))
    text = frame["items"]
    if text.head(HEAD_LINES).str.contains(r"\s-1\s+-2$").any():
        text = text.str.replace_all(r"\s-[12]\b", "")
    return frame.with_columns(_split(text)).filter(pl.col("items").list.len() > 0)


def _lists(text: pl.Series, source: str) -> pl.Series:
    """Parse cells that hold several items, as a JSON list or with a separator."""
    if not text.str.contains(r'^\[("|\])').all():
        return _split(text)
    try:
        return text.str.json_decode(pl.List(pl.String))
    except pl.exceptions.PolarsError:
        raise UserError(f"{source}: column {text.name!r} has a broken JSON list") from None


def _split(text: pl.Series) -> pl.Series:
    """Split at spaces, unless a separator is about as common, since item names may have spaces."""
    top = text.head(HEAD_LINES)
    uses = {mark: int(top.str.contains(mark, literal=True).sum()) for mark in SEPARATORS}
    mark = max(uses, key=lambda mark: uses[mark])
    if 2 * uses[mark] <= int(top.str.contains(" ", literal=True).sum()):
        return text.str.extract_all(r"\S+")
    cells = text.str.extract_all(rf'\s*"([^"]|"")*"|[^{mark}]+')
    item = pl.element().str.strip_chars().str.strip_chars('"').str.replace_all('""', '"')
    return cells.list.eval(item.filter(item != ""))
