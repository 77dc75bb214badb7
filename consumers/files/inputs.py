"""All the files that a command is given, read as one input in which nothing comes twice."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from consumers.files.archives import Archives
from consumers.files.chunks import Chunk, Position
from consumers.files.copies import find_copies
from consumers.files.decompress import CutOffError, Source
from consumers.files.folders import FoundPath
from consumers.files.read import read_chunks
from streamclust.errors import NoEventsError, UserError
from streamclust.settings.input import InputSettings

log = logging.getLogger(__name__)

MAX_REMEMBERED_FILES = 10_000


class Inputs:
    """The chunks of all the files in `paths`, which come from `folders.expand`.

    If `known` positions are given, what lies before them is skipped, and the attribute `known`
    gains the position reached in each file.
    """

    def __init__(
        self, paths: Sequence[Path], settings: InputSettings, known: list[Position] | None = None
    ) -> None:
        self.paths, self._settings = paths, settings
        self.known = known
        self.cut_off: list[CutOffError] = []  # Archives of which only the start could be read.

    def __iter__(self) -> Iterator[Chunk]:
        skipped, stored = _Skipped(), self.known
        with closing(Archives()) as archives:
            sources = self._sources(archives)
            self.cut_off += archives.cut_off
            # Copies among files are gone by now. A pipe can't be compared ahead, so with a pipe the
            # positions reached in this run are used to skip repeats too.
            has_pipe = not all(source.can_reread for source in sources)
            for source, folders in sources.items():
                try:
                    for chunk in self._read(source, (self.known if has_pipe else stored) or ()):
                        if len(chunk) or chunk.is_resumed:
                            skipped.allow(folders)
                        yield chunk
                except NoEventsError as error:
                    skipped.add(error, folders)
        skipped.finish()

    def _sources(self, archives: Archives) -> dict[Source, list[Path | None]]:
        """Each file to read, with the folders or archives it was found in: None if it was named."""
        sources: dict[Source, list[Path | None]] = {}
        for path in self.paths:
            file = Source.of(path)
            members = archives.members(file)
            if isinstance(path, FoundPath):
                if not members:
                    log.info("skipped %s: the archive holds no files to read", path)
                sources |= {member: [path.folder] for member in members}
            elif members or archives.cut_off:
                sources |= {member: [None if member is file else path] for member in members}
            else:
                raise UserError(f"{path}: the archive holds no files to read")
        for copy, original in find_copies(list(sources)).items():
            log.info("%s is skipped: all of it is also in %s", copy.name, original.name)
            sources[original] += sources.pop(copy)
        return sources

    def _read(self, source: Source, known: Sequence[Position]) -> Iterator[Chunk]:
        position = None
        try:
            for chunk in read_chunks(source, self._settings, known):
                position = chunk.position
                yield chunk
        except CutOffError as error:
            if str(error) not in map(str, self.cut_off):
                self.cut_off.append(error)
        if position and position.offset and self.known is not None:
            others = [known for known in self.known if known != position]
            self.known = [*others, position][-MAX_REMEMBERED_FILES:]


class _Skipped:
    """Tracks the files without events that were found in folders or archives.

    Such a file is only logged if its folder also has a readable file, and is an error otherwise.
    """

    def __init__(self) -> None:
        self._readable: set[Path | None] = set()
        self._waiting: dict[Path, list[NoEventsError]] = defaultdict(list)

    def add(self, error: NoEventsError, folders: list[Path | None]) -> None:
        for folder in dict.fromkeys(folders):
            if folder is None:
                raise error
            self._waiting[folder].append(error)
        self._note()

    def allow(self, folders: list[Path | None]) -> None:
        self._readable.update(folders)
        self._note()

    def finish(self) -> None:
        for folder, errors in self._waiting.items():
            raise UserError(f"nothing in {folder} can be read; {errors[0]}")

    def _note(self) -> None:
        for folder in [folder for folder in self._waiting if folder in self._readable]:
            for error in self._waiting.pop(folder):
                log.info("skipped %s", error)
