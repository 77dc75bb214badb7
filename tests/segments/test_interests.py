"""Interests are the site's sections where it has some, and keep their ids and names."""

import json
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from streamclust import Segmenter
from streamclust.columns.strings import Strings
from streamclust.segments.commands import Rename
from streamclust.segments.labelling.folders import Folders
from streamclust.segments.labelling.interests import PageGroups
from streamclust.segments.labelling.sections import Sections
from streamclust.segments.model import Model
from streamclust.segments.reconcile.interests import refit_interests
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import encode
from tests.segments.teaching import new_learner, sessions_of, settle, teach, visits

TOPICS = ("tea", "coffee", "cocoa")


def plans(url, topics=TOPICS, *, day=0, count=300, seed=0):
    """Visits to one topic each. They begin on the home page, and some go on to the checkout."""
    random = np.random.default_rng(seed + day)
    for number in range(count):
        topic = topics[number % len(topics)]
        items = random.choice(list("bdfghj"), 3, replace=False)
        pages = ["/", *(url.format(topic=topic, item=item, n=number) for item in items)]
        yield (
            f"{day}-{number}",
            24 * day + 20 * number / count,
            pages + ["/checkout"] * (number % 2),
        )


def taught(planned, settings=None, learner=None):
    learner = learner or new_learner(settings or {})
    list(teach(learner, sessions_of(visits(planned), {})))
    return learner


def interest_names(model, *paths):
    """The name of the interest of a visit to each list of pages."""
    sessions = sessions_of(visits((f"v{n}", n, pages) for n, pages in enumerate(paths)), {})
    return [model.names("interest").get(label) for label in model.label(sessions)["interest"]]


@pytest.mark.parametrize(
    "url",
    [
        "/{topic}/item-{item}",
        "/Our+Range/{topic}/item-{item}.html",
        "/en-GB/{topic}/item-{item}",
        "/de/category/{topic}/item-{item}/",
        "/2026/jan/{n}/{topic}/item-{item}",
        "/{topic}/product/{item}{item}-{n}",
        "/sku1234{n}/{topic}/item-{item}",
    ],
)
def test_folders_become_interests_with_plain_names(url):
    model = taught(plans(url)).model
    assert sorted(model.names("interest").values()) == ["Cocoa", "Coffee", "Tea"]
    unseen = url.format(topic="TEA", item="brand-new", n=7)
    found = interest_names(model, [unseen], ["/", "/checkout", "/Sign-In.html"], ["/jobs/1"])
    assert found == ["Tea", None, None]


def test_a_large_folder_is_split_and_a_category_page_is_a_section():
    topics = ("drinks/tea", "drinks/coffee", "drinks/cocoa", "cups", "drinks/cups", "pots")
    sale = [(f"sale{n}", n / 2, ["/range/on_sale"]) for n in range(30)]
    model = taught([*plans("/range/{topic}/item-{item}", topics), *sale]).model
    names = ["Cups", "Drinks: Cocoa", "Drinks: Coffee", "Drinks: Tea", "On Sale", "Pots"]
    assert sorted(model.names("interest").values()) == names
    assert interest_names(model, ["/range/drinks/cups/x"], ["/range/cups/x"]) == ["Cups", "Cups"]


@pytest.mark.parametrize(
    "url", ["/{topic}-{item}", "/{topic}-{item}/view", "/2026/01/{topic}-{item}.html"]
)
def test_without_useful_folders_pages_viewed_together_are_grouped(url):
    model = taught(plans(url)).model
    assert isinstance(model.interests.clusters, PageGroups)
    paths = [[url.format(topic=topic, item="b")] for topic in TOPICS]
    *names, common = interest_names(model, *paths, ["/", "/checkout"])
    assert common is None
    assert all(topic in name.lower() for topic, name in zip(TOPICS, names, strict=True))
    assert not any("checkout" in name.lower() for name in model.names("interest").values())


@pytest.mark.parametrize("category", ["{}", "Drinks/{}", "drinks.{}"])
def test_categories_serve_where_urls_have_no_folders(category):
    events = visits(plans("/{topic}-{item}"))
    topic = pl.col("url").str.extract(r"/(\w+)-")
    segmenter = Segmenter()
    segmenter.process(events.with_columns(category=pl.format(category, topic)))
    segmenter.finish()
    names = {entry["name"] for entry in segmenter.describe()["interests"]}
    assert names == {"Tea", "Coffee", "Cocoa"}
    click = {"visitor_id": "new", "timestamp": "2026-01-06T10:00:00Z", "url": "/unseen"}
    segmenter.process([click | {"category": category.format("tea")}])
    first_click = segmenter.visitor("new")
    assert (first_click["provisional"], first_click["interest_name"]) == (True, "Tea")


@pytest.mark.parametrize(
    ("pages", "most"),
    [(["/"], 0), (["/only"], 1), (["/a{n}x/b{n}x", "/c{n}x"], 0), (["/" + "deep/" * 40], 1)],
)
def test_odd_sites_get_few_interests_or_none(pages, most):
    planned = [(f"v{n}", n / 10, [page.format(n=n) for page in pages]) for n in range(200)]
    names = taught(planned).model.names("interest").values()
    assert len(set(names)) == len(names) <= most


@pytest.mark.parametrize(("count", "kind"), [(3, Sections), (2, PageGroups), (5, PageGroups)])
def test_a_set_count_is_met_by_sections_if_it_can_be(count, kind):
    model = taught(plans("/{topic}/item-{item}"), {"interests.count": count}).model
    assert isinstance(model.interests.clusters, kind)
    assert model.interests.clusters.count == count
    assert all(name.lower().startswith(TOPICS) for name in model.names("interest").values())


@pytest.mark.parametrize("url", ["/{topic}/item-{item}", "/{topic}-{item}"])
def test_an_interest_that_comes_back_has_its_id_and_given_name(url):
    learner = taught(plans(url), {"retention.age": "1d"})
    before = dict(learner.model.names("interest"))
    [cocoa] = [label for label, name in before.items() if "Cocoa" in name]
    list(settle(learner, learner.obey(Rename("interest", cocoa, "Chocolate lovers"))))
    taught(plans(url, TOPICS[:2], day=3), learner=learner)
    assert learner.model.names("interest") == {k: v for k, v in before.items() if k != cocoa}
    learner.start_from(Model.from_state(learner.model.to_state()))
    taught(plans(url, day=6), learner=learner)
    assert learner.model.names("interest") == before | {cocoa: "Chocolate lovers"}
    story = [(entry["event"], entry["id"]) for entry in learner.model.lineage]
    assert ("restored", cocoa) in story


def test_ids_last_when_sections_give_way_to_groups_of_pages_and_return():
    learner = taught(plans("/{topic}/item-{item}", (*TOPICS, *TOPICS, *TOPICS, "tea", "mate")))
    table, model = learner.retained.table, learner.model
    labels = model.interests.assign(table)[0]
    for count, kind in ((5, PageGroups), ("auto", Sections)):
        settings = load_settings(base={"interests.count": count})
        interests, matching = refit_interests(table, np.ones(table.size, bool), model, settings)
        assert isinstance(interests.clusters, kind)
        assert np.mean(interests.assign(table)[0] == labels) > (0.8 if count == 5 else 0.999)
        model = replace(model, interests=interests, next_ids={"interest": matching.next_id})


@pytest.mark.parametrize("url", ["/{topic}/item-{item}", "/{topic}-{item}"])
def test_only_the_marked_rows_are_learnt_from(url):
    learner = taught([*plans(url), *plans(url, ("spam",), day=1, count=900)])
    table, settings = learner.retained.table, learner.rules.settings
    is_real = np.arange(table.size) < 300
    interests, _ = refit_interests(table, is_real, Model(), settings)
    assert len(interests.ids) == 3
    assert ((interests.assign(table)[0] >= 0) == is_real).all()
    assert not len(refit_interests(table, np.zeros_like(is_real), Model(), settings)[0].ids)


def test_a_flood_between_reconciles_is_learnt_only_in_part():
    url = "/{topic}-{item}"
    learner = taught(plans(url), {"reconcile.on_drift": False})
    flood = [(f"f{n}", 20 + n / 500, ["/tea-b", "/cocoa-b"]) for n in range(280)]
    assert not list(teach(learner, sessions_of(visits(flood), {}), last=False))
    assert learner.to_state()["mixture"]["mixture"]["sizes"].sum() == pytest.approx(375, abs=1)


@pytest.mark.parametrize("field", ["url", "category"])
def test_a_section_is_named_only_for_three_visitors_and_goes_with_its_pages(field):
    def described(visitors):
        own = [
            (f"s{n % visitors}", n, ["/ann-lee/b", "/ann-lee/d", "/ann-lee/f"]) for n in range(20)
        ]
        events = visits([*plans("/{topic}/item-{item}"), *own])
        if field == "category":
            events = events.with_columns(
                category=pl.col("url").str.extract("/(.+)/"), url=pl.lit("/")
            )
        learner = new_learner({})
        list(teach(learner, sessions_of(events, {})))
        return learner.model

    assert "Ann" not in json.dumps(described(2).describe())
    model = described(3)
    assert "Ann Lee" in model.names("interest").values()
    others = taught(plans("/{topic}/item-{item}")).retained.pages
    limited = model.limited_to(others, Strings.of(TOPICS))
    assert "Tea" in limited.names("interest").values()
    stored = b"".join(encode(limited.to_state())).lower()
    assert b"ann lee" not in stored
    assert b"ann-lee" not in stored


@pytest.mark.parametrize(
    ("page", "is_common"),
    [
        *[(page, True) for page in ("/", "/fr/", "/index.php", "/Shop/Home", "example.com/")],
        *[(page, True) for page in ("/my-account/orders", "/de/Warenkorb", "/x/checkout/2")],
        *[(page, False) for page in ("/research", "/12", "/home/lamps", "/?post=4", "/p/{id}")],
    ],
)
def test_pages_that_everyone_passes(page, is_common):
    assert Folders.of(Strings.of([page])).is_common[0] == is_common


def slow_section(sections, pages):
    """The likeliest of the sections that the pages lie in, and its probability."""
    owners = dict(zip(sections.keys.tolist(), sections.key_sections.tolist(), strict=True))
    known, rows, visited = sections.pages.tolist(), [], []
    for page in dict.fromkeys(pages):
        parts = page.strip("/").split("/")
        folders = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        keys = [Folders.of(Strings.of([it])).keys[0, it.count("/")].item() for it in folders]
        homes = [owners[key] for key in keys if key in owners][-1:]
        digest = Strings.of([page]).hashes().item()
        rows += [known.index(digest)] if digest in known else [len(known) + it for it in homes]
        visited += homes
    odds = {
        it: math.exp(sections.log_priors[it] + sum(float(sections.log_shares[r, it]) for r in rows))
        for it in visited
    }
    best = max(odds, key=odds.get, default=-1)
    return best, odds[best] / sum(odds.values()) if odds else 0


@pytest.mark.parametrize("seed", range(3))
def test_sections_are_assigned_as_by_the_slow_rule(seed):
    random = np.random.default_rng(seed)

    def page():
        folders = random.choice(["tea", "pots", "cups", "tins"], 3, p=[0.6, 0.3, 0.099, 0.001])
        return "/" + "/".join([*folders[: random.integers(4)], f"n{random.zipf(1.5) % 999}"])

    planned = [(f"v{n}", n / 40, [page() for _ in range(1 + n % 6)]) for n in range(900)]
    sections = taught(planned[:700]).model.interests.clusters
    assert any(":" in title for title in sections.titles)
    sessions = sessions_of(visits(planned[600:]), {})
    pages = np.split(
        np.array(sessions.page_names.to_list())[sessions.pages], sessions.page_offsets[1:-1]
    )
    expected, chances = zip(*(slow_section(sections, it.tolist()) for it in pages), strict=True)
    found, probabilities = sections.assign(sessions)
    assert found.tolist() == [*expected]
    assert probabilities == pytest.approx(chances, rel=1e-4)
