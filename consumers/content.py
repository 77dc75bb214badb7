"""The bytes of a file, unpacked."""

import bz2
import lzma
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip_lib

from consumers.errors import UserError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Small enough that a block and its columns stay in the processor's cache.
BLOCK_BYTES = 1 << 20

STDIN = Path("-")

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP),
    b"\x28\xb5\x2f\xfd": zstd.ZstdDecompressor,
    b"\x50\x2a\x4d\x18": zstd.ZstdDecompressor,  # The skippable frame that pzstd begins with.
    b"BZh9": bz2.BZ2Decompressor,
    b"\xfd7zXZ\0": lzma.LZMADecompressor,
}


class CutOffError(UserError):
    """An archive is cut off or damaged. All that was readable has been handed over."""


def source_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def open_bytes(path: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb")


def read_blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """The content in blocks, each with the number of bytes on disk that were read for it."""
    with open_bytes(path) as file:
        block = file.read(BLOCK_BYTES)
        for magic, decompressor in _DECOMPRESSORS.items():
            if block.startswith(magic):
                yield from _unpack(file, block, decompressor, source_name(path))
                return
        while block:
            yield block, len(block)
            block = file.read(BLOCK_BYTES)


def _unpack(
    file: BinaryIO, packed: bytes, new_decompressor: Callable[[], Any], source: str
) -> Iterator[tuple[bytes, int]]:
    """Python's file wrappers would do, if they didn't lose their last block to a cut-off file."""
    decompressor, taken = new_decompressor(), len(packed)
    while True:
        try:
            block = decompressor.decompress(packed, BLOCK_BYTES)
        except (OSError, igzip_lib.IsalError, zstd.ZstdError, lzma.LZMAError) as error:
            raise CutOffError(f"{source}: the archive is damaged ({error})") from None
        yield block, taken
        packed = decompressor.unused_data.lstrip(b"\0") if decompressor.eof else b""
        is_hungry = not packed and (decompressor.eof or (decompressor.needs_input and not block))
        more = file.read(BLOCK_BYTES) if is_hungry else b""
        if is_hungry and not more:
            if decompressor.eof:
                return
            raise CutOffError(f"{source}: the archive is cut off; what came before was read")
        decompressor = new_decompressor() if decompressor.eof else decompressor
        packed, taken = packed + more, len(more)
