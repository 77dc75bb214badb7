"""One replay, from files to the output folder."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from consumers.files.chunks import Position
from consumers.files.inputs import Inputs
from streamclust.columns.durations import SECOND
from streamclust.engine.core import Engine
from streamclust.engine.inputs import Outputs
from streamclust.engine.shard import Shard
from streamclust.errors import UserError
from streamclust.output.ledger import Ledger, replacing
from streamclust.output.outbox import Outbox, append_rows, ensure_file
from streamclust.output.sinks import (
    AUDIENCES,
    AUDIENCES_FILE,
    SESSIONS,
    RowKind,
    move_rows,
    row_files,
)
from streamclust.output.summary import (
    csv_header,
    file_periods,
    write_json,
    write_report,
)
from streamclust.output.tables import Rows, TableWriter
from streamclust.replay.feeding import Progress
from streamclust.replay.paths import is_ours
from streamclust.replay.playback import Playback
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.runner.state_folder import StateFolder, read_state
from streamclust.segments.learner import Learner
from streamclust.segments.learner_kinds import DraftingLearner, FrozenLearner, PacedLearner
from streamclust.segments.profiles.totals import Totals
from streamclust.settings import Settings
from streamclust.state.encoding import State
from streamclust.visitors.audiences import Moves


@dataclass(frozen=True)
class ReplayOptions:
    """What `replay`'s options ask for."""

    files: list[Path]
    out: Path
    state: Path | None = None
    final: bool = False
    sessions_only: bool = False
    frozen: bool = False
    as_recorded: bool = False
    serve: bool = False

    @property
    def learns(self) -> bool:
        return not (self.sessions_only or self.frozen)

    def learner(self, settings: Settings) -> Learner:
        if not self.learns:
            return FrozenLearner(settings)
        return (PacedLearner if self.as_recorded or self.serve else DraftingLearner)(settings)


class AudienceFigures(NamedTuple):
    """An audience's size after a run, and how many times it was entered and left during it."""

    members: int
    held_out: int
    entered: int
    left: int


class ReplayResult(NamedTuple):
    summary: dict[str, Any]
    description: dict[str, Any] | None
    cut_off: list[UserError]  # Archives of which only the start could be read.
    warning: str | None  # That this run rejected too many of its records.
    findings: list[str]  # The signs that the input can't be what was meant.
    audiences: dict[str, AudienceFigures]  # Including any that this run has removed.
    waited: int  # Rows of `audiences.jsonl` that earlier commands had left in the outbox.


class _FileSink:
    """Writes each kind of row that has a file. The files appear when `stack` closes cleanly."""

    def __init__(self, paths: dict[RowKind, Path], outbox: Outbox | None, stack: ExitStack) -> None:
        self._outbox = outbox
        files = reversed(paths.items())  # The stack closes the last one first.
        self._writers = {kind: stack.enter_context(TableWriter(path)) for kind, path in files}

    def write(self, kind: RowKind, batches: Iterable[Rows]) -> None:
        if kind is AUDIENCES and self._outbox:
            self._outbox.add(batches)
        for rows in batches if kind in self._writers else ():
            self._writers[kind].write(rows)


class Replay:
    """Replaces the outputs first and then the state, so a killed run can simply be repeated.

    Only `audiences.jsonl` is written after the state, since its rows can't be taken back.
    """

    def __init__(
        self, options: ReplayOptions, settings: Settings, folder: StateFolder | None = None
    ) -> None:
        self._options, self._settings, self._folder = options, settings, folder
        self._stored: State = (folder and folder.load()) or {}
        if not (folder or options.as_recorded):
            # Only a later run could repeat these clicks, and without state there is none.
            sessions = settings.sessions.model_copy(update={"remembered_events": 0})
            settings = settings.model_copy(update={"sessions": sessions})
        if options.sessions_only and not (folder or options.serve or settings.audiences):
            visitors = settings.visitors.model_copy(update={"max_records": 0})
            settings = settings.model_copy(update={"visitors": visitors})
        self._engine = Engine(Shard(settings), options.learner(settings))
        job = self._engine.restore(self._stored["engine"]) if self._stored else None
        if options.frozen and options.state:
            self._engine.start_from(read_state(options.state)["engine"])
        self.service = Service(self._engine)
        self._playback = Playback(
            Driver(self.service, job),
            options.out,
            self._count_moves,
            final=options.final or not folder,
            as_recorded=options.as_recorded,
            is_served=options.serve,
        )
        self._sessions_file = options.out / f"sessions.{settings.output.format}"
        # What the outputs cover: records by what became of them, sessions summed up, and the number
        # of sessions that were written without being summed up.
        self._tally, self._totals, self._uncounted = Counter[str](), Totals(), 0
        self._moves_file = options.out / AUDIENCES_FILE
        self._ledger: Ledger | None = None
        self._entered, self._left = Counter[str](), Counter[str]()

    def run(self, progress: Progress) -> ReplayResult:
        options = self._options
        options.out.mkdir(parents=True, exist_ok=True)
        known = [Position(*position) for position in self._stored.get("known", [])]
        files = Inputs(options.files, self._settings.input, known if self._folder else None)
        waited = self._folder.outbox.count() if self._folder else 0
        if self._folder:
            header = partial(csv_header, self._engine.shard)
            ledger = self._ledger = Ledger(self._stored, self._sessions_file, header)
            self._tally, self._totals, self._uncounted = (
                ledger.tally,
                ledger.totals,
                ledger.uncounted,
            )
            with ledger.adding() as staging:
                self._write_rows(files, staging, progress)
            self._stored |= {**ledger.to_state(), "known": files.known}
        else:
            with replacing(self._sessions_file, self._settings.sessions.gap / SECOND) as into:
                self._write_rows(files, into, progress)
            stale = self._moves_file
            if not self._settings.audiences and stale.is_file() and is_ours(stale):
                stale.unlink()
        summary, description = self._describe()
        self.save()
        self._playback.log_unchecked()
        warning = self._playback.rejection_warning()
        findings = [each.message for each in self.service.checks.findings(is_complete=True)]
        audiences = self._audience_figures()
        return ReplayResult(
            summary, description, list(files.cut_off), warning, findings, audiences, waited
        )

    def _write_rows(self, files: Inputs, into: Path, progress: Progress) -> None:
        """Write this run's rows to the folder `into`, and add them to the counts."""
        options, before = self._options, self._engine.tally()
        paths = row_files(into / self._sessions_file.name)
        if self._settings.audiences and not self._folder:
            paths[AUDIENCES] = into / AUDIENCES_FILE
        with ExitStack() as stack:
            sink = _FileSink(paths, self._folder.outbox if self._folder else None, stack)
            for table, labelled, measures in self._playback.sessions(files, sink, progress):
                sink.write(SESSIONS, [table])
                if options.sessions_only and not self._folder:  # No report will need the totals.
                    self._uncounted += len(table)
                else:
                    self._totals.add_labelled(labelled, measures)
        self._tally.update(self._engine.tally())
        self._tally.subtract(before)

    def save(self, outputs: Sequence[Outputs] = ()) -> None:
        """Store the state and write its moves. `outputs` are of the changes made since `run`."""
        folder, ledger = self._folder, self._ledger
        if self._engine.shard.roster.audiences:
            ensure_file(self._moves_file)
        if not (folder and ledger):
            append_rows(self._moves_file, move_rows(outputs))
            return
        folder.outbox.add(move_rows(outputs))
        state = {**self._stored, "engine": self._engine.to_state()}
        folder.save(state, self._engine.learner.erasures_completed)
        folder.outbox.deliver(self._moves_file, ledger.key, may_repeat=ledger.has_unknown_rows)

    def _count_moves(self, batches: list[Moves]) -> None:
        for moves in batches:
            self._entered[moves.audience] += int(moves.entered.sum())
            self._left[moves.audience] += int((~moves.entered).sum())

    def _audience_figures(self) -> dict[str, AudienceFigures]:
        tallies = self._engine.shard.roster.tallies()
        sizes = {name: (it.members, it.held_out) for name, it in tallies.items()}
        return {
            name: AudienceFigures(*sizes.get(name, (0, 0)), self._entered[name], self._left[name])
            for name in sorted({*sizes, *self._left})
        }

    def _describe(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Write the summary and, unless nothing was clustered, the Model's description."""
        out, learner = self._options.out, self._engine.learner
        sessions = self._uncounted + self._totals.sessions
        summary = {**self._engine.summary(self._tally), "sessions": sessions}
        write_json(out / "summary.json", summary)
        if self._options.sessions_only:
            for stale in ("segments.json", "report.html"):
                (out / stale).unlink(missing_ok=True)
            return summary, None
        self.service.change(learner.daily.show_instead, self._totals)
        periods = file_periods(learner.model, self._totals, self._settings, self._uncounted)
        return summary, write_report(out, periods, summary)
