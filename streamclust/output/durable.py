"""Writes that outlast a power cut."""

import os
from collections.abc import Iterator
from pathlib import Path

from streamclust.errors import writing
from streamclust.state.encoding import Piece


def sync(path: Path) -> None:
    """Wait until the disk has a file's content, or a folder's list of names."""
    with writing(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_durably(path: Path, content: bytes | Iterator[Piece]) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the old one."""
    unfinished = path.with_name(f".{path.name}.part")
    try:
        with writing(path), unfinished.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    sync(path.parent)
