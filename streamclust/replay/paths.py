"""Keeps what a command reads apart from what streamclust writes."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from streamclust.errors import UserError

log = logging.getLogger(__name__)

# A user's file may have the name of an output, so a file counts as ours only if it also contains
# this word.
_OUTPUT_WORDS = {
    "sessions.jsonl": b'"ended_by"',
    "sessions.csv": b",ended_by,",
    "sessions.parquet": b"ended_by",
    "audiences.jsonl": b'"audience_key"',
    "rejected.jsonl": b'"detail"',
    "summary.json": b'"accepted"',
    "segments.json": b'"model_version"',
    "report.html": b"streamclust",
}
_SEARCHED_BYTES = 1 << 16
_STORED = re.compile(r"snapshot-\d{12}\.state|outbox-\d{12}\.jsonl")


def input_files(paths: Sequence[Path], own_folders: Iterable[Path | None] = ()) -> list[Path]:
    """The files that `paths` name, with folders expanded.

    A folder's files leave out streamclust's own outputs, and those in any of `own_folders` that
    lies inside it.
    """
    from consumers.files.folders import FoundPath, expand

    folders = {folder.resolve(): folder for folder in own_folders if folder}
    noted: set[Path] = set()

    def is_left_out(file: FoundPath) -> bool:
        real = file.resolve()
        if is_ours(real):
            return True
        for folder in folders.keys() & set(real.parents):
            if file.folder.resolve() in folder.parents:
                if folder not in noted:
                    log.info("%s is skipped, as this run writes to it", folders[folder])
                    noted.add(folder)
                return True
        return False

    return expand(paths, is_left_out)


def run_outputs(out: Path, state: Path | None, sessions_format: str) -> list[Path]:
    """The files that `replay` and `run --follow` may write or remove."""
    names = [name for name in _OUTPUT_WORDS if not name.startswith("sessions.")]
    files = [out / name for name in (f"sessions.{sessions_format}", *names)]
    stored = [path for path in state.glob("*") if _STORED.fullmatch(path.name)] if state else []
    return [*files, *stored, *([state / "lock"] if state else [])]


def written_input(inputs: Iterable[Path], outputs: Iterable[Path]) -> tuple[Path, Path] | None:
    """The first input that is the same file as an output, even by a link, and that output."""
    # An output is first written under a hidden name.
    paths = [path for each in outputs for path in (each, each.parent / f".{each.name}.part")]
    written = {_identity(path): path for path in paths if path.is_file()}
    same = ((path, written[key]) for path in inputs if (key := _identity(path)) in written)
    return next(same, None)


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    if clash := written_input(inputs, outputs):
        raise UserError(
            f"{clash[0]} is an input, and this run would write to it as {clash[1]}; "
            "choose another folder to write to"
        )


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()
        return status.st_dev, status.st_ino
    return None


def is_ours(path: Path) -> bool:
    """Whether streamclust wrote this file, as far as its name and content tell."""
    if path.name == "lock":
        return not path.stat().st_size
    if path.name not in _OUTPUT_WORDS:
        return bool(_STORED.fullmatch(path.name))
    with path.open("rb") as file:
        ends = file.read(_SEARCHED_BYTES)
        # Parquet names its columns last.
        file.seek(max(path.stat().st_size - _SEARCHED_BYTES, 0))
        ends += file.read(_SEARCHED_BYTES)
    return not ends or _OUTPUT_WORDS[path.name] in ends
