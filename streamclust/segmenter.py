"""The whole engine in the caller's process."""

import json
import logging
import operator
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any, Self

import polars as pl

from streamclust.engine import answers
from streamclust.engine.answer_index import NotIndexed
from streamclust.engine.answer_types import Assigned, Visitor
from streamclust.engine.core import Engine, stored_settings
from streamclust.engine.inputs import Change, Define, EndOfInput, Erase, Input, Ordered, Outputs
from streamclust.engine.shard import Shard
from streamclust.errors import UserError
from streamclust.formats.events import Events, Rejection
from streamclust.formats.values import ValueDecoder, events_from_frame
from streamclust.output.export import session_frames, with_current_labels
from streamclust.output.funnel import funnel_frame
from streamclust.output.groups import groups_frame
from streamclust.output.moves import plain_moves
from streamclust.output.schema import labelled_frame
from streamclust.output.summary import file_periods, reported_measures
from streamclust.report.notebook import Report
from streamclust.report.page import render
from streamclust.report.periods import Periods
from streamclust.report.wording import counted
from streamclust.runner.actions import Actions
from streamclust.runner.archive import Archive
from streamclust.runner.audiences import AudienceStatus
from streamclust.runner.checks.fields import fields_of_json
from streamclust.runner.delivery import SortedDelivery, prepare
from streamclust.runner.driver import Driver
from streamclust.runner.rejections import Rejections
from streamclust.runner.service import Service
from streamclust.runner.state_folder import StateFolder, carry_out, read_state
from streamclust.segments.commands import KINDS, Command, Kind, Pin, ReconcileNow, Rename, Unpin
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.learner import Learner
from streamclust.segments.learner_kinds import DraftingLearner, FrozenLearner, PacedLearner
from streamclust.segments.profiles.totals import Totals
from streamclust.segments.reconcile.job import ReconcileJob
from streamclust.sessions.clicks import in_time_order
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import State, decode, encode
from streamclust.visitors.control import Control
from streamclust.visitors.selection import Selection

log = logging.getLogger(__name__)

type EventsLike = Iterable[Mapping[str, Any]] | pl.DataFrame  # Or a pandas frame.
type PathName = str | PathLike[str]
type SettingsLike = Mapping[str, Any] | PathName | None

KEPT_SESSIONS = 1_000_000


class Segmenter:
    """Turns events into labelled sessions, with no broker or server.

    `settings` is a config file, or has its keys, dotted or nested. `read` takes files, and
    `process` takes events as dicts or the rows of a Polars or pandas frame, in any format that
    `replay` knows. Each call sorts its own events, and calls should come in time order. The same
    calls always give the same results. Threads may share a `Segmenter`: their calls take turns.

    The newest `keep_sessions` closed sessions stay in memory, even when the learner no longer
    retains them, for `sessions`, `label`, `visitors`, `segments`, `interests` and `report`.

    >>> segmenter = Segmenter({"sessions.gap": "10m"})
    >>> click = {"visitor_id": "v1", "timestamp": "2026-01-05T10:00:00Z", "url": "/"}
    >>> segmenter.process([click, {**click, "url": "/sale"}]).height
    0
    >>> segmenter.visitor("v1")["provisional"]
    True
    >>> segmenter.finish()["pages"].to_list()
    [['/', '/sale']]
    """

    def __init__(
        self, settings: SettingsLike = None, *, keep_sessions: int = KEPT_SESSIONS
    ) -> None:
        if keep_sessions < 0:
            raise UserError("keep_sessions is a number of sessions, 0 or more")
        if settings is None or isinstance(settings, Mapping):
            self._settings = load_settings(base=settings or {})
        else:
            self._settings = load_settings(Path(settings).expanduser())
        self._begin(self._new_engine(PacedLearner))
        self._archive = Archive(keep_sessions)
        self._known: list[Any] = []  # How far each file has been read.
        self._lock = threading.Lock()
        self.rejected: list[Rejection] = []
        """The malformed and too late events of the last `process` or `read`.

        Each has its index in the call, or its line in the file that its detail names.
        """

    def read(self, paths: PathName | Iterable[PathName], *, final: bool = True) -> pl.DataFrame:
        """Replay files, folders or patterns. Returns their sessions, labelled by the final Model.

        With `final=False`, sessions that may go on in the next file stay open. What was read before
        is skipped. A call that fails or is interrupted changes nothing.
        """
        try:
            from streamclust.replay.in_memory import read_files
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("consumers."):
                raise
            raise UserError(
                "read needs streamclust's package `consumers`, which a module of yours with that "
                "name hides: rename yours, or give the events to process"
            ) from error
        listed = [paths] if isinstance(paths, str | PathLike) else paths
        with self._changing():
            kind = type(self._engine.learner)
            # A replay has a learner of its own kind, so it works on a copy of the engine.
            replaying = self._copy(self._engine, kind if self.is_frozen else DraftingLearner)
            read = read_files(replaying, listed, self._known, final=final)
            driver = self._copy(replaying.service.engine, kind)
            driver.service.checks = replaying.service.checks
            self._driver, self._known, self.rejected = driver, read.known, read.rejected
            self._new_moves.append(read.moves)
            self._archive.add(read.batches, self._engine.learner)
        return read.rows

    def process(self, events: EventsLike) -> pl.DataFrame:
        """Learn from events. Returns the sessions that they closed, labelled as they closed."""
        decoded, fields = self._decode(events)
        if len(decoded.rejected) > 1 and not len(decoded):
            raise UserError(f"no event could be read; the first: {decoded.rejected[0].detail}")
        with self._changing():
            prepared, delivery = prepare(decoded, self._engine), SortedDelivery(self._engine)
            self.rejected = prepared.rejected
            delivery.add(prepared)
            closed = self._step(Ordered(in_time_order(prepared.clicks), delivery.settle()))
            # The learner puts a reconcile off while few sessions have come. Without this, a
            # small site that is fed once a day would not get its daily one.
            learner = self._engine.learner
            if isinstance(learner, PacedLearner) and learner.is_overdue:
                self._step(ReconcileNow())
            checks = self._driver.service.checks
            checks.observe(decoded, prepared.clicks)
            checks.note_fields(fields)
            checks.log_new()
        causes = Rejections()
        causes.add(prepared.rejected)
        if warning := causes.warning(prepared.counts.read):
            log.warning("%s", warning)
        return closed

    def finish(self) -> pl.DataFrame:
        """Close and return the open sessions, and reconcile over all that are retained."""
        with self._changing():
            self._driver.service.checks.log_new(is_complete=True)
            return self._step(EndOfInput(close_sessions=True))

    def visitor(self, visitor_id: str | int) -> Visitor | None:
        """The answer of `GET /v1/visitors/{id}`, or `None` for an unknown visitor."""
        with self._lock:
            service = self._service
            name = service.stored_name(str(visitor_id))
            try:
                return service.glance(answers.visitor_in, name)
            except NotIndexed:
                return service.look_up(answers.find, [name])[0]

    def assign(self, events: EventsLike) -> Assigned:
        """The answer of `POST /v1/assign`: labels for these events alone. It learns nothing."""
        decoded, _ = self._decode(events)
        with self._lock:
            return answers.assign(self._engine, self._engine.learner.model, decoded)

    def describe(self) -> dict[str, Any]:
        """The segments and interests, as in `segments.json`."""
        return self._engine.learner.model.describe()

    def summary(self) -> dict[str, Any]:
        """The counts of records and sessions, as in `summary.json`."""
        with self._lock:
            return self._engine.summary()

    def sessions(self, *, control: float | None = None, experiment: str = "") -> pl.DataFrame:
        """The closed sessions with the ids and names of the current Model, as `export` has them.

        `control` marks that share of the visitors as a control group, drawn for each `experiment`.
        """
        group = _control_group(control, experiment)
        with self._lock:
            shard, closed = self._engine.shard, self._archive.view(self._engine.learner)
        return pl.concat(session_frames(shard, closed.batches(), closed.model, group))

    def visitors(
        self,
        *,
        audience: str | None = None,
        segment: int | None = None,
        interest: int | None = None,
        where: str | None = None,
        control: float | None = None,
        experiment: str = "",
    ) -> pl.DataFrame:
        """Each visitor's latest labels, record and audiences, as `export` has them.

        Visitors must meet all that is given: be members of the `audience`, have that `segment` or
        `interest` in their latest session, and meet the rule `where`.
        """
        selection = Selection(audience, segment, interest, where)
        group = _control_group(control, experiment)
        with self._lock:
            return pl.concat(self._actions.export("visitors", group, selection))

    def count(self, where: str) -> int:
        """How many visitors meet a rule now. It saves nothing."""
        with self._lock:
            return self._actions.count(Selection(where=where))["matching"]

    def audiences(self) -> list[AudienceStatus]:
        """Each audience with its size and its lift, as in `GET /v1/audiences`."""
        with self._lock:
            return self._actions.audiences()

    def define_audience(
        self, name: str, when: str, *, control: float = 0, public: bool = False
    ) -> None:
        """Add or replace an audience, whose rule applies at once to the visitors already known.

        `control` is the share to hold out. Another rule or share starts the lift afresh.
        """
        with self._changing():
            self._actions.define_audience(name, when, control, public)

    def remove_audience(self, name: str) -> None:
        """Remove an audience with its lift. All its members leave it."""
        with self._changing():
            self._actions.remove_audience(name)

    @property
    def moves(self) -> pl.DataFrame:
        """Who entered or left an audience in the last call that gave input or made a change.

        `load` counts as such a call, and `save` does not.
        """
        return pl.concat(self._moves or [plain_moves([])])

    def label(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that earlier calls returned, with the ids and names of the current Model.

        They are found by `session_id`, and keep their order and their other columns. A session that
        is erased or no longer kept gets nulls.
        """
        labelled = with_current_labels(pl.DataFrame(rows), self.sessions())
        if unknown := labelled["model_version"].null_count():
            log.warning(
                "%s got no labels: erased, not from this Segmenter, or older than keep_sessions "
                "reaches",
                counted(unknown, "row"),
            )
        return labelled

    def segments(self) -> pl.DataFrame:
        """A row for each segment, with its size, conversion, value and means in `sessions`."""
        return groups_frame(self._figures()[0].describe(), "segment")

    def interests(self) -> pl.DataFrame:
        """A row for each interest, as in `segments`."""
        return groups_frame(self._figures()[0].describe(), "interest")

    def funnel(self, *, by_segment: bool = False) -> pl.DataFrame:
        """A row for each step of the funnel, with how many of `sessions` reached it."""
        return funnel_frame(self._figures()[0].describe(), by_segment=by_segment)

    def report(self, *, height: int = 800) -> Report:
        """The page about `sessions`. A notebook shows it `height` pixels high."""
        periods, summary = self._figures()
        return Report(render(periods.describe(), summary, periods.saved()), height)

    def history(self) -> list[dict[str, Any]]:
        """The Models that `rollback` can go back to, oldest first."""
        with self._lock:
            return self._engine.learner.history()

    def rename(self, label: int, name: str, *, kind: Kind = "segment") -> None:
        """Give a segment or an interest a lasting name. An empty one brings back the generated."""
        if kind not in KINDS:
            raise UserError(f"kind is 'segment' or 'interest', not {kind!r}")
        self._obey(Rename(kind, operator.index(label), name))

    def reconcile(self) -> None:
        """Fit a new Model to the retained sessions now, and leave the open ones open."""
        self._obey(ReconcileNow())

    def pin(self) -> None:
        """Keep the current Model until `unpin`. Sessions are still retained meanwhile."""
        self._obey(Pin())

    def unpin(self) -> None:
        """Let the Model change again."""
        self._obey(Unpin())

    def rollback(self, version: int) -> None:
        """Go back to a Model that `history` lists, and pin it."""
        self._obey(Pin(operator.index(version)))

    def erase(self, ids: str | int | Iterable[str | int]) -> int:
        """Remove visitors or users for good. Returns how many of the ids had sessions.

        A state folder has them until the next `save` to it.
        """
        listed = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        chosen = list(dict.fromkeys(filter(None, (str(it) for it in listed if it is not None))))
        with self._changing():
            self._refuse_if_frozen()
            if not chosen:
                return 0
            archived = self._archive.activity([*map(self._driver.service.stored_name, chosen)])
            return self._actions.erase_together([chosen], [archived])[0]["known"]

    @property
    def is_frozen(self) -> bool:
        """Whether it only labels, by a Model that was learnt elsewhere."""
        return isinstance(self._engine.learner, FrozenLearner)

    def frozen(self) -> Self:
        """A new `Segmenter` that labels by the current Model and learns nothing, as `--frozen`."""
        with self._lock:
            twin = copy(self)
            twin._freeze(_state_of(self._engine))
        twin._lock = threading.Lock()
        return twin

    def save(self, folder: PathName) -> None:
        """Write a state folder that `load` and the commands' `--state` can read."""
        self._refuse_if_frozen()
        with self._lock, StateFolder(Path(folder)) as state:
            state.save_engine(self._engine, {**(state.load() or {}), "known": self._known})

    @classmethod
    def load(
        cls,
        folder: PathName,
        settings: SettingsLike = None,
        *,
        frozen: bool = False,
        keep_sessions: int = KEPT_SESSIONS,
    ) -> Self:
        """Continue from a state folder, under `settings`, or else those that it was saved with.

        A folder does not store `input` and `privacy`, so pass the settings if you have set those.
        With `frozen`, take only its Model and its erasures, as the method `frozen` does.
        """
        segmenter, state = cls(settings, keep_sessions=keep_sessions), read_state(Path(folder))
        if settings is None:  # The defaults would remove its audiences, and their lift with them.
            segmenter._settings = stored_settings(state["engine"])
        if frozen:
            segmenter._freeze(state["engine"])
            return segmenter
        engine = segmenter._new_engine(PacedLearner)
        segmenter._begin(engine, engine.restore(state["engine"]))
        segmenter._archive = Archive(keep_sessions, engine.learner.learnt)
        segmenter._known = state.get("known", [])
        return segmenter

    @property
    def _engine(self) -> Engine:
        return self._driver.service.engine

    def _new_engine(self, learner: type[Learner]) -> Engine:
        return Engine(Shard(self._settings), learner(self._settings))

    @property
    def _service(self) -> Service:
        """Nothing here can be undone by a crash, so the engine's own Model is the one to show."""
        self._driver.service.model = self._engine.learner.model
        return self._driver.service

    @property
    def _actions(self) -> Actions:
        return Actions(self._service, self._apply)

    def _begin(self, engine: Engine, job: ReconcileJob | None = None) -> None:
        """Take over an engine, and bring its audiences into line with the settings."""
        outputs = engine.step(engine.configured_audiences() or Define({}))
        self._driver = Driver(Service(engine), job)
        self._moves = [plain_moves(outputs.moves)]
        self._new_moves: list[pl.DataFrame] = []  # Those that `moves` has yet to show.

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the lock, and set `moves`. Any that a failed call made go with the next call's."""
        with self._lock:
            yield
            self._moves, self._new_moves = self._new_moves, []

    def _copy(self, engine: Engine, learner: type[Learner]) -> Driver:
        """A driver for an engine that goes on from this one, with that kind of learner."""
        copied = self._new_engine(learner)
        job = copied.restore(_state_of(engine))
        return Driver(Service(copied), job)

    def _freeze(self, state: State) -> None:
        """Begin again, with only the Model and the erasures of an engine's state."""
        engine = self._new_engine(FrozenLearner)
        engine.start_from(state)
        self._begin(engine)
        self._archive, self._known, self.rejected = Archive(self._archive.limit), [], []

    def _refuse_if_frozen(self) -> None:
        if self.is_frozen:
            raise UserError(
                "a frozen Segmenter only labels: do this with the one that learns, and freeze again"
            )

    def _obey(self, command: Command) -> None:
        self._refuse_if_frozen()
        with self._changing():
            self._apply(command)

    def _apply(self, change: Change) -> None:
        try:
            self._keep(carry_out(self._driver, change))
        finally:
            if isinstance(change, Erase):
                self._archive.erase(self._engine.erasures)

    def _figures(self) -> tuple[Periods, dict[str, Any]]:
        """The figures and the summary that a replay of `sessions` would write."""
        with self._lock:
            learner, summary = self._engine.learner, self._engine.summary()
            closed, measures = self._archive.view(learner), reported_measures(learner)
        totals = Totals()
        for batch in closed.batches():
            totals.add_labelled(batch, measures)
        source = "the Segmenter's sessions"
        return file_periods(closed.model, totals, self._settings, source=source), summary

    def _decode(self, events: EventsLike) -> tuple[Events, Iterable[str]]:
        """The events, and the names of their fields."""
        settings = self._settings.input
        if hasattr(events, "columns"):
            frame = pl.DataFrame(events)
            return events_from_frame(frame, settings), frame.columns
        values = [json.dumps(event, default=str).encode() for event in events]
        return ValueDecoder(settings).decode(values), fields_of_json(values)

    def _step(self, given: Input) -> pl.DataFrame:
        closed = self._keep(self._driver.step(given) + self._driver.settle(must_fit=False))
        shard = self._engine.shard
        batches = closed or [shard.no_sessions()]
        return pl.concat(labelled_frame(batch, shard.features.names) for batch in batches)

    def _keep(self, outputs: list[Outputs]) -> list[Labelled]:
        if moves := [moves for each in outputs for moves in each.moves]:
            self._new_moves.append(plain_moves(moves))
        closed = [batch for each in outputs for batch in each.closed]
        self._archive.add(closed, self._engine.learner)
        return closed


def _control_group(share: float | None, experiment: str) -> Control | None:
    if share is not None and not 0 < share < 1:
        raise UserError("control takes a share between 0 and 1, such as 0.1")
    if experiment and share is None:
        raise UserError("experiment needs control")
    return Control(share, experiment) if share else None


def _state_of(engine: Engine) -> State:
    """The state as a folder would give it back, which shares no array with the engine."""
    return decode(encode(engine.to_state()))
