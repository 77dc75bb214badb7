"""Audiences in a `Segmenter`, and the moves that its calls report."""

import json

import polars as pl
import pytest

from streamclust import Segmenter, UserError

SETTINGS = {
    "features.counters.cart.event": "add_to_cart",
    "audiences.left_cart": {"when": "NOT provisional AND cart > 0 AND NOT converted"},
}


class Follower:
    """Keeps each audience's members by the moves alone, as a campaign's tool would."""

    def __init__(self):
        self.members = set()

    def follow(self, segmenter):
        for audience, visitor, _, entered, _ in segmenter.moves.rows():
            assert ((audience, visitor) in self.members) != entered
            self.members ^= {(audience, visitor)}
        visitors = segmenter.visitors().select("audiences", "visitor_id").rows()
        assert self.members == {(name, visitor) for names, visitor in visitors for name in names}
        return len(segmenter.moves)


def test_the_moves_of_all_calls_add_up_to_the_members(shop_lines, tmp_path):
    third, state = len(shop_lines) // 3, tmp_path / "state"
    (tmp_path / "1.jsonl").write_bytes(b"".join(shop_lines[:third]))
    events = [json.loads(line) for line in shop_lines[third:]]
    segmenter, follow = Segmenter(SETTINGS), Follower().follow
    assert [it["name"] for it in segmenter.audiences()] == ["left_cart"]
    segmenter.read(tmp_path / "1.jsonl", final=False)
    assert follow(segmenter)
    segmenter.define_audience("here", "provisional OR visits > 1", control=0.2)
    assert follow(segmenter) == segmenter.audiences()[0]["members"] > 0
    segmenter.process(events[:third])
    assert follow(segmenter)
    segmenter.erase(segmenter.visitors(audience="left_cart")["visitor_id"][0])
    assert follow(segmenter)
    segmenter.erase([])
    assert not follow(segmenter)

    segmenter.save(state)
    assert not follow(Segmenter.load(state))
    loaded = Segmenter.load(state, {**SETTINGS, "audiences.left_cart": {"when": "cart_2d > 1"}})
    assert follow(loaded)
    assert loaded.audiences()[0] == segmenter.audiences()[0]
    with pytest.raises(UserError):
        loaded.read(tmp_path / "none.jsonl")
    for call in lambda: loaded.process(events[third:]), loaded.finish:
        call()
        assert follow(loaded)
    assert loaded.count("cart_2d > 1") == len(loaded.visitors(audience="left_cart"))
    loaded.remove_audience("here")
    assert follow(loaded)


def test_mistakes_are_explained():
    segmenter = Segmenter(SETTINGS)
    for call, message in [
        (lambda: segmenter.remove_audience("left_cart"), r"\[audiences.left_cart\]"),
        (lambda: segmenter.remove_audience("other"), "there are: left_cart"),
        (lambda: segmenter.define_audience("a", "carts > 0"), "carts"),
        (lambda: segmenter.define_audience("a", "cart > 0", control=10), "control"),
        (lambda: segmenter.visitors(segment=3), "no segment 3"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
    assert segmenter.moves.schema["entered"] == pl.Boolean
