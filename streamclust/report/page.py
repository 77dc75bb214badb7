"""Renders the HTML page that is served at `/` and saved as `report.html`. It needs no network."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from streamclust.report import charts, overview, wording
from streamclust.report.charts import Json
from streamclust.report.lineage import lives

_FOLDER = Path(__file__).with_name("templates")


def render(description: Json, summary: Json, *, live: bool, periods: Sequence[Json] = ()) -> str:
    """The page for the contents of `segments.json` and `summary.json`.

    A `live` page keeps itself up to date and looks visitors up, through the server it came from.
    A saved one carries the figures of the `periods` that its reader may choose.
    """
    segments = {segment["id"]: segment for segment in description["segments"]}
    interests = {interest["id"]: interest for interest in description["interests"]}
    script = _read("live.js") if live else ""
    return _template().render(
        model=description,
        summary=summary,
        periods=periods,
        figures=overview.site_figures(description),
        coverage=overview.coverage(description),
        told_apart_by=overview.told_apart_by(description),
        retained_visits=overview.retained_visits(description),
        two_periods=overview.has_two_periods(description),
        ended={segment["id"]: segment for segment in description.get("ended_segments", [])},
        segments=segments,
        interests=interests,
        colours=charts.colours(list(segments)),
        sizes=charts.sizes_over_time(description["timeline"]),
        scatter=charts.scatter(description["scatter"], description["features"]),
        segment_lives=lives(description["lineage"], "segment", list(segments)),
        interest_lives=lives(description["lineage"], "interest", list(interests)),
        drop_reasons=wording.DROP_REASONS,
        style=_read("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("amount", "count", "counted", "day", "moment", "percent", "sentence"):
        environment.filters[name] = getattr(wording, name)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")
