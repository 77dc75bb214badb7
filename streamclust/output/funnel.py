"""The funnel of a description as a table."""

from collections.abc import Mapping
from typing import Any

import polars as pl

_SCHEMA = pl.Schema(
    {
        "segment": pl.Int32,
        "segment_name": pl.String,
        "step": pl.Int32,
        "kind": pl.String,
        "name": pl.String,
        "sessions": pl.Int64,
        "share": pl.Float64,
        "continued": pl.Float64,
    }
)


def funnel_frame(description: Mapping[str, Any], *, by_segment: bool = False) -> pl.DataFrame:
    """A row for each step, of the site or of each segment. With no funnel it has no rows.

    `sessions` reached the step. They are `share` of all, and `continued` of the step before.
    """
    steps, rows = (description.get("funnel") or {}).get("steps", []), []
    groups = description["segments"] if by_segment else [description["site"]]
    for group in groups if steps else ():
        counts = [group["funnel"]["sessions"], *group["funnel"]["reached"]]
        for number, step in enumerate(steps, 1):
            shares = [counts[number] / it if it else None for it in (counts[0], counts[number - 1])]
            named = group.get("id"), group.get("name"), number, step["kind"], step["name"]
            rows.append((*named, counts[number], *shares))
    frame = pl.DataFrame(rows, _SCHEMA, orient="row")
    return frame if by_segment else frame.drop("segment", "segment_name")
