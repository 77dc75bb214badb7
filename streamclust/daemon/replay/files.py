"""The input files of a replay, each read once."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from consumers.files import Chunk, CutOffError, Position, read_chunks
from consumers.settings import InputSettings

MAX_REMEMBERED_FILES = 10_000


class Files:
    """The chunks of the input. Given `known` positions, it skips those and adds its own."""

    def __init__(
        self, paths: Sequence[Path], settings: InputSettings, known: list[Position] | None
    ) -> None:
        self._paths, self._settings = paths, settings
        self.known = known
        self.cut_off: list[CutOffError] = []

    def chunks(self, on_read: Callable[[int], None]) -> Iterator[Chunk]:
        for path in self._paths:
            position = None
            try:
                for chunk in read_chunks(path, self._settings, self.known or ()):
                    on_read(chunk.disk_bytes)
                    position = chunk.position
                    if len(chunk):
                        yield chunk
            except CutOffError as error:
                self.cut_off.append(error)
            if position and position.offset and self.known is not None:
                others = [known for known in self.known if known != position]
                self.known = [*others, position][-MAX_REMEMBERED_FILES:]
