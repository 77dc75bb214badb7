"""The figures of a description as the terminal shows them, after a replay or for a Model."""

from collections.abc import Mapping
from typing import Any

from rich.table import Column

from streamclust.cli.tables import print_table
from streamclust.report.overview import coverage, site_figures


def print_groups(description: Mapping[str, Any], kind: str) -> None:
    """A table of the segments or the interests. Its rows add up to all the sessions."""
    groups = [*description[f"{kind}s"]]
    groups += [group | {"name": "(ended)"} for group in description.get(f"ended_{kind}s", [])]
    if kind == "segment" and description["unassigned"]["sessions"]:
        groups.append(description["unassigned"] | {"id": "", "name": "unassigned"})
    elif kind == "interest" and (
        rest := description["sessions"] - sum(g["sessions"] for g in groups)
    ):
        share = rest / description["sessions"]
        groups.append(
            {"id": "", "name": "(none)", "sessions": rest, "share": share, "conversion": None}
        )
    numbers = ["Sessions", "Share", *["Converted"] * description["has_outcome"]]
    columns = [Column(heading, justify="right") for heading in numbers]
    rows = [
        (
            group["id"],
            group["name"],
            f"{group['sessions']:,}",
            f"{group['share']:.1%}",
            *([f"{group['conversion']['rate']:.1%}"] if group["conversion"] else []),
        )
        for group in groups
    ]
    print_table([Column("Id", justify="right"), kind.title(), *columns], rows)


def overview(description: Mapping[str, Any]) -> str:
    """The site's totals, a line each, and then which visits they and the tables cover."""
    lines = [
        f"  {label:<12}{value:>12}   {note}".rstrip()
        for label, value, note, _ in site_figures(description)
    ]
    notices = [notice["text"] for notice in description["notices"]]
    return "\n".join([*lines, "", coverage(description), *notices])
