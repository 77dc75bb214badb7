"""Reads back the rows of a CSV or JSON Lines file, which another program may have edited."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

# Enough for the columns up to `pages`, which can be longer than the `csv` module allows.
_PARSED_CSV_BYTES = 1 << 14


def split_rows(lines: Iterable[bytes], suffix: str) -> Iterator[bytes]:
    """The rows of a text file, header included. In CSV a quoted value may span several lines."""
    held, quotes = [], 0
    for line in lines:
        held.append(line)
        quotes += line.count(b'"') if suffix == ".csv" else 0
        if not quotes % 2:
            yield b"".join(held)
            held.clear()
    if held:
        yield b"".join(held)


def parse_row(row: bytes, columns: Sequence[str]) -> dict[str, Any]:
    """The values of a row of CSV, or of JSON if no columns are given. A broken row has none."""
    with suppress(ValueError):
        values = dict(zip(columns, csv_fields(row), strict=False)) if columns else from_json(row)
        if isinstance(values, dict):
            return values
    return {}


def csv_fields(row: bytes) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([row[:_PARSED_CSV_BYTES].decode("utf-8-sig", "replace")]))
    return []


def end_line(file: BinaryIO) -> None:
    """Add the last newline if an editor has left it out, so that the next row has its own line."""
    if file.tell():
        file.seek(-1, 1)
        if file.read(1) != b"\n":
            file.write(b"\n")


def csv_columns(path: Path) -> list[str]:
    with path.open("rb") as file:
        return csv_fields(file.readline())
