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
from streamclust.report.periods import Periods
from streamclust.segments.daily_totals import HeldTotals
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.learner import Learner
from streamclust.segments.model import Model
from streamclust.segments.profiles.totals import Measures, Totals
from streamclust.sessions.recount import Recount
from streamclust.settings import Settings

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


def reported_measures(learner: Learner, models: Sequence[Model] = ()) -> Measures:
    """What a report may show: the first Model's funnel, and the chosen traits with all of theirs.

    By default the `models` are the learner's current and earlier ones.
    """
    chosen, models = learner.rules.traits, models or [learner.model, *learner.publisher.kept]
    earlier = [model.behaviour.space.traits for model in models if model.behaviour]
    names = [name for traits in (chosen, *earlier) for name in traits.weights]
    counters = learner.rules.settings.features.counters
    recounts = [traits.recount for traits in reversed(earlier) if traits.recount]
    gone = {name: rule for it in recounts for name, rule in it.new.items() if name not in counters}
    recount = Recount(counters, counters | gone) if gone else None
    traits = Traits(dict.fromkeys(names, 1), (*chosen.feature_names, *gone), recount)
    return Measures(traits, learner.rules.measures(models[0]).funnel)


def file_periods(
    model: Model,
    totals: Totals,
    settings: Settings,
    uncounted: int = 0,
    source: str = "the sessions file",
) -> Periods:
    """A Model with the figures of a sessions file, whose rows but `uncounted` are in `totals`."""
    about = {"uncounted_sessions": uncounted, "source": source}
    return Periods(model, [totals], about | {"currency": settings.output.currency})


def stream_periods(model: Model, held: HeldTotals, settings: Settings) -> Periods:
    """A Model with the figures of its learner's daily totals."""
    about = {"uncounted_sessions": 0, "source": "the visits that have ended"}
    return Periods(model, held.parts(), about | {"currency": settings.output.currency})


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_durably(path, json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")


def write_report(out: Path, periods: Periods, summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of `segments.json`."""
    description = periods.describe()
    write_json(out / "segments.json", description)
    page = render(description, summary, periods.saved())
    write_durably(out / "report.html", page.encode())
    return description
