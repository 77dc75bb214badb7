import numpy as np
import pytest

from consumers.errors import UserError
from consumers.strings import Strings
from streamclust import state
from streamclust.state import DamagedStateError, pack, unpack

STATE = {"names": Strings.of(["a", "é"]), "nested": [{7: np.arange(3000.0)}], "$array": None}


def plain(loaded):
    return loaded["names"].to_list(), loaded["nested"][0][7].tolist(), loaded["$array"]


def test_a_flipped_bit_is_noticed_or_changes_nothing():
    packed, noticed = pack(STATE), 0
    assert plain(unpack(packed)) == plain(STATE)
    for position in [*range(700), *range(700, len(packed), 97), *range(-500, 0)]:
        damaged = bytearray(packed)
        damaged[position] ^= 1 << position % 8
        try:
            assert plain(unpack(bytes(damaged))) == plain(STATE)
        except DamagedStateError:
            noticed += 1
    assert noticed > 900


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state, "FORMAT_VERSION", state.FORMAT_VERSION + 1)
        packed = pack(STATE)
    with pytest.raises(UserError, match="upgrade"):
        unpack(packed)
