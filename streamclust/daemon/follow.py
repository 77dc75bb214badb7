"""`run --follow`: a live engine on a growing log, with its state and outputs in folders."""

import io
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Self

from consumers.files.chunks import Chunk, Position
from consumers.files.decompress import BLOCK_BYTES
from consumers.files.tail import Follower
from streamclust.columns.threads import on_a_thread
from streamclust.daemon.http.server import serve
from streamclust.daemon.live import Turn, run_live, stop_on_signals
from streamclust.daemon.warmup import warm_up
from streamclust.engine.roles import live_engine
from streamclust.errors import UserError
from streamclust.formats.events import Events
from streamclust.output.appends import finish_appends, new_append
from streamclust.output.ledger import Ledger
from streamclust.output.merging import refuse_other_columns
from streamclust.output.outbox import ensure_file
from streamclust.output.realigning import realigned_text, widen
from streamclust.output.sinks import AUDIENCES, AUDIENCES_FILE, REJECTED, SESSIONS, RowKind, publish
from streamclust.output.summary import (
    csv_header,
    rejection_frame,
    reported_measures,
    stream_periods,
    write_json,
    write_report,
)
from streamclust.output.tables import Rows, as_frame, length_of, write_text
from streamclust.output.text_rows import csv_fields
from streamclust.runner.checks.fields import fields_of_records
from streamclust.runner.checks.observer import InputChecks
from streamclust.runner.driver import Driver
from streamclust.runner.rejections import Rejections
from streamclust.runner.service import Service
from streamclust.runner.state_folder import StateFolder
from streamclust.segments.queries import held_totals
from streamclust.settings import Settings
from streamclust.state.encoding import State

log = logging.getLogger(__name__)

_MIN_COMMIT_SECONDS = 1.0
_COMMIT_SHARE = 0.1  # Commits take at most this share of the time, however large the state.
_MAX_HELD_BYTES = 64 << 20


def follow(path: Path, state: Path, out: Path, settings: Settings, listen: str) -> None:
    if settings.output.format == "parquet":
        raise UserError("output.format: Parquet cannot be appended to, so --follow needs another")
    with StateFolder(state) as folder:
        stored = folder.load() or {}
        engine = live_engine(settings)
        job = engine.restore(stored["engine"]) if stored else None
        known = [Position(*position) for position in stored.get("known", [])]
        service, stopping = Service(engine), stop_on_signals()
        source = _Source(Follower(path, settings.input, known), known, service.checks)
        commits = _Commits(service, folder, stored, out)
        rejections, read_before = Rejections(), engine.shard.counts.read
        with serve(service, listen) as url, commits:
            warm_up(settings)
            log.info("following %s and serving %s", path, url)
            driver = Driver(service, job)
            for turn in run_live(driver, source.events(), stopping, source.is_near_end):
                for outputs in turn.outputs:
                    rejections.add(outputs.rejected)
                commits.hold(turn, str(path))
                commits.commit_if_due(source.positions)
            commits.close(source.positions)
        if warning := rejections.warning(engine.shard.counts.read - read_before):
            log.warning("%s", warning)


class _Source:
    """The followed file's events, and the positions that a snapshot may store."""

    def __init__(self, follower: Follower, known: list[Position], checks: InputChecks) -> None:
        self._follower, self._checks = follower, checks
        self.positions: list[Position] | None = known  # `None` while part of a poll is unread.
        self._polled_bytes = 0

    def is_near_end(self) -> bool:
        """A poll that is not at the end of a file reads a whole block."""
        return self._polled_bytes < BLOCK_BYTES // 2

    def events(self) -> Iterator[Events | None]:
        while True:
            chunks = list(filter(len, self._follower.poll()))
            self._polled_bytes = sum(len(chunk.records.as_text().data) for chunk in chunks)
            batches = list(map(self._decode, chunks))
            self.positions = None
            yield from batches[:-1]
            self.positions = list(self._follower.positions)
            yield batches[-1] if batches else None

    def _decode(self, chunk: Chunk) -> Events:
        self._checks.note_fields(fields_of_records(chunk.decoder, chunk.records))
        return chunk.decode()


class _AppendSink:
    """Holds rows until a commit takes them: as appends to the ledger's files, or for the outbox."""

    def __init__(self, ledger: Ledger, csv_header: Callable[[], bytes]) -> None:
        self._ledger, self._csv_header = ledger, csv_header
        self._held = {kind: io.BytesIO() for kind in ledger.files}
        self._moves: list[Rows] = []

    @property
    def is_full(self) -> bool:
        return sum(held.tell() for held in self._held.values()) > _MAX_HELD_BYTES

    def write(self, kind: RowKind, batches: Iterable[Rows]) -> None:
        if kind is AUDIENCES:
            self._moves += batches
        for rows in batches if kind in self._held else ():
            write_text(as_frame(rows), self._ledger.files[kind].suffix[1:], self._held[kind], False)

    def take_moves(self) -> list[Rows]:
        moves, self._moves = self._moves, []
        return moves

    def take(self) -> list[State]:
        appends, added, ends = [], {}, {}
        for kind, path in self._ledger.files.items():
            found, content, columns = length_of(path), self._held[kind].getvalue(), []
            if path.suffix == ".csv" and content:
                own = csv_fields(header := self._csv_header())
                columns = widen(path, own)
                content = realigned_text(content, own, columns) if found else header + content
            start = length_of(path)
            if content:
                appends.append(new_append(path.absolute(), start, content, columns))
            added[kind], ends[kind] = start - found + len(content), start + len(content)
            self._held[kind] = io.BytesIO()
        self._ledger.note_added(added[SESSIONS], ends[SESSIONS], ends[REJECTED])
        return appends


class _Commits:
    """Stores a snapshot that has the held rows in it, and only then appends them to their files.

    A reader of the files therefore never sees a line that a crash could take back or repeat. The
    rows of audiences are stored beside the snapshot, in the outbox.
    """

    def __init__(self, service: Service, folder: StateFolder, stored: State, out: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._service, self._folder, self._out = service, folder, out
        self._header = partial(csv_header, service.engine.shard)
        sessions = out / f"sessions.{service.engine.settings.output.format}"
        self._ledger = Ledger(stored, sessions, self._header)
        if sessions.suffix == ".csv" and length_of(sessions):
            refuse_other_columns(sessions, csv_fields(self._header()))
        self._ledger.mark_folder()
        self._measures = reported_measures(service.engine.learner)
        self._sink = _AppendSink(self._ledger, self._header)
        self._requests: list[Future[None]] = []
        self._tally = service.engine.tally()
        self._saved: object = None
        self._erased = self._reported_version = -1
        self._writing: Future[None] | None = None
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Even after a failure, the state folder must not be given up in the middle of a commit."""
        wait([self._writing] if self._writing else [])

    def hold(self, turn: Turn, source: str) -> None:
        self._requests += turn.requests
        publish(turn.outputs, self._service.engine.shard.features.names, self._sink)
        for outputs in turn.outputs:
            if outputs.models:  # A new Model may have chosen other actions.
                self._measures = reported_measures(self._service.engine.learner)
            for closed in outputs.closed:
                self._ledger.totals.add_labelled(closed, self._measures)
            if outputs.rejected:
                self._sink.write(REJECTED, [rejection_frame(source, outputs.rejected)])

    def commit_if_due(self, positions: list[Position] | None) -> None:
        is_full = self._sink.is_full
        if self._writing and (is_full or self._writing.done()):
            self._writing.result()
            self._writing = None
        is_due = is_full or self._requests or time.monotonic() >= self._due
        if positions is not None and is_due and not self._writing:
            self._commit(positions)

    def close(self, positions: list[Position] | None) -> None:
        """Commit twice, so that the last snapshot has nothing left to append."""
        for _ in range(2):
            if self._writing:
                self._writing.result()
            if positions is not None:
                self._commit(positions)
        if self._writing:
            self._writing.result()

    def _commit(self, positions: list[Position]) -> None:
        engine, started = self._service.engine, time.monotonic()
        model, tally, requests = engine.learner.model, engine.tally(), self._requests
        appends, moves = self._sink.take(), self._sink.take_moves()
        # An erasure is complete one commit later: this one may still hold the visitor's output.
        erased, self._erased = max(self._erased, 0), engine.learner.erasures_completed
        news = positions, model.version, tally, len(appends), erased, self._erased
        self._due = started + _MIN_COMMIT_SECONDS
        if news == self._saved and not (appends or moves or requests):
            return
        self._ledger.tally.update(tally)
        self._ledger.tally.subtract(self._tally)
        self._saved, self._tally, self._requests = news, tally, []
        stored, summary = self._service.read(lambda _: (engine.to_state(), engine.summary()))
        held = held_totals(engine.learner)
        state = {"engine": stored, "known": positions, "appends": appends} | self._ledger.to_state()
        outbox, moves_file = self._folder.outbox, self._out / AUDIENCES_FILE
        if engine.shard.roster.audiences:
            ensure_file(moves_file)

        def write() -> None:
            outbox.add(moves)
            self._folder.save(state, erased)
            finish_appends(appends, self._out, self._header)
            outbox.deliver(moves_file, self._ledger.key)
            self._service.model, self._service.status.erasures_completed = model, erased
            for done in requests:
                done.set_result(None)
            write_json(self._out / "summary.json", summary)
            if model.version != self._reported_version:
                write_report(self._out, stream_periods(model, held, engine.settings), summary)
                self._reported_version = model.version
            self._due = max(self._due, started + (time.monotonic() - started) / _COMMIT_SHARE)

        self._writing = on_a_thread(write)
