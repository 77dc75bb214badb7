import pytest

from docs.write_settings import PAGE, render
from streamclust.columns.durations import MINUTE
from streamclust.errors import UserError
from streamclust.settings.loader import load_settings


def test_the_command_line_beats_the_environment_which_beats_the_file(tmp_path):
    config = tmp_path / "config.toml"
    config.write_bytes(
        b'\xef\xbb\xbf[sessions]\r\ngap = "1m"\r\nlateness = "2m"\r\nmax_duration = "3h"\r\n'
        b'[features.counters]\r\ncart = {event = "add"}\r\n'
    )
    environment = {
        "STREAMCLUST_SESSIONS_GAP": "4m",
        "STREAMCLUST_SESSIONS_LATENESS": "5m",
        "X": "1",
    }
    settings = load_settings(
        config, environment, ["sessions.gap=6m", "features.counters.p.page=/p*"]
    )
    sessions = settings.sessions
    assert (sessions.gap, sessions.lateness, sessions.max_duration) == (
        6 * MINUTE, 5 * MINUTE, 180 * MINUTE,
    )  # fmt: skip
    assert list(settings.features.counters) == ["cart", "p"]


def test_a_secret_that_looks_like_a_number_stays_text():
    assert (
        load_settings(pairs=["server.token=1234567890123456"]).server.token.get_secret_value()
        == "1234567890123456"
    )


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("session.gap=1m", "unknown setting session.gap; the nearest is sessions.gap"),
        ("sessions.gap=30", "bad setting sessions.gap: expected a duration with a unit"),
        ("sessions.gap=2d", "bad setting sessions: max_duration must be at least as long as gap"),
        ("graph.threshold=1.5", "bad setting graph.threshold: expected less than or equal to 1"),
        ("segments.count=many", "bad setting segments.count: expected 'auto' or .*integer"),
        ("features.counters.pages.page=/", "'pages' has the name of a built-in feature"),
        ("sessions.gap", "expected KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(pair, message):
    with pytest.raises(UserError, match=message):
        load_settings(pairs=[pair])


def test_an_unknown_variable_is_named_with_the_nearest():
    with pytest.raises(UserError, match="STREAMCLUST_GAP; the nearest is STREAMCLUST_"):
        load_settings(environment={"STREAMCLUST_GAP": "1m"})


def test_the_settings_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == render(), "run `python -m docs.write_settings`"


def test_one_proxy_or_template_needs_no_list():
    settings = load_settings(pairs=["input.trusted_proxies=cloudflare", "pages.templates=/p/{id}"])
    assert settings.input.trusted_proxies == ("cloudflare",)
    assert settings.pages.templates == ("/p/{id}",)
