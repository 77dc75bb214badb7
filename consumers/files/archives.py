"""The files inside tar and zip archives."""

import lzma
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache, partial
from io import SEEK_END, BufferedReader
from pathlib import PurePosixPath
from typing import IO, BinaryIO, NamedTuple, cast

from consumers.files.decompress import BLOCK_BYTES, CutOffError, Source, read_blocks, seekable
from consumers.files.folders import is_visible, oldest_first
from consumers.files.signatures import OFFICE_ZIP, TAR, ZIP
from streamclust.columns.arrays import Bytes
from streamclust.errors import UserError

MAX_NESTING = 3

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)


class Archives:
    """Lists and opens the files in archives. Few stay open, as each may need a temporary file."""

    def __init__(self) -> None:
        self.cut_off: list[CutOffError] = []  # Of archives whose later members may be missing.
        self._opened = lru_cache(MAX_NESTING + 1)(_Archive)

    def members(self, source: Source, nesting: int = 0) -> list[Source]:
        """The files in the archive `source`, chosen and ordered as in a folder.

        If `source` is not an archive, the result is `source` alone.
        """
        if not source.can_reread or not _is_archive(source.head):
            return [source]
        if nesting == MAX_NESTING:
            raise UserError(f"{source.name}: archives are nested over {nesting} deep; unpack it")
        archive = self._opened(source)
        if archive.damage:
            self.cut_off.append(archive.damage)
        visible = [
            (index, member)
            for index, member in enumerate(archive.members)
            if is_visible(PurePosixPath(member.name))
        ]
        weight = source.size * source.weight / max(sum(member.size for _, member in visible), 1)
        files = []
        for index, member in sorted(visible, key=lambda pair: oldest_first(pair[1].name)):
            # Names are printed, so drop any control characters.
            shown = "".join(filter(str.isprintable, member.name.removeprefix("./")))
            name = f"{source.name}/{shown}"
            opener = partial(self._open, source, index, name)
            files += self.members(Source(name, opener, member.size, weight), nesting + 1)
        return files

    def close(self) -> None:
        self._opened.cache_clear()

    @contextmanager
    def _open(self, source: Source, index: int, name: str) -> Iterator[BufferedReader]:
        archive = self._opened(source)
        member = archive.members[index]
        try:
            with member.open() as file:
                yield cast(BufferedReader, file)
        except _DAMAGE as error:
            raise CutOffError(f"{name}: the archive is damaged ({error})") from None
        if member.is_cut_off and archive.damage:
            raise archive.damage


def _is_archive(head: bytes) -> bool:
    return bool(TAR.match(head) or (ZIP.match(head) and not OFFICE_ZIP.match(head)))


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    is_cut_off: bool = False


class _Archive:
    """An open archive. It is closed once it is out of the cache and no member is being read."""

    def __init__(self, source: Source) -> None:
        self._name = source.name
        self.damage: CutOffError | None = None
        file = seekable(source, self._readable_blocks(source))
        weakref.finalize(self, file.close)
        self.members = self._of_tar(file) if TAR.match(source.head) else self._of_zip(file)

    def _readable_blocks(self, source: Source) -> Iterator[tuple[Bytes, int]]:
        try:
            yield from read_blocks(source)
        except CutOffError as error:
            self.damage = error

    def _of_tar(self, file: BinaryIO) -> list[_Member]:
        size, end, members = file.seek(0, SEEK_END), 0, []
        file.seek(0)
        with suppress(tarfile.TarError):
            tar = tarfile.TarFile(fileobj=file)
            for entry in tar:
                end = tar.offset
                if entry.isfile():
                    is_cut_off = not entry.issparse() and entry.offset_data + entry.size > size
                    entry.size = size - entry.offset_data if is_cut_off else entry.size
                    opener = partial(tar.fileobject, tar, entry)
                    members.append(_Member(entry.name, entry.size, opener, is_cut_off))
        # `tarfile` mistakes a broken header for the end. The true end is followed only by zeros.
        file.seek(end)
        rest = iter(partial(file.read, BLOCK_BYTES), b"")
        if end >= size or any(block.strip(b"\0") for block in rest):
            self.damage = CutOffError(
                f"{self._name}: the archive is cut off or damaged; what came before was read"
            )
        return members

    def _of_zip(self, file: BinaryIO) -> list[_Member]:
        try:
            archive = zipfile.ZipFile(file)
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            for entry in entries:
                archive.open(entry.filename).close()
        except (*_DAMAGE, ValueError, RuntimeError) as error:  # Or a password, or a rare method.
            raise UserError(
                f"{self._name}: the zip archive cannot be read ({error}); unpack it"
            ) from None
        return [
            _Member(entry.filename, entry.file_size, partial(archive.open, entry))
            for entry in entries
        ]
