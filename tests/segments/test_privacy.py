"""Summaries name only the pages that several visitors saw."""

import json

import polars as pl
import pytest

from streamclust import Segmenter
from streamclust.report.page import render
from streamclust.segments.queries import find_component
from tests.segments.teaching import new_learner, sessions_of, teach, visits


def traffic(secret_visitors):
    """Sixty visits to two public pages, and thirty that take in the secret one as well."""
    public = [(f"v{n}", n, ["/", "/tea"]) for n in range(60)]
    secret = [(f"s{n % secret_visitors}", n, ["/", "/ann-lee"]) for n in range(30)]
    return visits(public + secret)


@pytest.mark.parametrize(("visitors", "is_named"), [(1, False), (2, False), (3, True)])
def test_many_visits_by_few_visitors_do_not_get_a_page_named(visitors, is_named):
    segmenter = Segmenter()
    segmenter.process(traffic(visitors))
    segmenter.finish()
    description = segmenter.describe()
    for text in json.dumps(description), render(description, segmenter.summary()):
        assert "/tea" in text
        assert ("ann-lee" in text) == is_named


@pytest.mark.parametrize(("visitors", "is_named"), [(2, False), (3, True)])
def test_many_visits_by_few_visitors_do_not_get_an_event_named(visitors, is_named):
    event = pl.when(pl.col("url") == "/ann-lee").then(pl.lit("wrote to ann"))
    segmenter = Segmenter()
    segmenter.process(traffic(visitors).with_columns(event=event.otherwise(pl.lit("page_view"))))
    segmenter.finish()
    assert ("wrote to ann" in json.dumps(segmenter.describe())) == is_named


def test_a_typical_path_is_not_shown_by_a_visit_with_a_page_of_its_own():
    common = [f"/{n}" for n in range(10)]
    segmenter = Segmenter()
    segmenter.process(visits([(f"v{n}", n, [f"/invoice/{n}", *common]) for n in range(10)]))
    segmenter.process(visits([(f"plain{n}", 10, common) for n in range(5)]))
    segmenter.finish()
    [path] = segmenter.describe()["site"]["paths"]
    assert (path["sessions"], path["pages"]) == (5, common)


def test_a_component_is_described_without_its_private_pages():
    learner = new_learner({})
    list(teach(learner, sessions_of(traffic(1), {})))
    found = [find_component(learner, number) for number in set(learner.components(0, 90))]
    assert sorted(component.pages for component in found) == [["/"], ["/", "/tea"]]
