"""The files that describe a run, beside its sessions."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamclust.columns.arrays import Records
from streamclust.engine.shard import Shard
from streamclust.formats.events import Rejection
from streamclust.output.durable import write_durably
from streamclust.output.schema import labelled_frame
from streamclust.output.tables import write_text
from streamclust.report.page import render
from streamclust.segments.labelling.labels import UNASSIGNED

_REJECTION = pl.Schema({"line": pl.Int64, "reason": pl.String, "detail": pl.String})


def rejection_frame(source: str, rejections: Iterable[Rejection]) -> pl.DataFrame:
    """The rows of `rejected.jsonl`. They leave out the record, which may hold personal data."""
    frame = pl.DataFrame(list(rejections), _REJECTION, orient="row")
    return frame.select(pl.lit(source).alias("file"), pl.all()).head(len(frame))


def csv_header(shard: Shard) -> bytes:
    """The first line of `sessions.csv`."""
    header = io.BytesIO()
    write_text(labelled_frame(shard.no_sessions(), shard.features.names), "csv", header, True)
    return header.getvalue()


def count_labels(labels: Records) -> Counter[str]:
    """Count the sessions in all and by label, under keys such as "segment 3"."""
    counts = Counter({"sessions": len(labels)})
    for kind in ("segment", "interest"):
        ids, sizes = np.unique(labels[kind], return_counts=True)
        counts.update({f"{kind} {id_}": int(size) for id_, size in zip(ids, sizes, strict=True)})
    return counts


def resized(description: dict[str, Any], counts: Counter[str]) -> dict[str, Any]:
    """A Model's description with the sizes from `count_labels`, so that it agrees with the file.

    The Model's own sizes count only the retained sessions, and a long input has more than those.
    """

    def sized(profile: dict[str, Any], key: str) -> dict[str, Any]:
        share = round(counts[key] / max(counts["sessions"], 1), 4)
        return {**profile, "sessions": counts[key], "share": share}

    def listed(kind: str) -> list[dict[str, Any]]:
        entries = [sized(entry, f"{kind} {entry['id']}") for entry in description[f"{kind}s"]]
        return sorted(entries, key=lambda entry: -entry["sessions"])

    return {
        **description,
        "sessions": counts["sessions"],
        "profiled_sessions": description["sessions"],
        "site": sized(description["site"], "sessions"),
        "unassigned": sized(description["unassigned"], f"segment {UNASSIGNED}"),
        "segments": listed("segment"),
        "interests": listed("interest"),
    }


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_durably(path, json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")


def write_report(out: Path, description: dict[str, Any], summary: dict[str, Any]) -> None:
    write_json(out / "segments.json", description)
    write_durably(out / "report.html", render(description, summary, live=False).encode())
