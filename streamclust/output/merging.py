"""Joins the rows that an output file already has to those of a new run."""

import math
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from streamclust.errors import UserError, writing
from streamclust.output.realigning import header_line, joint_columns, realigned, with_joint_features
from streamclust.output.tables import TableWriter, reading_back
from streamclust.output.text_rows import csv_columns, end_line, parse_row, split_rows


def merge(old: Path, new: Path, merged: Path, identity: Sequence[str]) -> None:
    """Write the rows of `old` and then those of `new`, which has the same format.

    A new row supersedes one old row that has the same values in the columns `identity`. Every other
    old row is kept as it is. With no such columns, the old rows are copied without being read.
    The two may differ in their features, and the result then has those of both.
    """
    with reading_back(old):
        refuse_other_columns(old, _columns(new))
        superseded = _superseded(_keys(old, identity), _keys(new, identity)) if identity else set()
        (_merge_parquet if old.suffix == ".parquet" else _merge_text)(old, new, merged, superseded)


def refuse_other_columns(path: Path, columns: Sequence[str]) -> None:
    """Rows with these columns can be added to a file that differs only in its features."""
    if joint_columns(_columns(path), columns) is None:
        raise UserError(
            f"{path} has other columns than this run writes: move it away, and a new one begins"
        )


def _columns(path: Path) -> list[str]:
    """The names of the file's columns. JSON Lines has none, because each row names its own."""
    if path.suffix == ".parquet":
        return pl.scan_parquet(path, glob=False).collect_schema().names()
    return csv_columns(path) if path.suffix == ".csv" else []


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
        old_columns, new_columns = _columns(old), _columns(new)
        columns = joint_columns(old_columns, new_columns) or []
        if columns:
            header = earlier.readline()
            file.write(header if columns == old_columns else header_line(columns))
            later.readline()
        for source, own, dropped in (earlier, old_columns, superseded), (later, new_columns, set()):
            end_line(file)
            if dropped or own != columns:
                numbered = enumerate(split_rows(source, old.suffix))
                rows = (row for number, row in numbered if number not in dropped)
                file.writelines(rows if own == columns else realigned(rows, own, columns))
            else:
                shutil.copyfileobj(source, file)


def _merge_parquet(old: Path, new: Path, merged: Path, superseded: set[int]) -> None:
    earlier, later = with_joint_features(*(pl.scan_parquet(it, glob=False) for it in (old, new)))
    if superseded:
        earlier = earlier.filter(~pl.row_index().is_in(list(superseded)))
    with TableWriter(merged) as writer:
        writer.write(later.head(0).collect())  # Even with no rows, the file gets its schema.
        # Another program may have saved the file again with other types, such as floats for ids.
        for rows in earlier.cast(later.collect_schema()), later:
            for frame in rows.collect_batches():
                writer.write(frame)
