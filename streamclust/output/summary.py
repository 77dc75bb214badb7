"""The files that describe a run, beside its sessions."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from streamclust.engine.shard import Shard
from streamclust.formats.events import Rejection
from streamclust.output.durable import write_durably
from streamclust.output.schema import labelled_frame
from streamclust.output.tables import write_text
from streamclust.report.page import render
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.learner import Learner
from streamclust.segments.model import Model
from streamclust.segments.profiles.figures import with_figures
from streamclust.segments.profiles.totals import Totals
from streamclust.sessions.recount import Recount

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


def reported_traits(learner: Learner, models: Sequence[Model] = ()) -> Traits:
    """The traits whose means a report may show: the chosen ones, and those of these Models.

    By default they are the learner's current and earlier Models.
    """
    chosen, models = learner.rules.traits, models or [learner.model, *learner.publisher.kept]
    earlier = [model.behaviour.space.traits for model in models if model.behaviour]
    names = [name for traits in (chosen, *earlier) for name in traits.weights]
    counters = learner.rules.settings.features.counters
    recounts = [traits.recount for traits in reversed(earlier) if traits.recount]
    gone = {name: rule for it in recounts for name, rule in it.new.items() if name not in counters}
    recount = Recount(counters, counters | gone) if gone else None
    return Traits(dict.fromkeys(names, 1), (*chosen.feature_names, *gone), recount)


def describe_file(model: Model, totals: Totals, uncounted: int) -> dict[str, Any]:
    """A Model's description with the figures of a sessions file, whose rows are in `totals`.

    The Model's own figures are of the sessions that it retained. A long input has more than those,
    and the input of a frozen Model has others.
    """
    description = model.describe()
    return with_figures(description, totals) | {
        "uncounted_sessions": uncounted,
        "profiled_sessions": description["sessions"],
        "profiled_period": description.get("period"),
    }


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_durably(path, json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")


def write_report(out: Path, description: dict[str, Any], summary: dict[str, Any]) -> None:
    write_json(out / "segments.json", description)
    write_durably(out / "report.html", render(description, summary, live=False).encode())
