"""An exported table as the body of a response, sent a frame at a time."""

import io
import itertools
from collections.abc import Iterator
from typing import Literal

import polars as pl
import pyarrow as pa
from fastapi.responses import StreamingResponse

from streamclust.output.tables import write_text

type TableFormat = Literal["arrow", "csv"]


def download(frames: Iterator[pl.DataFrame], form: TableFormat, name: str) -> StreamingResponse:
    """A browser saves CSV as a file with that `name`."""
    if form == "arrow":
        return StreamingResponse(_arrow(frames), media_type="application/vnd.apache.arrow.stream")
    saved_as = {"content-disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(_csv(frames), headers=saved_as, media_type="text/csv")


def _csv(frames: Iterator[pl.DataFrame]) -> Iterator[bytes]:
    for number, frame in enumerate(frames):
        buffer = io.BytesIO()
        write_text(frame, "csv", buffer, is_first=not number)
        yield buffer.getvalue()


def _arrow(frames: Iterator[pl.DataFrame]) -> Iterator[bytes]:
    tables = (frame.to_arrow() for frame in frames)
    first = next(tables)
    buffer = io.BytesIO()
    with pa.ipc.new_stream(buffer, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()
