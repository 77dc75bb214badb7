import tomllib
from pathlib import Path

import pytest

from tests.cli.test_inspect import words_of
from tests.replay.running import click, invoke, read_lines

NOON = 1_767_614_400


@pytest.fixture
def mend(save, tmp_path):
    """Inspects lines, and replays them with the printed config, which must need no more mending."""

    def mend(lines, *options):
        path = save(b"".join(lines))
        output = invoke("inspect", path, *options)
        config = output[output.index("[input]") :]
        given = path, "--config", save(config, "config.toml")
        assert "Suggested" not in invoke("inspect", *given)
        invoke("replay", *given, "--out", tmp_path / "out", "--sessions-only")
        return words_of(output), tomllib.loads(config), read_lines(tmp_path / "out/sessions.jsonl")

    return mend


def visit(*events):
    return [click("v", NOON + 20 * n, "/", **fields) for n, fields in enumerate(events)]


def views(*urls):
    return [click("v", NOON + 20 * n, url) for n, url in enumerate(urls)]


def test_three_spellings_become_one_page(mend):
    output, config, [session] = mend(
        [(Path(__file__).parents[1] / "cases/page_spellings.jsonl").read_bytes()]
    )
    assert {"Top pages of 3 Views", "/about, /about/, /about/index.html 1, 1, 1"} <= set(output)
    assert config["pages"] == {"merge_slashes": True}
    assert set(session["pages"]) == {"/about"}


@pytest.mark.parametrize(
    ("urls", "settings"),
    [
        (["/Sale", "/sale"], {"ignore_case"}),
        (["/Sale/", "/sale"], {"ignore_case", "merge_slashes"}),
        (["/Sale/", "/jobs"], set()),
    ],
)
def test_only_the_settings_that_merge_something_are_suggested(mend, urls, settings):
    assert set(mend(views(*urls))[1]["pages"]) == settings


def test_names_are_shown_with_their_kinds_and_the_outcome(mend):
    names = "page_view", "cart", "cart", "scroll", "purchase", "debug"
    lines = visit(*({"event": name} for name in names))
    output, config, _ = mend(lines, "--set", 'events.ignore=["debug"]')
    assert {
        *("page_view 1 view", "cart 2 action", "scroll 1 automatic", "purchase 1 order"),
        "debug 1 ignored",
        "Outcome: an order, 'purchase' (1 event). features.outcome can name another.",
    } <= set(output)
    assert config["events"] == {"ignore": ["debug"]}


def test_unknown_views_heartbeats_and_orders_are_mended(mend):
    lines = visit(
        {"event": "pageLoad"},
        {"event": "video_heartbeat"},
        *[{"event": "Order Confirmed"}] * 2,
        {"event": "Payment Succeeded", "value": 50},
    )
    _, config, [session] = mend(lines, "--set", 'events.automatic=["beep"]')
    assert config["pages"] == {"view_events": ["pageLoad"]}
    assert config["events"] == {
        "automatic": ["beep", "video_heartbeat"],
        "orders": ["Payment Succeeded"],
    }
    assert (session["converted"], session["value"]) == (True, 50)


def test_what_the_user_has_decided_is_left_alone(mend):
    lines = visit({}, {"event": "video_heartbeat"}, {"event": "sale"}) + views("/A", "/a")
    pairs = 'events.actions=["video_heartbeat"]', "features.outcome.page=/a"
    output, _, _ = mend(lines, *(f"--set={pair}" for pair in (*pairs, "pages.ignore_case=false")))
    assert not any("Suggested" in line for line in output)


def test_a_misspelt_outcome_is_respelt(mend):
    lines = visit({}, {"event": "purchase"})
    output, config, [session] = mend(lines, "--set", 'features.outcome.event=["Purchase", "gift"]')
    assert any(line.startswith("Warning: features.outcome") for line in output)
    assert config["features"] == {"outcome": {"event": ["purchase", "gift"]}}
    assert session["converted"]


def test_an_outcome_still_matches_once_slashes_are_merged(mend):
    _, _, [session] = mend(views("/a", "/a/", "/thanks/"), "--set=features.outcome.page=/thanks/")
    assert session["converted"]


def test_the_site_s_own_host_is_told_from_a_commoner_referrer(mend):
    referrers = ["https://www.shop.example/a", "https://shop.example/b"]
    referrers += ["https://www.google.com/", "https://blog.example/post"] * 5
    lines = [
        click(f"v{n}", NOON + n, "/" + "ab"[n % 2], referrer=it) for n, it in enumerate(referrers)
    ]
    assert mend(lines)[1]["pages"] == {"own_hosts": ["shop.example"]}


def test_ten_thousand_names_give_a_short_list_that_has_the_rare_order(save):
    names = [f"tick_{n}" for n in range(10_000)] + ["purchase"]
    path = save(b"".join(visit(*({"event": name} for name in names))))
    output = words_of(invoke("inspect", path))
    assert "purchase 1 order" in output
    assert len(output) < 120
