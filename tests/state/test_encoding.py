import tracemalloc

import numpy as np
import pytest

from streamclust.columns.strings import Strings
from streamclust.errors import UserError
from streamclust.state import encoding as state
from streamclust.state.encoding import PIECE_BYTES, DamagedStateError, decode, encode, pack, unpack

RECORD = np.dtype([("flag", "?"), ("time", "i8"), ("pair", "f4", 2)], align=True)
ARRAYS = [
    np.array([(True, 7, (1, 2))], RECORD),
    np.arange(12.0).reshape(3, 4).T,
    np.empty((0, 3), np.int32),
    np.array(5),
]
NAMES = Strings.of(["a", "", "é"])
COLUMNS = [NAMES, NAMES.take(np.array([2, 0])), NAMES.take(slice(1, 3)), Strings.blank(0)]
STATE = {"arrays": ARRAYS, "columns": COLUMNS, "nested": [{7: {"array": None}}]}


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_pieces_of_any_size_give_the_state_back(size):
    packed = pack(STATE)
    loaded = decode(packed[start : start + size] for start in range(0, len(packed) + size, size))
    assert loaded["nested"] == STATE["nested"]
    assert [names.to_list() for names in loaded["columns"]] == [c.to_list() for c in COLUMNS]
    for array, original in zip(loaded["arrays"], ARRAYS, strict=True):
        np.testing.assert_array_equal(array, original, strict=True)
        assert array.flags.carray
    assert loaded["arrays"][0].dtype.isalignedstruct


def test_every_flipped_bit_cut_and_addition_is_noticed():
    packed = pack(STATE)
    for position, byte in enumerate(packed):
        before, after = packed[:position], packed[position + 1 :]
        for damaged in before, before + bytes([byte ^ 1 << position % 8]) + after, packed + b"\0":
            with pytest.raises(DamagedStateError):
                unpack(damaged)


def test_a_big_array_is_copied_only_to_its_place():
    big = np.ones(20 * PIECE_BYTES, np.uint8)
    tracemalloc.start()
    loaded = decode(encode({"big": big}))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.1 * big.nbytes
    assert loaded["big"].all()


def test_python_objects_are_not_stored():
    with pytest.raises(TypeError):
        pack({"objects": np.array([{}])})


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state, "FORMAT_VERSION", state.FORMAT_VERSION + 1)
        packed = pack(STATE)
    with pytest.raises(UserError, match="upgrade"):
        unpack(packed)
