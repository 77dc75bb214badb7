"""The input of the Kafka benchmarks."""

import polars as pl

from benchmarks.logs import CACHE, access_log
from consumers.files.chunks import Chunk
from consumers.files.read import read_chunks
from streamclust.output.tables import write_table
from streamclust.settings.input import InputSettings

EVENTS = 20 * 267_838


def json_clicks():
    """The benchmarks' access log as plain events, of which there are `EVENTS`."""
    path = CACHE / f"{access_log(EVENTS).stem}-clicks.jsonl"
    if not path.exists():
        frames = [
            pl.DataFrame(
                {
                    "visitor_id": events.visitor.to_series(),
                    "timestamp": pl.Series(events.time).cast(pl.Datetime("us", "UTC")),
                    "url": events.url.to_series(),
                }
            )
            for events in map(Chunk.decode, read_chunks(access_log(EVENTS), InputSettings()))
        ]
        write_table(pl.concat(frames), path)
    return path
