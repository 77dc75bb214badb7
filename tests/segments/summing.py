"""Made-up sessions for totals, and the slow way to a description's figures."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from streamclust.segments.labelling.traits import Traits
from streamclust.segments.profiles.totals import Measures
from streamclust.sessions.batch import SESSION
from streamclust.sessions.counts import Counts
from streamclust.settings.features import BUILT_IN

MEASURES = Measures(Traits({"pages": 1, "dwell": 1}, BUILT_IN))


def made_up(ends, **columns):
    """As much of some sessions as totals read. A column is a field of their rows, or a feature."""
    rows, features = np.zeros(len(ends), SESSION), np.zeros((len(ends), len(BUILT_IN)))
    rows["start"] = rows["end"] = ends
    for name, values in columns.items():
        if name in BUILT_IN:
            features[:, BUILT_IN.index(name)] = values
        else:
            rows[name] = values
    return SimpleNamespace(rows=rows, features=features, counts=Counts.empty(len(ends)))


def assert_figures_of(described, rows):
    """`rows` are those of a sessions file or an export, of which the description has some days."""
    for period in filter(None, [described, described["previous"]]):
        first, last = (date.fromisoformat(period["range"][key]) for key in ("from", "to"))
        own = rows.filter(pl.col("end").dt.date().is_between(first, last))
        assert period["sessions"] == len(own)
        _assert_group(period["site"], own, own)
        _assert_group(period["unassigned"], own.filter(pl.col("segment").is_null()), own)
        for kind in ("segment", "interest"):
            for group in period[f"{kind}s"] + period.get(f"ended_{kind}s", []):
                _assert_group(group, own.filter(pl.col(kind) == group["id"]), own)
    drawn = sum(sum(series["sessions"]) for series in described["timeline"]["segments"])
    assert drawn == described["sessions"]


def _assert_group(group, rows, everyone):
    def close_to(value):
        return pytest.approx(value, rel=1e-4, abs=1e-9)

    features = rows["features"].struct.unnest()
    assert (group["sessions"], group["share"]) == (len(rows), close_to(len(rows) / len(everyone)))
    assert group["totals"] == {
        "views": features["pages"].sum(),
        "bounces": features["bounce"].sum(),
        "converted": rows["converted"].sum(),
        "value": pytest.approx(rows["value"].sum(), abs=0.01),
    }
    if group["conversion"]:
        assert group["conversion"]["rate"] == close_to(rows["converted"].mean())
    if len(rows) > 1 and group["value"]:
        mean, error = rows["value"].mean(), rows["value"].std() / len(rows) ** 0.5
        assert group["value"]["mean"] == close_to(mean)
        assert group["value"]["high"] == close_to(mean + 1.96 * error)
    if group["funnel"] and group["funnel"]["sessions"] == len(rows):
        in_cart = (features["cart"] > 0) | rows["converted"]
        assert group["funnel"]["reached"] == [in_cart.sum(), rows["converted"].sum()]
