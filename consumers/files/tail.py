"""Tailing a log through rotation and truncation."""

import glob
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from consumers.files.chunks import RAW_HEAD_BYTES, Chunk, Chunker, Position, furthest
from consumers.files.decompress import BLOCK_BYTES, CutOffError, Source, read_head
from consumers.files.read import cut_file
from streamclust.errors import UserError
from streamclust.settings.input import InputSettings

log = logging.getLogger(__name__)

# A server goes on writing to a renamed log until it is told to reopen it.
LINGER_SECONDS = 60.0
_REMEMBERED_FILES = 64
_CHECKED_BYTES = 256


class _Tail:
    """One open log file, which may since have been renamed."""

    def __init__(self, path: Path, chunker: Chunker, now: float) -> None:
        self.file = path.open("rb", buffering=0)
        self.chunker = chunker
        self.last_active = now
        self._last_bytes = b""

    def is_at(self, path: Path) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(self.file.fileno()), path.stat())
        return False

    def read(self) -> bytes | None:
        """What has been added, or None if the file was truncated, even if it has grown since."""
        offset, seen = self.file.tell(), len(self._last_bytes)
        block = self.file.read(BLOCK_BYTES) or b""
        if os.pread(self.file.fileno(), seen, offset - seen) != self._last_bytes:
            return None
        self._last_bytes = (self._last_bytes + block[-_CHECKED_BYTES:])[-_CHECKED_BYTES:]
        return block


class Follower:
    """Gives each record of a growing log once, also across a restart.

    What was rotated away unread is found in the log's siblings, such as `access.log.1` or
    `access.log-20260105.gz`, by its content.
    """

    def __init__(
        self,
        path: Path,
        settings: InputSettings,
        known: Sequence[Position] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not path.is_file():
            raise UserError(f"{path}: {'not a regular' if path.exists() else 'no such'} file")
        self._path, self._settings, self._clock = path, settings, clock
        self._done = [Position(*position) for position in known[-_REMEMBERED_FILES:]]
        self._tails: list[_Tail] = []  # The last is the file that had the name most recently.
        self._backlog = self._rotated_away()

    @property
    def positions(self) -> list[Position]:
        """Where reading has got to.

        Store these once the chunks so far are processed, and pass them as `known` after a restart.
        """
        reached = [tail.chunker.position for tail in self._tails]
        return self._done + [position for position in reached if position.offset]

    def poll(self) -> list[Chunk]:
        """The next whole records, up to a few megabytes of them. It doesn't wait for any."""
        for chunk in self._backlog:
            if len(chunk):
                return [chunk]
        for tail in list(self._tails):
            while block := tail.read():
                tail.last_active = self._clock()
                data = np.frombuffer(bytearray(block), np.uint8)
                if chunks := list(filter(len, tail.chunker.feed(data))):
                    return chunks
            if block is None:
                self._close(tail)
                self._backlog = self._rotated_away()
                return self.poll()
            if tail is not self._tails[-1] and self._clock() > tail.last_active + LINGER_SECONDS:
                chunks = list(filter(len, tail.chunker.feed(np.empty(0, np.uint8), final=True)))
                self._close(tail)
                if chunks:
                    return chunks
        return self.poll() if self._open_if_new() else []

    def close(self) -> None:
        for tail in list(self._tails):
            self._close(tail)

    def _open_if_new(self) -> bool:
        """Open the log's path if it now names another file, and say whether it did.

        Any files that were rotated away in between are read first.
        """
        if not self._path.exists() or any(tail.is_at(self._path) for tail in self._tails):
            return False
        if self._tails:
            self._tails[-1].last_active = self._clock()
            self._backlog = self._rotated_away()
        with suppress(FileNotFoundError):
            chunker = Chunker(str(self._path), self._settings, self._done)
            self._tails.append(_Tail(self._path, chunker, self._clock()))
        return True

    def _close(self, tail: _Tail) -> None:
        tail.file.close()
        self._tails.remove(tail)
        self._remember(tail.chunker.position)

    def _remember(self, position: Position) -> None:
        if position.offset:
            others = [known for known in self._done if known.head != position.head]
            self._done = [*others, position][-_REMEMBERED_FILES:]

    def _unread_siblings(self) -> list[Path]:
        """The rotated files that may have unread records, oldest first.

        They are the newest one that was read before, unless it is still open, and all newer ones.
        """
        unread: list[Path] = []
        reached = [tail.chunker.position for tail in self._tails if tail.chunker.offset]
        for sibling in self._siblings() if self._done or self._tails else []:
            head = _head_of(sibling)
            if furthest(head, reached) or any(tail.is_at(sibling) for tail in self._tails):
                return unread
            unread.insert(0, sibling)
            if furthest(head, self._done):
                return unread
        return []

    def _rotated_away(self) -> Iterator[Chunk]:
        for sibling in self._unread_siblings():
            try:
                for chunk in cut_file(Source.of(sibling), self._settings, self._done):
                    self._remember(chunk.position)
                    yield chunk
            except (CutOffError, FileNotFoundError) as error:
                log.warning("%s", error)

    def _siblings(self) -> list[Path]:
        """The files named like rotated copies of the log, newest first."""
        stem, suffix = glob.escape(self._path.stem), glob.escape(self._path.suffix)
        patterns = (f"{stem}{suffix}[-._][0-9]*", f"{stem}[-._][0-9]*{suffix}*")
        found = {sibling for pattern in patterns for sibling in self._path.parent.glob(pattern)}
        changed = {}
        for sibling in filter(Path.is_file, found):
            with suppress(FileNotFoundError):
                changed[sibling] = sibling.stat().st_mtime_ns
        return sorted(changed, key=changed.__getitem__, reverse=True)


def _head_of(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        return read_head(Source.of(path), RAW_HEAD_BYTES)
    return b""
