import tomllib

from click.testing import CliRunner

from streamclust.cli.main import streamclust
from tests.consumers.files.test_file_sets import ARCHIVERS, ERROR_LOG, log
from tests.formats.reading import click, lines, log_line
from tests.replay.running import invoke


def words_of(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_inspect_shows_what_was_understood_and_what_is_left_out(save):
    products = [log_line(url=f"/p/{at}?token=secret") for at in range(30)]
    path = save(
        lines(*products, products[7], log_line(url="/a.css"), log_line(status=404), "noise")
    )
    output = invoke("inspect", path)
    assert {
        f"{path}: Common or Combined log",
        "34 records looked at, 31 kept, from 1 visitor",
        "time time_local",
        "2026-01-05 10:00:00 203.0.113.9 /p/0 kept",
        "/p/7 2",
        "static 1 2.9% /a.css",
        "failed 1 2.9% 404 /",
        "malformed 1 2.9% line 34: breaks the format (Common or Combined log)",
        '# templates = ["/p/{id}"]',
    } <= set(words_of(output))
    assert "secret" not in output


def test_the_starting_config_works_with_every_suggestion_taken(save):
    rows = [f"{at};{at + 1}/01/2026 10:00;/p/{at}" for at in range(30)]
    path = save(lines("Who;TS;Page URL", *rows))
    output = invoke("inspect", path, "--set", "input.visitor=who")
    config = output[output.index("[input]") :].replace("# ", "")
    assert tomllib.loads(config)["input"] == {
        "visitor": "who",
        "date_order": "dmy",
        "time": "TS",
        "page": "Page URL",
    }
    assert "/p/{id} 30" in words_of(
        invoke("inspect", path, "--config", save(config, "config.toml"))
    )


def test_fields_within_text_are_shown_and_can_be_set(save):
    properties = '"{""$device_id"": ""d"", ""$current_url"": ""/a""}"'
    path = save(lines("distinct_id,timestamp,properties", f"ann,2026-01-05 10:00,{properties}"))
    output = invoke("inspect", path)
    assert "page properties.$current_url" in words_of(output)
    config = save(output[output.index("[input]") :].replace("# ", ""), "config.toml")
    assert "2026-01-05 10:00:00 d /a kept" in words_of(invoke("inspect", path, "--config", config))


def test_text_from_the_input_cannot_steer_the_terminal_and_ids_stay_hidden(save):
    path = save(lines(click("ann7", "/[red]\x1b]0;x\x07")))
    output = invoke("inspect", path, "--set", "privacy.key=secret")
    assert "/[red]]0" in output
    assert not any(text in output for text in ("\x1b", "ann7", "secret"))


def test_a_folder_is_inspected_as_it_is_replayed(save, tmp_path):
    save(log(range(5)), "access.log")
    save(ERROR_LOG, "error.log")
    save(ARCHIVERS["tar.gz"]({"copy.log": log(range(3)), "more.log": log([7])}), "old.tgz")
    invoke("replay", tmp_path, "--out", tmp_path, "--state", tmp_path, "--final")
    output = invoke("inspect", tmp_path)
    assert "6 records looked at" in output
    assert output.count("skipped") == 2


def test_lines_in_another_encoding_are_explained(save):
    path = save(lines(click(), click("#").replace("#", "é")).encode("cp1252"))
    assert "input.encoding" in invoke("inspect", path)


def test_inspect_needs_one_source():
    assert "either a FILE" in CliRunner().invoke(streamclust, ["inspect", "--topic", "t"]).output


def test_inspect_names_the_actions_that_would_be_features(save):
    rows = [click(f"v{at}", url) for at in range(100) for url in ("/", "/sale")]
    rows += [click(f"v{at}", "/", event="add_to_cart") for at in range(30)]
    rows += [click(f"v{at}", "/", event="quizDone") for at in range(50, 90)]
    rows += [click("v1", "/", event="rare")]
    path = save(lines(*rows))
    for options, expected in [
        ([], "added to cart (add_to_cart), quiz done (quizDone). "),
        (["--set", "features.outcome.event=quizDone"], "added to cart (add_to_cart). "),
        (["--set", 'segments.actions=["rare"]'], "rare, as segments.actions says."),
    ]:
        assert f"Actions as features: {expected}" in invoke("inspect", path, *options)
    assert "Actions as features: none, as no" in invoke("inspect", save(log(range(5)), "a.log"))
