"""Splits a `State` into chunks that fit in Kafka records, and puts it together again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamclust.state.encoding import State, encode

CHUNK_BYTES = 512 * 1024
# A chunk's header says whether more follow, and then who sent it, since the chunks of several
# senders may be interleaved in a partition.
_MORE, _LAST = b"+", b"."
_HEADER = 3


def to_chunks(state: State, sender: int = 0) -> Iterator[bytes]:
    """The chunks of `state`, each encoded only when it is asked for."""
    name = sender.to_bytes(_HEADER - 1)
    parts: list[bytes | memoryview] = []
    room, pieces = CHUNK_BYTES, encode(state)
    del state  # This lets each array be freed once it is written.
    for piece in pieces:
        while len(piece) > room:
            yield b"".join([_MORE, name, *parts, piece[:room]])
            parts, piece, room = [], memoryview(piece)[room:], CHUNK_BYTES
        parts.append(piece)
        room -= len(piece)
    yield b"".join([_LAST, name, *parts])


def reassemble_first(chunks: Iterable[bytes]) -> Iterator[memoryview]:
    """The pieces of the first `State`, for `decode`. The chunks must be from one sender."""
    for chunk in chunks:
        yield memoryview(chunk)[_HEADER:]
        if not chunk.startswith(_MORE):
            return


def reassemble(chunks: Iterable[bytes]) -> Iterator[list[memoryview]]:
    """The pieces of each `State`, for `decode`, in the order of their last chunks."""
    begun: dict[bytes, list[memoryview]] = defaultdict(list)
    for chunk in chunks:
        begun[chunk[1:_HEADER]].append(memoryview(chunk)[_HEADER:])
        if not chunk.startswith(_MORE):
            yield begun.pop(chunk[1:_HEADER])


def count_whole(chunks: Iterable[bytes]) -> int:
    """The length of the longest prefix of `chunks` that leaves no `State` incomplete."""
    begun, whole = set(), 0
    for count, chunk in enumerate(chunks, 1):
        begun.add(chunk[1:_HEADER])
        if not chunk.startswith(_MORE):
            begun.remove(chunk[1:_HEADER])
        whole = whole if begun else count
    return whole
