"""Joins the rows that an output file already has to those of a new run."""

import csv
import math
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from pydantic_core import from_json

from streamclust.errors import UserError, writing
from streamclust.output.tables import TableWriter, reading_back

# Enough for the columns up to `pages`, which can be longer than the `csv` module allows.
_PARSED_CSV_BYTES = 1 << 14


def merge(old: Path, new: Path, merged: Path, identity: Sequence[str]) -> None:
    """Write the rows of `old` and then those of `new`, which has the same format.

    A new row supersedes one old row that has the same values in the columns `identity`. Every other
    old row is kept as it is. With no such columns, the old rows are copied without being read.
    """
    with reading_back(old):
        if _columns(old) != _columns(new):
            raise UserError(
                f"{old} has other columns than this run writes: move it away, and a new one begins"
            )
        superseded = _superseded(_keys(old, identity), _keys(new, identity)) if identity else set()
        (_merge_parquet if old.suffix == ".parquet" else _merge_text)(old, new, merged, superseded)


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


def parse_row(row: bytes, csv_columns: Sequence[str]) -> dict[str, Any]:
    """The values of a row of CSV, or of JSON if no columns are given. A broken row has none."""
    with suppress(ValueError):
        values = (
            dict(zip(csv_columns, csv_fields(row), strict=False)) if csv_columns else from_json(row)
        )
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


def _columns(path: Path) -> list[str]:
    """The names of the file's columns. JSON Lines has none, because each row names its own."""
    if path.suffix == ".parquet":
        return pl.scan_parquet(path, glob=False).collect_schema().names()
    with path.open("rb") as file:
        return csv_fields(file.readline()) if path.suffix == ".csv" else []


def time_span(path: Path) -> tuple[float, float] | None:
    """The first start and the last end in a sessions file, in seconds, if it has any."""
    first, last = math.inf, -math.inf
    with reading_back(path):
        for time in chain.from_iterable(_values(path, ("start", "end"))):
            with suppress(ValueError):
                seconds = datetime.fromisoformat(str(time)).timestamp()
                first, last = min(first, seconds), max(last, seconds)
    return (first, last) if first <= last else None


def _keys(path: Path, identity: Sequence[str]) -> Iterator[str]:
    return map(repr, _values(path, identity))


def _values(path: Path, names: Sequence[str]) -> Iterator[Sequence[Any]]:
    if path.suffix == ".parquet":
        for frame in pl.scan_parquet(path, glob=False).select(names).collect_batches():
            yield from frame.iter_rows()
        return
    columns = _columns(path)
    with path.open("rb") as file:
        rows = split_rows(file, path.suffix)
        if columns:
            next(rows)
        for row in rows:
            yield [*map(parse_row(row, columns).get, names)]


def _superseded(old_keys: Iterator[str], new_keys: Iterator[str]) -> set[int]:
    """The numbers of the old rows to drop. Of equal rows, a killed run wrote the last ones."""
    counts, numbers = Counter(new_keys), defaultdict(list)
    for number, key in enumerate(old_keys):
        if key in counts:
            numbers[key].append(number)
    return {number for key, found in numbers.items() for number in found[-counts[key] :]}


def _merge_text(old: Path, new: Path, merged: Path, superseded: set[int]) -> None:
    with (
        old.open("rb") as earlier,
        new.open("rb") as later,
        writing(merged),
        merged.open("w+b") as file,
    ):
        if old.suffix == ".csv":
            file.write(earlier.readline())
            later.readline()
        if superseded:
            rows = enumerate(split_rows(earlier, old.suffix))
            file.writelines(row for number, row in rows if number not in superseded)
        else:
            shutil.copyfileobj(earlier, file)
        end_line(file)
        shutil.copyfileobj(later, file)


def _merge_parquet(old: Path, new: Path, merged: Path, superseded: set[int]) -> None:
    earlier, later = pl.scan_parquet(old, glob=False), pl.scan_parquet(new, glob=False)
    if superseded:
        earlier = earlier.filter(~pl.row_index().is_in(list(superseded)))
    with TableWriter(merged) as writer:
        writer.write(later.head(0).collect())  # Even with no rows, the file gets its schema.
        # Another program may have saved the file again with other types, such as floats for ids.
        for rows in earlier.cast(later.collect_schema()), later:
            for frame in rows.collect_batches():
                writer.write(frame)
