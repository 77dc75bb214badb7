"""`segments`, `export` and `erase`, each on a state folder and through a daemon."""

import json
import socket

import polars as pl
import pytest
from click.testing import CliRunner

from streamclust.cli.main import streamclust
from streamclust.columns.strings import Strings
from streamclust.engine import answers
from streamclust.errors import UserError
from streamclust.output.tables import with_text_times
from streamclust.runner.actions import Actions
from streamclust.runner.state_folder import StateFolder
from streamclust.visitors.control import Control
from tests.daemon.http.daemons import clicks, daemon, new_service, send


def invoke(*arguments, **options):
    return CliRunner().invoke(
        streamclust, list(map(str, arguments)), catch_exceptions=False, **options
    )


def store(service, folder):
    with StateFolder(folder) as owned:
        owned.save({"engine": service.engine.to_state()})


@pytest.fixture(params=["--state", "--url"])
def run(request, service, tmp_path):
    send(service, clicks(service, "=1+1", "/a", "/b"))

    def on(target):
        def command(*arguments, **options):
            result = invoke(*arguments, request.param, target, **options)
            assert result.exit_code == 0, result.output
            return result.stdout

        return command

    if request.param == "--state":
        store(service, tmp_path / "state")
        yield on(tmp_path / "state")
    else:
        with daemon(service) as client:
            yield on(client.base_url)


def described(run):
    return json.loads(run("segments", "--json"))


def test_a_given_name_is_listed_and_outlasts_a_reconcile(run):
    first = described(run)
    segment, interest = first["segments"][1], first["interests"][0]
    run("segments", "rename", segment["id"], "[bold]Window shoppers")
    run("segments", "rename", interest["id"], "Bicycles", "--interest")
    assert "Reconciled" in run("segments", "reconcile")
    listed = run("segments")
    assert "[bold]Window shoppers" in listed
    assert "Bicycles" in listed
    run("segments", "rename", segment["id"], "")
    assert "Window shoppers" not in run("segments", "list")
    with pytest.raises(UserError, match="999"):
        run("segments", "rename", 999, "Nobody")


def test_rolling_back_pins_an_earlier_model_until_it_is_unpinned(run):
    current = described(run)
    oldest = min(
        json.loads(run("segments", "history", "--json"))["models"], key=lambda m: m["version"]
    )
    assert "Found" in run("segments", "history")
    run("segments", "rollback", oldest["version"])
    back = described(run)
    assert back["pinned"]
    assert back["model_version"] > current["model_version"]
    assert all(len(back[kind]) == oldest[kind] for kind in ("segments", "interests"))
    run("segments", "unpin")
    assert not described(run)["pinned"]
    run("segments", "pin")
    assert "pinned" in run("segments")


def test_exported_visitors_are_what_look_ups_give(run, service, tmp_path):
    run("export", "--out", tmp_path / "visitors.parquet")
    visitors = with_text_times(pl.read_parquet(tmp_path / "visitors.parquet"))
    assert visitors["visitor_id"].is_unique().all()
    assert 0 < visitors["provisional"].sum() < len(visitors)
    assert visitors["sessions"].sum() == service.engine.summary()["sessions"]
    found = answers.look_up(service.engine, service.model, visitors["visitor_id"])
    for row, answer in zip(visitors.iter_rows(named=True), found, strict=True):
        mix = answer.pop("mix")
        assert answer.items() <= row.items()
        assert row["sessions"] == mix["sessions"]
        for share in mix["segments"]:
            assert row[f"segment_{share['id']}_share"] == pytest.approx(share["share"], abs=0.0011)
        assert row["main_segment"] == (mix["segments"][0]["id"] if mix["segments"] else None)


def test_sessions_share_their_visitors_group_and_text_stays_text(run, tmp_path):
    for table in ("visitors", "sessions"):
        run("export", table, "--out", tmp_path / f"{table}.csv", "--control", 0.2)
    visitors, sessions = (
        pl.read_csv(tmp_path / f"{name}.csv") for name in ("visitors", "sessions")
    )
    assert "'=1+1" in visitors["visitor_id"]
    assert len(sessions) == visitors["sessions"].sum()
    assert visitors["control"].mean() == pytest.approx(0.2, abs=0.03)
    joined = sessions.join(visitors, on="visitor_id")
    assert joined["control"].equals(joined["control_right"])


def test_erased_visitors_are_in_no_export_and_no_stored_file(run, tmp_path):
    out = tmp_path / "visitors.parquet"
    run("export", "--out", out)
    before = pl.read_parquet(out).filter(pl.col("user_id").is_null())["visitor_id"]
    gone = ["=1+1", before[-1], before[-2]]
    assert run(
        "erase", gone[0], "unknown", "--from", "-", input=f"\ufeff{gone[1]}\r\n\r\n{gone[2]}\r\n"
    ) == ("Erased 4 ids, of which 3 had sessions.\n")
    run("export", "--out", out)
    assert set(before) - set(pl.read_parquet(out)["visitor_id"]) == set(gone)
    for path in tmp_path.glob("state/*"):
        assert not any(visitor.encode() in path.read_bytes() for visitor in gone)


def test_a_control_group_only_grows_with_its_share_and_differs_by_experiment():
    ids = Strings.of(f"v{number}" for number in range(20_000))
    small, large, other = (c.holds(ids) for c in (Control(0.1), Control(0.3), Control(0.1, "b")))
    assert (small <= large).all()
    assert (small & other).mean() == pytest.approx(0.01, abs=0.003)
    # Experiments outlast releases, so the draw can never change.
    assert small.nonzero()[0][:4].tolist() == [16, 36, 56, 58]


@pytest.mark.parametrize("table", ["visitors", "sessions"])
def test_an_empty_engine_exports_the_columns(table):
    (frame,) = Actions(new_service(), None).export(table, Control(0.5))
    assert frame.is_empty()
    assert {"visitor_id", "segment_name", "control"} <= set(frame.columns)


def test_erasing_in_a_folder_needs_its_privacy_key(tmp_path):
    key = "privacy.key=0123456789abcdef0123456789abcdef"
    store(new_service(key), tmp_path)
    with pytest.raises(UserError, match=r"privacy\.key"):
        invoke("erase", "ada", "--state", tmp_path)
    assert invoke("erase", "ada", "--state", tmp_path, "--set", key).output.startswith(
        "Erased 1 id"
    )


def test_the_token_is_sent_and_a_missing_one_is_explained():
    with daemon(new_service("server.token=s3cret")) as client:
        with pytest.raises(UserError, match="STREAMCLUST_SERVER_TOKEN"):
            invoke("segments", "--url", client.base_url)
        environment = {"STREAMCLUST_SERVER_TOKEN": "s3cret"}
        assert "no segments" in invoke("segments", "--url", client.base_url, env=environment).output


def test_a_wrong_target_is_explained(tmp_path):
    assert "either --state" in invoke("segments", "list").output
    with pytest.raises(UserError, match="holds no state"):
        invoke("segments", "--state", tmp_path / "missing")
    for url in ("file:///segments.json", "http://name:password@127.0.0.1", ""):
        with pytest.raises(UserError, match="expected an address"):
            invoke("segments", "--url", url)
    with socket.socket() as closed, pytest.raises(UserError, match="refused"):  # noqa: PT012
        closed.bind(("127.0.0.1", 0))
        invoke(
            "export", "--out", tmp_path / "v.csv", "--url", "{}:{}".format(*closed.getsockname())
        )
    assert not list(tmp_path.iterdir())
