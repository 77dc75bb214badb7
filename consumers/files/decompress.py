"""Reads a file or a pipe in blocks, and decompresses gzip, zstd, bzip2 and xz."""

import bz2
import lzma
import select
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from compression import zstd
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

import numpy as np
from isal import igzip_lib

from streamclust.columns.arrays import Bytes
from streamclust.errors import UserError, writing

# Large enough that the Python around each kernel costs little.
BLOCK_BYTES = 1 << 22
PEEK_BYTES = 1 << 12
_LINE_ROOM = 1 << 14
_PIPE_WAIT_SECONDS = 0.2
_MAGIC_BYTES = 6

STDIN = Path("-")

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP),
    b"\x28\xb5\x2f\xfd": zstd.ZstdDecompressor,
    b"\x50\x2a\x4d\x18": zstd.ZstdDecompressor,  # The skippable frame that pzstd begins with.
    **{b"BZh%d" % level: bz2.BZ2Decompressor for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.LZMADecompressor,
}


_DAMAGE: tuple[Any, ...] = (OSError, igzip_lib.IsalError, zstd.ZstdError, lzma.LZMAError)


class CutOffError(UserError):
    """An archive is cut off or damaged. All that was readable has been handed over."""


def source_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


@dataclass(frozen=True, eq=False)
class Source:
    """Something to read: a file, a pipe, or a member of an archive."""

    name: str
    open: Callable[[], AbstractContextManager[BufferedReader]]
    size: int = 0
    weight: float = 1  # Bytes on disk for each byte of `size`. An archive may compress its files.
    can_reread: bool = True
    path: Path | None = None  # Only of a regular file.

    @classmethod
    def of(cls, path: Path) -> Self:
        if path != STDIN and path.is_file():
            return cls(str(path), partial(_open, path), path.stat().st_size, path=path)
        return cls(source_name(path), partial(_open, path), can_reread=False)

    @cached_property
    def head(self) -> bytes:
        return read_head(self, PEEK_BYTES)


def _open(path: Path) -> AbstractContextManager[BufferedReader]:
    return nullcontext(cast(BufferedReader, sys.stdin.buffer)) if path == STDIN else path.open("rb")


def _decompressor_of(start: bytes) -> Callable[[], Any] | None:
    return next((new for magic, new in _DECOMPRESSORS.items() if start.startswith(magic)), None)


def read_blocks(source: Source, prompt: bool = False) -> Generator[tuple[Bytes, int]]:
    """The content in blocks, each with the number of the source's bytes that were read for it.

    If an archive is broken, its readable part comes first, and then a `CutOffError`. With
    `prompt`, what trickles through a pipe is handed over without waiting for a full block.
    """
    # Freeing one large block makes glibc keep and reuse freed memory from then on. Otherwise each
    # block would get fresh pages, which costs more than parsing it.
    np.empty(30 << 20, np.uint8)
    with source.open() as file:
        read = _read_ready if prompt and not file.seekable() else _read_block
        block = read(file)
        if decompressor := _decompressor_of(block[:_MAGIC_BYTES].tobytes()):
            pieces = _unpack(file, block.tobytes(), decompressor, source.name, BLOCK_BYTES)
            yield from _gathered(pieces)
            return
        while len(block):
            yield block, len(block)
            block = read(file)


def read_head(source: Source, size: int) -> bytes:
    """The first bytes of the content, as far as they are readable."""
    head = b""
    with suppress(CutOffError), source.open() as file:
        head = file.read(size)
        if decompressor := _decompressor_of(head):
            pieces, head = _unpack(file, head, decompressor, source.name, size), b""
            for piece, _ in pieces:
                head += piece
                if len(head) >= size:
                    break
    return head[:size]


def seekable(source: Source, blocks: Iterable[tuple[Bytes, int]]) -> BinaryIO:
    """The content as a file that can seek.

    That is the source itself if it is a regular, uncompressed file. Otherwise `blocks` are written
    to a temporary file.
    """
    if source.path:
        with source.open() as original:
            if not _decompressor_of(original.read(_MAGIC_BYTES)):
                return source.path.open("rb")
    folder = Path(tempfile.gettempdir())
    with ExitStack() as on_error:
        file = on_error.enter_context(tempfile.TemporaryFile())
        for block, _ in blocks:
            with writing(folder):
                file.write(block.data)
                file.flush()
        file.seek(0)
        on_error.pop_all()
    return file


def _read_block(file: BufferedReader) -> Bytes:
    """Read a block and the rest of its last line, so that joining blocks seldom needs a copy."""
    block = np.empty(BLOCK_BYTES + _LINE_ROOM, np.uint8)
    size = file.readinto(block[:BLOCK_BYTES].data)
    rest = file.readline(_LINE_ROOM) if size == BLOCK_BYTES else b""
    block.data[size : size + len(rest)] = rest
    return block[: size + len(rest)]


def _read_ready(pipe: BufferedReader) -> Bytes:
    """Wait for a pipe's first bytes, and return what arrives within a moment after them."""
    block = np.empty(BLOCK_BYTES, np.uint8)
    size = count = pipe.readinto1(block.data)
    deadline = time.monotonic() + _PIPE_WAIT_SECONDS
    while count and size < BLOCK_BYTES:
        wait = deadline - time.monotonic()
        if size >= _MAGIC_BYTES and (wait < 0 or not select.select([pipe], [], [], wait)[0]):
            break
        count = pipe.readinto1(block[size:].data)
        size += count
    return block[:size]


def _gathered(pieces: Iterator[tuple[bytes, int]]) -> Iterator[tuple[Bytes, int]]:
    """Join small pieces, so that the first block is enough to tell the format by."""
    held, disk_bytes = bytearray(), 0
    try:
        for piece, taken in pieces:
            held += piece
            disk_bytes += taken
            if len(held) >= BLOCK_BYTES // 2:
                yield np.frombuffer(held, np.uint8), disk_bytes
                held, disk_bytes = bytearray(), 0
    except CutOffError:
        yield np.frombuffer(held, np.uint8), disk_bytes
        raise
    yield np.frombuffer(held, np.uint8), disk_bytes


def _unpack(
    file: BufferedReader, packed: bytes, new_decompressor: Callable[[], Any], source: str, size: int
) -> Iterator[tuple[bytes, int]]:
    """Decompress piece by piece, each with the number of compressed bytes read for it.

    Python's own file wrappers are not used, since they lose the last block of a cut-off file.
    """
    decompressor, taken = new_decompressor(), len(packed)
    while True:
        try:
            block = decompressor.decompress(packed, size)
        except _DAMAGE as error:
            raise CutOffError(f"{source}: the archive is damaged ({error})") from None
        yield block, taken
        packed = decompressor.unused_data.lstrip(b"\0") if decompressor.eof else b""
        is_hungry = not packed and (decompressor.eof or (decompressor.needs_input and not block))
        more = file.read(size) if is_hungry else b""
        if is_hungry and not more:
            if decompressor.eof:
                return
            raise CutOffError(f"{source}: the archive is cut off; what came before was read")
        decompressor = new_decompressor() if decompressor.eof else decompressor
        packed, taken = packed + more, len(more)
