import json
from fnmatch import fnmatchcase

import duckdb
import numpy as np
import polars as pl
import pytest

from streamclust import Segmenter
from streamclust.errors import UserError
from streamclust.segments.profiles.funnel import Funnel
from streamclust.segments.profiles.usual_steps import usual_steps
from streamclust.settings.features import CONVERTED, Step
from streamclust.settings.loader import load_settings
from tests.replay.running import invoke, replay
from tests.segments.real_shop import real_sessions
from tests.segments.teaching import by_night, new_learner, sessions_of

SHOP_STEPS = ["view_item", "add_to_cart", "begin_checkout", "add_payment_info"]


def events_of(visits):
    """From each visit's visitor and its pages and events. An event is on the page before it."""
    rows = []
    for number, (visitor, names) in enumerate(visits):
        page = "/"
        for place, name in enumerate(names):
            page, event = (name, "page_view") if "/" in name else (page, name)
            rows.append((visitor, 1_767_600_000 + 7200 * number + 20 * place, page, event))
    return pl.DataFrame(rows, ["visitor_id", "timestamp", "url", "event"], orient="row")


def steps_found(visits, settings, before=()):
    learner, sessions = new_learner(settings), sessions_of(events_of(visits), settings)
    learner.retained.add(sessions, np.arange(len(sessions)))
    outcome = learner.rules.settings.features.outcome
    return usual_steps(learner.retained.table, outcome, before)


def dropping_out(path, count=300):
    """Visits that each go some way along a path, and one in six to its end."""
    lengths = np.minimum(np.random.default_rng(0).geometric(0.4, count), len(path))
    lengths[::6] = len(path)
    return [(f"v{number}", path[:length]) for number, length in enumerate(lengths)]


@pytest.mark.parametrize("seed", range(4))
def test_a_visit_reaches_a_step_if_it_has_that_one_or_a_later_one(seed):
    random = np.random.default_rng(seed)
    names = ["/a", "/p/1", "/p/2", "like", "share", "share_link", "purchase"]
    visits = [(f"v{n}", ["/", *random.choice(names, random.integers(4))]) for n in range(200)]
    listed = random.permutation(["/a", "/p/*", "share*", "share", "likes", "converted"]).tolist()
    settings = {"features.counters.likes.event": "like", "features.funnel": listed}
    funnel = Funnel.of({}, load_settings(base=settings).features)
    patterns = [{"likes": "like", "converted": "purchase"}.get(name, name) for name in listed]

    def furthest(own):
        had = (n for n, it in enumerate(patterns, 1) if any(fnmatchcase(name, it) for name in own))
        return max(had, default=0)

    sessions, expected = sessions_of(events_of(visits), settings), [furthest(v[1]) for v in visits]
    assert funnel.reached(sessions).tolist() == expected
    assert funnel.reached(sessions.take(slice(1))).tolist() == expected[:1]


def test_a_site_with_no_events_gets_the_pages_before_its_outcome():
    visits = dropping_out(["/", "/pricing", "/signup", "/thanks", "/welcome"])
    visits += [(f"w{number}", ["/welcome"]) for number in range(40)]
    visits += [(f"r{number}", ["/", "/blog"]) for number in range(300)]
    steps = steps_found(visits, {"features.outcome.page": "/thanks"})
    assert steps == (Step("page", "/pricing"), Step("page", "/signup"), CONVERTED)


def test_events_are_put_in_their_usual_order_and_stay_on_weaker_evidence():
    visits = dropping_out(["/", "/b", "/c", "zoom", "quote", "apply", "purchase"])
    steps = steps_found(visits, {})
    assert [step.name for step in steps] == ["zoom", "quote", "converted"]
    for _, path in visits[::12]:
        path.remove("zoom")
    assert Step("event", "zoom") not in steps_found(visits, {})
    assert steps_found(visits, {}, before=steps) == steps


def test_what_one_visitor_does_again_and_again_is_no_step():
    regular = [("ann", ["/", "/ann", "/ann/orders", "purchase"]), ("ann", ["/", "/ann"])] * 100
    others = [(f"v{number}", ["/", "purchase"][: 1 + number % 2]) for number in range(60)]
    assert steps_found(regular + others, {}) == ()


@pytest.mark.parametrize("steps", [["a"], ["a", "a"], ["a", ""], list("abcdefghijk")])
def test_an_unusable_list_of_steps_is_refused(steps):
    with pytest.raises(UserError, match=r"features\.funnel"):
        load_settings(base={"features.funnel": steps})


def test_listed_steps_are_in_every_output_and_a_misspelt_one_is_reported(shop_lines, tmp_path):
    steps = ["page_view", "/*/product/*", "add_to_cart", "chekout_started", "converted"]
    state, out = ["--state", tmp_path / "state"], tmp_path / "out"
    options = *state, "--final", "--set", f"features.funnel={json.dumps(steps)}"
    source = replay([], tmp_path / "empty").with_suffix(".input")
    source.write_bytes(b"".join(shop_lines[:3000]))
    [warning] = [
        it
        for it in invoke("replay", source, "--out", out, *options).splitlines()
        if "matches none" in it
    ]
    assert warning.startswith("step 4 of features.funnel (event 'chekout_started')")

    described = json.loads((out / "segments.json").read_text())
    counts = [step["sessions"] for step in described["funnel"]["steps"]]
    assert counts[0] == described["sessions"] > counts[1] > counts[2] > counts[3]
    assert counts[3] == counts[4] == described["totals"]["converted"]
    assert f"{counts[1]:,}" in invoke("segments", "funnel", *state)
    assert described["segments"][0]["name"] in invoke("segments", "funnel", "--by-segment", *state)
    segmenter = Segmenter.load(tmp_path / "state", {"features.funnel": steps})
    assert segmenter.funnel().select("name", "sessions").rows() == [
        *zip(steps, counts, strict=True)
    ]
    by_segment = (
        segmenter.funnel(by_segment=True)
        .group_by("step", maintain_order=True)
        .agg(pl.sum("sessions"))
    )
    unassigned = described["unassigned"]["funnel"]["reached"]
    assert (by_segment["sessions"].to_numpy() + unassigned).tolist() == counts


def test_the_real_shops_funnel_is_what_sql_gives_for_its_events(public_data, tmp_path):
    files = sorted(public_data.glob("shops/ga4/events_202012*"))
    invoke("replay", *files, "--out", tmp_path)
    funnel = json.loads((tmp_path / "segments.json").read_text())["funnel"]
    assert [step["name"] for step in funnel["steps"]] == [*SHOP_STEPS, "converted"]
    furthest = duckdb.execute(
        """
        WITH pauses AS (
            SELECT user_pseudo_id AS visitor, event_timestamp AS time, event_name AS name,
                time - lag(time) OVER (PARTITION BY visitor ORDER BY time) > 1800e6 AS is_new
            FROM read_parquet($files)
        ), numbered AS (
            SELECT *, count_if(is_new) OVER (PARTITION BY visitor ORDER BY time) AS visit
            FROM pauses
        )
        SELECT max(coalesce(list_position($steps, name), 0)) AS step
        FROM numbered GROUP BY visitor, coalesce(visit, 0)
        HAVING bool_or(list_contains($visits, name))
        """,
        {
            "files": list(map(str, files)),
            "steps": [*SHOP_STEPS, "purchase"],
            "visits": [
                "page_view",
                "add_to_cart",
                "begin_checkout",
                "select_item",
                "select_promotion",
                "click",
                "add_shipping_info",
                "add_payment_info",
                "purchase",
            ],
        },
    ).fetchnumpy()["step"]
    counts = [funnel["sessions"], *(step["sessions"] for step in funnel["steps"])]
    assert counts == [np.count_nonzero(furthest >= step) for step in range(6)]


@pytest.mark.parametrize("month", ["November", "December"])
def test_the_real_shops_steps_hold_from_night_to_night(public_data, month):
    nights = by_night(real_sessions(public_data, month), {})
    found = {tuple(step["name"] for step in it.profile["usual_steps"]) for it, _ in nights}
    # The shop began to track its cart on the last of November's days.
    tracked = [name for name in SHOP_STEPS if name != "add_to_cart" or month == "December"]
    assert found == {(*tracked, "converted")}
