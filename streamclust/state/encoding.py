"""State as plain data, and its one encoding as bytes.

The encoding is a header, a JSON outline of the state, the bytes of each array in the outline's
order, and a checksum. The header and the outline have checksums of their own, so that a damaged
length is never used.
"""

import ast
import json
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from streamclust.columns.arrays import as_bytes, offsets_of
from streamclust.columns.strings import Strings
from streamclust.errors import UserError
from streamclust.state.migrations import FORMAT_VERSION, migrated

PIECE_BYTES = 1 << 20

type State = dict[str, Any]
"""JSON values, arrays, `Deferred` arrays and `Strings`, nested in dicts and lists.

What a `to_state` method returns never changes afterwards, so another thread may encode it.
"""

type Piece = bytes | memoryview

_MAGIC = b"streamclust\n"
_HEADER = struct.Struct("<12sIQ")  # The magic, the format version and the outline's length.
_CHECKSUM = struct.Struct("<I")  # CRC-32C of the bytes since the previous checksum.


@dataclass(frozen=True, eq=False)
class Deferred:
    """An array that is made part by part as it is encoded, and so is never held whole."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    parts: Callable[[], Iterator[NDArray[Any]]]

    def __array__(self, *_: object, **__: object) -> NDArray[Any]:
        return np.concatenate(list(self.parts()))


type _Columns = deque[NDArray[Any] | Deferred | Strings]


class DamagedStateError(UserError):
    """The bytes are cut short or fail their checksum."""

    def __init__(self, sign: str) -> None:
        super().__init__(f"the stored state is damaged: {sign}")


def encode(state: State) -> Iterator[Piece]:
    """The encoding of `state`, in pieces. Arrays come as views of at most `PIECE_BYTES`.

    To save memory, it drops its reference to each array as soon as that is encoded.
    """
    columns: _Columns = deque()
    outline = json.dumps(_outline(state, columns)).encode()
    del state
    for part in _HEADER.pack(_MAGIC, FORMAT_VERSION, len(outline)), outline:
        yield part + _CHECKSUM.pack(crc32c(part))
    checksum = 0
    for array in _arrays(columns):
        content = as_bytes(array).data
        for start in range(0, len(content), PIECE_BYTES):
            piece = content[start : start + PIECE_BYTES]
            checksum = crc32c(piece, checksum)
            yield piece
    yield _CHECKSUM.pack(checksum)


def decode(pieces: Iterable[Piece]) -> State:
    """The state that `encode` was given, except that tuples come back as lists.

    The bytes may be cut into pieces anywhere. State of an older format is migrated to the newest.
    """
    reader = _Reader(pieces)
    magic, version, length = _HEADER.unpack(reader.checked(_HEADER.size))
    if magic != _MAGIC:
        raise DamagedStateError("it is not streamclust's")
    if version > FORMAT_VERSION:
        raise UserError(
            f"the stored state has format {version}, and this streamclust "
            f"reads up to {FORMAT_VERSION}: upgrade it"
        )
    state: State = _filled(json.loads(reader.checked(length)), reader)
    reader.check()
    if not reader.is_at_end():
        raise DamagedStateError("it goes on past its end")
    return migrated(state, version)


def pack(state: State) -> bytes:
    return b"".join(encode(state))


def unpack(packed: Piece) -> State:
    return decode([packed])


def _outline(value: Any, columns: _Columns) -> Any:
    """`value` as JSON, with only the type and size of each column. Those go to `columns`."""
    if isinstance(value, np.ndarray | Deferred):
        columns.append(value)
        return {"array": [_name_of(value.dtype), value.shape]}
    if isinstance(value, Strings):
        columns.append(value)
        return {"strings": [value.size, int(value.lengths.sum())]}
    if isinstance(value, dict):
        return {"dict": [[key, _outline(item, columns)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_outline(item, columns) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _arrays(columns: _Columns) -> Iterator[NDArray[Any]]:
    while columns:
        column = columns.popleft()
        if isinstance(column, Deferred):
            yield from column.parts()
        elif not isinstance(column, Strings):
            yield column
        elif column.size:
            data, start, end = column
            yield column.lengths.astype(np.uint32)
            is_compact = (start[1:] == end[:-1]).all()
            yield data[start[0] : end[-1]] if is_compact else column.compact().data


class _Reader:
    """Reads arrays and bytes from a series of pieces, and keeps a running checksum."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._pieces = filter(len, pieces)
        self._rest = memoryview(b"")
        self._checksum = 0

    def is_at_end(self) -> bool:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        return not self._rest

    def array(self, shape: int | list[int], dtype: Any) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        self._fill(as_bytes(array).data)
        return array

    def checked(self, length: int) -> bytearray:
        content = bytearray(length)
        self._fill(memoryview(content))
        self.check()
        return content

    def check(self) -> None:
        expected, stored = _CHECKSUM.pack(self._checksum), bytearray(_CHECKSUM.size)
        self._fill(memoryview(stored))
        self._checksum = 0
        if stored != expected:
            raise DamagedStateError("it fails its checksum")

    def _fill(self, target: memoryview) -> None:
        while target:
            if self.is_at_end():
                raise DamagedStateError("it is cut short")
            piece = self._rest[: min(len(target), PIECE_BYTES)]
            target[: len(piece)] = piece
            self._checksum = crc32c(piece, self._checksum)
            target, self._rest = target[len(piece) :], self._rest[len(piece) :]


def _filled(outline: Any, reader: _Reader) -> Any:
    """The inverse of `_outline`, with the content of each column taken from `reader`."""
    match outline:
        case list():
            return [_filled(item, reader) for item in outline]
        case {"array": [name, shape]}:
            return reader.array(shape, _type_named(name))
        case {"strings": [count, size]}:
            offsets = offsets_of(reader.array(count, np.uint32))
            return Strings.packed(reader.array(size, np.uint8), offsets)
        case {"dict": pairs}:
            return {key: _filled(item, reader) for key, item in pairs}
    return outline


@lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """A Python literal that `np.dtype` accepts."""
    return str(dtype) if dtype.names else repr(dtype.str)


@lru_cache
def _type_named(name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(ast.literal_eval(name))
    return dtype
