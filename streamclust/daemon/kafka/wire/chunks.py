"""A `State` as Kafka records, of which it may need several."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamclust.state.encoding import State, encode

CHUNK_BYTES = 512 * 1024
# A chunk begins with one of these and its sender, since a partition may interleave several's.
_MORE, _LAST = b"+", b"."
_HEADER = 3


def to_chunks(state: State, sender: int = 0) -> Iterator[bytes]:
    """It encodes only as far as it is read."""
    name = sender.to_bytes(_HEADER - 1)
    parts: list[bytes | memoryview] = []
    room, pieces = CHUNK_BYTES, encode(state)
    del state  # So that each array can go once it is written.
    for piece in pieces:
        while len(piece) > room:
            yield b"".join([_MORE, name, *parts, piece[:room]])
            parts, piece, room = [], memoryview(piece)[room:], CHUNK_BYTES
        parts.append(piece)
        room -= len(piece)
    yield b"".join([_LAST, name, *parts])


def first_of(chunks: Iterable[bytes]) -> Iterator[memoryview]:
    """The pieces of one sender's first `State`, for `decode`."""
    for chunk in chunks:
        yield memoryview(chunk)[_HEADER:]
        if not chunk.startswith(_MORE):
            return


def each_of(chunks: Iterable[bytes]) -> Iterator[list[memoryview]]:
    """The pieces of each `State`, in the order in which they end."""
    begun: dict[bytes, list[memoryview]] = defaultdict(list)
    for chunk in chunks:
        begun[chunk[1:_HEADER]].append(memoryview(chunk)[_HEADER:])
        if not chunk.startswith(_MORE):
            yield begun.pop(chunk[1:_HEADER])


def count_whole(chunks: Iterable[bytes]) -> int:
    """The most chunks, from the first on, that leave no `State` half read."""
    begun, whole = set(), 0
    for count, chunk in enumerate(chunks, 1):
        begun.add(chunk[1:_HEADER])
        if not chunk.startswith(_MORE):
            begun.remove(chunk[1:_HEADER])
        whole = whole if begun else count
    return whole
