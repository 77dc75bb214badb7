"""The input files of a replay, each read once."""

from collections.abc import Callable, Iterator

from consumers.files.inputs import Inputs
from consumers.files.read import Chunk


class Files(Inputs):
    def chunks(self, on_read: Callable[[int], None]) -> Iterator[Chunk]:
        """The chunks that have records. `on_read` is told of each amount of bytes on disk."""
        for chunk in self:
            on_read(chunk.disk_bytes)
            if len(chunk):
                yield chunk
