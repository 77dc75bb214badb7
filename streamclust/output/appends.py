"""Rows that `run --follow` stores in a snapshot before it adds them to their files.

An append has the `content` to add, the `path` of the file, and the length `start` that the file had
then. The job may have been moved or copied since, so the rows go to the file of that name in the
output folder of the run that finds them, and nothing is ever written to `path` itself. Rows of
CSV come with their `columns`, since that run may have other counters.
"""

import io
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamclust.columns.durations import SECOND
from streamclust.columns.strings import Strings
from streamclust.errors import writing
from streamclust.output.durable import sync
from streamclust.output.realigning import header_line, realigned_text, widen
from streamclust.output.text_rows import csv_fields, end_line, parse_row, split_rows
from streamclust.sessions.erasures import Erasures
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.state.encoding import State


def new_append(path: Path, start: int, content: bytes, columns: Sequence[str] = ()) -> State:
    packed = np.frombuffer(content, np.uint8)
    return {"path": str(path), "start": start, "content": packed, "columns": list(columns)}


def finish_appends(appends: list[State], out: Path, csv_header: Callable[[], bytes]) -> None:
    """Add to each file in `out` what it still lacks. This may be repeated."""
    for append in appends:
        path = out / Path(append["path"]).name
        content, columns = append["content"].tobytes(), append["columns"]
        if columns and (joint := widen(path, columns)) != columns:
            content = realigned_text(content.removeprefix(header_line(columns)), columns, joint)
        with writing(path), path.open("a+b") as file:
            if path.suffix == ".csv" and append["start"] and not file.tell():
                # The file that had the header has been rotated away.
                file.write(header_line(columns) if columns else csv_header())
            add_missing(file, append["start"], content)
        sync(path)
    if appends:
        sync(out)


def add_missing(file: BinaryIO, start: int, content: bytes) -> None:
    """Append whatever the file still lacks of `content`, which was to begin at `start`."""
    written = _bytes_written(file, start, content)
    file.seek(0, io.SEEK_END)
    if written < len(content) and content[:written][-1:] in (b"", b"\n"):
        end_line(file)
    file.write(content[written:])


def is_finished(append: State) -> bool:
    """Whether the file that the rows were meant for is still in its place, and has them all."""
    content = append["content"].tobytes()
    try:
        with Path(append["path"]).open("rb") as file:
            return _bytes_written(file, append["start"], content) == len(content)
    except OSError:
        return False


def without_erased(append: State, erasures: Erasures, csv_header: Callable[[], bytes]) -> State:
    """The same append, less the rows of erased visitors and users."""
    path = Path(append["path"])
    columns = csv_fields(csv_header()) if path.suffix == ".csv" else []
    rows = list(split_rows(io.BytesIO(append["content"].tobytes()), path.suffix))
    parsed = [parse_row(row, columns) for row in rows]
    erased = set()
    for column in ("visitor_id", "user_id"):
        names = [row.get(column) or "" for row in parsed]
        # CSV has an apostrophe before an id that a spreadsheet would take for a formula.
        for spellings in names, [name.removeprefix("'") for name in names if columns]:
            for number, cutoff in enumerate(erasures.cutoffs(Strings.of(spellings)).tolist()):
                if cutoff > BEGINNING and _start_of(parsed[number]) <= cutoff:
                    erased.add(number)
    kept = b"".join(row for number, row in enumerate(rows) if number not in erased)
    return new_append(path, append["start"], kept, append["columns"])


def _start_of(row: State) -> int:
    """A row that has no `start` counts as older than any erasure."""
    start = row.get("start")
    return round(datetime.fromisoformat(start).timestamp() * SECOND) if start else BEGINNING


def _bytes_written(file: BinaryIO, start: int, content: bytes) -> int:
    """How much of `content` the file has already."""
    if file.seek(0, io.SEEK_END) >= start:
        file.seek(start)
        found = file.read(len(content))
        if content.startswith(found):
            return len(found)
    # The file has been edited or rotated, so the offset says nothing. The rows were added in order,
    # and those up to the last that it still has were therefore written, even if some are gone now.
    lines = io.BytesIO(content)
    ends = {line.rstrip(): lines.tell() for line in iter(lines.readline, b"")}
    file.seek(0)
    written, line = 0, b""
    for line in file:
        if line.endswith(b"\n"):
            written = max(written, ends.get(line.rstrip(), 0))
    if line.endswith(b"\n"):
        return written
    if content.startswith(line, written):  # The kill came in the middle of this line.
        return written + len(line)
    return max(written, ends.get(line.rstrip(), 0))
