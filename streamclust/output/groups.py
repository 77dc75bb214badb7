"""The segments or the interests of a description as a table."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from streamclust.segments.commands import Kind

_ESTIMATES = {"conversion": "rate", "value": "mean"}  # Each has a 95% interval.


def groups_frame(description: Mapping[str, Any], kind: Kind) -> pl.DataFrame:
    """A row for each, largest first. The id and the name are in columns named as in an export."""
    groups = description[f"{kind}s"]
    columns = [
        pl.Series(kind, [it["id"] for it in groups], pl.Int32),
        pl.Series(f"{kind}_name", [it["name"] for it in groups], pl.String),
        pl.Series("named_by_user", [it["named_by_user"] for it in groups], pl.Boolean),
        pl.Series("sessions", [it["sessions"] for it in groups], pl.Int64),
    ]
    numbers = {name: [it[name] for it in groups] for name in ("share", "trend")}
    for name, estimate in _ESTIMATES.items():
        for part in (estimate, "low", "high"):
            numbers[f"{name}_{part}"] = [it[name] and it[name][part] for it in groups]
    for name in (feature["feature"] for feature in description["features"]):
        numbers[f"mean_{name}"] = [it["means"][name] for it in groups]
    columns += [pl.Series(name, values, pl.Float64) for name, values in numbers.items()]
    pages = [[page["page"] for page in it["pages"]] for it in groups]
    return pl.DataFrame([*columns, pl.Series("top_pages", pages, pl.List(pl.String))])
