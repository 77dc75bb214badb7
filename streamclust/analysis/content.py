"""Reads the whole file to cluster: decompressed, and converted to UTF-8 if it is text."""

import codecs
import io
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from consumers.files.archives import Archives
from consumers.files.decompress import Source, read_blocks
from consumers.files.parquet_rows import ParquetRows, expanded_bytes
from consumers.files.signatures import refuse_binary, wide_encoding
from streamclust.errors import UserError
from streamclust.formats.tables import PARQUET_MAGIC
from streamclust.settings.input import UTF8

# The table is held in memory, so beyond `FREE_BYTES` a file may unpack to at most `MAX_GROWTH`
# times its size.
MAX_GROWTH = 1000
FREE_BYTES = 128 << 20


def read_table_content(path: Path, encoding: str) -> bytes:
    """The file's content. An archive must hold exactly one file, which is read in its place."""
    with closing(Archives()) as archives:
        file = Source.of(path)
        members = archives.members(file)
        if archives.cut_off:
            raise archives.cut_off[0]
        if len(members) != 1:
            raise UserError(f"{path}: the archive holds {len(members)} files, not one; unpack it")
        blocks, packed_size = [], file.size
        for block, size in read_blocks(members[0]):
            blocks.append(block.data)
            packed_size += 0 if file.can_reread else size
            _limit_growth(map(len, blocks), packed_size, file.name)
    content = b"".join(blocks)
    if not content.startswith(PARQUET_MAGIC):
        refuse_binary(content, file.name)
        return _as_utf8(content, encoding, file.name)
    with suppress(pa.ArrowException, OSError):  # The parser reports these later.
        batches = (it.to_struct_array() for it in ParquetRows(io.BytesIO(content)).batches())
        _limit_growth(map(expanded_bytes, batches), packed_size, file.name)
    return content


def _limit_growth(sizes: Iterable[int], packed_size: int, source: str) -> None:
    room = max(FREE_BYTES, MAX_GROWTH * packed_size)
    for size in sizes:
        room -= size
        if room < 0:
            raise UserError(
                f"{source}: unpacks to over {FREE_BYTES >> 20} MiB and {MAX_GROWTH:,} times its "
                "size, which is the limit; save it unpacked, or with only the columns you need"
            )


def _as_utf8(content: bytes, encoding: str, source: str) -> bytes:
    likely = wide_encoding(content)
    advice = f"give the file's encoding, such as --encoding {likely or 'windows-1252'}"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise UserError(f"{source}: line {line} is not {encoding.upper()} text; {advice}") from None
    if likely and "\0" in text[:8]:
        raise UserError(f"{source}: is not {encoding.upper()} text; {advice}")
    utf8 = content if encoding == UTF8 else text.encode(errors="replace")
    return utf8.removeprefix(codecs.BOM_UTF8)
