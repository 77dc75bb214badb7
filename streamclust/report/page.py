"""Renders the page: whole, as `report.html` or for a daemon's `/`, and the parts that change.

A `description` is the content of `segments.json`, and a `summary` that of `summary.json`. A part is
a run of elements, each of which takes the place of the page's element with the same id. Unless it
is rendered `with_profiles`, it leaves alone what changes only with the Model: half of the work.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from functools import cache

import jinja2

from streamclust.report import charts, groups, lineage, overview, wording
from streamclust.report.assets import assets
from streamclust.report.charts import Json

# What a description lacks if it is a Model's own, and not of a period.
_NO_PERIOD: Json = {"currency": "", "periods": [], "previous": None, "changes": []}


def render(description: Json, summary: Json, periods: Sequence[Json] = ()) -> str:
    """A saved report. It carries the `periods` that its reader may choose, by their `query`."""
    parts = {it["query"]: part("period", model=it, with_profiles=False) for it in periods}
    return part(
        "page",
        model={**_NO_PERIOD, **description},
        summary=summary,
        with_profiles=True,
        assets=assets(live=False),
        # They repeat much of one another, and so take a small share of the room when compressed.
        packed_periods=base64.b64encode(zlib.compress(json.dumps(parts).encode(), 3)).decode(),
    )


def render_live(**figures: object) -> str:
    """A daemon's page, given what `live/refresh` needs. Without that it fetches its figures."""
    return live_part("page", assets=assets(live=True), **figures)


def part(name: str, **given: object) -> str:
    return _templates(live=False).get_template(f"{name}.html").render(given)


def live_part(name: str, **given: object) -> str:
    return _templates(live=True).get_template(f"{name}.html").render(given)


@cache
def _templates(*, live: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamclust.report"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("amount", "count", "counted", "moment", "money", "percent", "sentence"):
        environment.filters[name] = getattr(wording, name)
    environment.globals.update(
        live=live, charts=charts, groups=groups, lineage=lineage, overview=overview, wording=wording
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
