"""`audiences`, and exports of chosen visitors, each on a state folder and through a daemon."""

import json

import polars as pl
import pytest

from streamclust.errors import UserError
from tests.cli.test_commands import described, run  # noqa: F401


def test_an_audience_is_counted_set_listed_exported_and_removed(run, tmp_path):  # noqa: F811
    rule, out = "cart > 0 AND NOT converted", tmp_path / "chosen.parquet"
    assert "no audiences yet" in run("audiences")
    count = json.loads(run("audiences", "count", rule, "--json"))["matching"]
    told = run("audiences", "set", "left", rule, "--control", 0.25, "--public")
    [left] = json.loads(run("audiences", "--json"))
    assert told == f"left has {left['members']} members, and {left['held_out']} held out.\n"
    assert left["members"] + left["held_out"] == count
    listed = run("audiences")
    assert all(text in listed for text in (rule, "control 0.25, public", "left: Too early to say"))

    run("export", "--out", out)
    everyone, model = pl.read_parquet(out), described(run)
    members = everyone.filter(pl.col("audiences").list.contains("left"))
    segment, interest = members["segment"].mode().max(), model["interests"][0]["id"]
    for options, expected in [
        (["--audience", "left", "--segment", segment], members.filter(segment=segment)),
        (
            ["--interest", interest, "--where", "visits = 2"],
            everyone.filter(interest=interest, visits=2),
        ),
        (["--where", "visitor_id = '=1+1'"], everyone.filter(visitor_id="=1+1")),
    ]:
        run("export", "--out", out, *options)
        assert len(expected)
        assert pl.read_parquet(out).equals(expected)

    assert run("audiences", "remove", "left") == "Removed left.\n"
    for arguments, cause in [
        (["audiences", "remove", "left"], "no audience"),
        (["audiences", "set", "a b", rule], "name is a letter"),
        (["audiences", "set", "a", rule, "--control", 10], "control"),
        (["export", "sessions", "--out", out, "--where", rule], "only visitors"),
    ]:
        with pytest.raises(UserError, match=cause):
            run(*arguments)
