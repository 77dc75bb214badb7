"""A replay that gives its rows as data frames, for `Segmenter.read`."""

import glob
import logging
import tempfile
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from consumers.files.chunks import Position
from consumers.files.inputs import Inputs
from streamclust.errors import UserError
from streamclust.formats.events import Rejection
from streamclust.output.moves import plain_moves
from streamclust.output.sinks import REJECTED, RowKind
from streamclust.output.tables import Rows, as_frame
from streamclust.replay.paths import input_files
from streamclust.replay.playback import Playback
from streamclust.runner.driver import Driver
from streamclust.segments.labelling.labels import Labelled
from streamclust.visitors.audiences import Moves

log = logging.getLogger(__name__)


class Read(NamedTuple):
    rows: pl.DataFrame
    batches: list[Labelled]  # The same sessions.
    rejected: list[Rejection]
    known: list[Any]  # How far each file has been read, as a state folder stores it.
    moves: pl.DataFrame  # Into and out of audiences, as from `plain_moves`.


def read_files(
    driver: Driver, paths: Iterable[str | PathLike[str]], known: list[Any], *, final: bool
) -> Read:
    """Take the driver's engine through files, folders and patterns, past what is `known`."""
    named = [match for path in paths for match in _matches(Path(path).expanduser())]
    if not named:
        raise UserError("there is nothing to read: give at least one file or folder")
    positions = [Position(*position) for position in known]
    files = Inputs(input_files(named), driver.service.settings.input, positions)
    moves: list[Moves] = []
    playback = Playback(driver, Path(tempfile.gettempdir()), moves.extend, final=final)
    sink = _RejectionSink()
    tables, batches, _ = zip(*playback.sessions(files, sink), strict=True)
    playback.log_unchecked()
    driver.service.checks.log_new(is_complete=True)
    for warning in filter(None, [*files.cut_off, playback.rejection_warning()]):
        log.warning("%s", warning)
    if known and not playback.records_read:
        log.warning("these files hold nothing new; sessions() has what was read before")
    rows = pl.concat(map(as_frame, tables))
    return Read(rows, list(batches), sink.rejected, files.known or [], plain_moves(moves))


def _matches(path: Path) -> Iterator[Path]:
    """What a shell would make of a pattern. Like a shell, it leaves one that matches nothing."""
    found = [] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    return map(Path, found or [str(path)])


class _RejectionSink:
    def __init__(self) -> None:
        self.rejected: list[Rejection] = []

    def write(self, kind: RowKind, batches: Iterable[Rows]) -> None:
        for rows in batches if kind is REJECTED else ():
            self.rejected += [
                Rejection(line, reason, f"{file}: {detail}")
                for file, line, reason, detail in as_frame(rows).iter_rows()
            ]
