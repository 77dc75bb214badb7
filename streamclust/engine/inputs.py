"""What an engine is given in one step, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamclust.columns.arrays import Codes, Ints
from streamclust.columns.strings import Strings
from streamclust.formats.events import Events, Rejection
from streamclust.segments.commands import Command
from streamclust.segments.labelling.labels import Labelled, Relabelled
from streamclust.segments.live_learner import Stage
from streamclust.segments.model import Model
from streamclust.segments.profiles.totals import Totals
from streamclust.segments.reconcile.job import ReconcileJob, Reconciliation
from streamclust.sessions.batch import Sessions
from streamclust.sessions.blocks import Block
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.erasures import Erasure
from streamclust.sessions.event_time.watermarks import BEGINNING, END
from streamclust.sessions.forwarding import Forwarded
from streamclust.settings.features import FeatureSettings
from streamclust.visitors.audiences import Definition, Moves


class Arrivals(NamedTuple):
    """Events of a live input, in the order in which they arrived."""

    events: Events
    partition: Codes  # Of each event. Partitions are numbered from 0, and a `Tick` declares them.
    received: int = END  # By our own wall clock, or `END` if the time of arrival is unknown.


class CaughtUp(NamedTuple):
    """Which partitions have been read to their end, at a time by the wall clock."""

    partitions: tuple[bool, ...]
    at: int


class Ordered(NamedTuple):
    """Clicks that replay has filtered and put in time order."""

    clicks: Clicks
    newest: int  # The time that the input has reached. Stray times in the future don't count.
    # No click dated before this will follow, so late sessions that ended earlier can close now.
    complete_before: int = BEGINNING


class Routed(NamedTuple):
    """The blocks of clicks that workers have read for one shard.

    In the outputs, a rejection's `record` is the index of the click among those of all the blocks.
    """

    blocks: Sequence[Block]


class ShardReport(NamedTuple):
    """A shard's progress, as sent to the learner. It counts from when the shard was created."""

    shard: int
    tally: dict[str, int]  # As from `Shard.tally`.
    closed: int  # Sessions that it has sent, whole or in totals.
    erasures_completed: int
    erasures: int = 0  # How many erasures the shard has been given, completed or not.


class Closed(NamedTuple):
    """Sessions from `Shard.sessionize` or from workers, for the learner."""

    sessions: Sessions
    reports: Sequence[ShardReport] = ()
    features: FeatureSettings | None = None  # The worker's, which may not be the learner's.
    # The `lasting_ids` that a worker's records have for them. With `None`, no record counts them.
    recorded: Codes | None = None
    now: int = 0  # In a replay, the shard's time when they had closed.
    unsampled: Sequence[Totals] = ()  # Of the sessions that workers have published themselves.


class Sample(NamedTuple):
    """Sets the share of a worker's closed sessions that go to the learner.

    Below 1, what is for the learner is held back. If this input says to `send`, it comes out.
    """

    share: float
    send: bool


class Published(NamedTuple):
    """A Model from the learner, for a worker."""

    model: Model
    features: FeatureSettings | None = None  # The learner's, which may not be the worker's.
    audiences: Mapping[str, Definition] = {}  # All that there are.


class Unrecorded(NamedTuple):
    """Sessions that closed before there were any records, for their visitors' records."""

    sessions: Sessions

    @property
    def visitors(self) -> Strings:
        return self.sessions.visitors

    def take(self, rows: Ints) -> Unrecorded:
        return Unrecorded(self.sessions.take(rows))


class Define(NamedTuple):
    """Adds or changes audiences, or removes those that are given as `None`.

    Like any step, it then has the stale audiences judged. So one with no changes does only that.
    """

    audiences: Mapping[str, Definition | None]


class Tick(NamedTuple):
    """Which of the partitions are idle, and the wall time since the tick before."""

    idle: tuple[bool, ...]
    elapsed_us: int
    lagging: tuple[int, ...] = ()  # The partitions whose producers are far behind the others.


class Reconciled(NamedTuple):
    """The result of running `Outputs.job`. It is `None` if even expiring old sessions failed."""

    result: Reconciliation | None


class Withhold(NamedTuple):
    """Tells a learner with no Model what to do next about publishing its sessions."""

    stage: Stage


class Backlog(NamedTuple):
    """Tells a daemon's learner that its input has fallen far behind, or has caught up again."""

    is_behind: bool


class Erase(NamedTuple):
    """Asks the engine to forget some visitors or users."""

    erasures: tuple[Erasure, ...]


class EndOfInput(NamedTuple):
    """Asks for a last reconcile. The open sessions are closed first, or left for more input."""

    close_sessions: bool


type ShardInput = Arrivals | Routed | CaughtUp | Tick  # What `Shard.step` takes.
type Change = Command | Define | Erase  # What an operator may ask for.
type Correction = Relabelled | Unrecorded  # What the learner tells the records.
type Input = (
    ShardInput
    | Forwarded
    | Ordered
    | Closed
    | Published
    | Reconciled
    | Withhold
    | Backlog
    | Sample
    | Correction
    | EndOfInput
    | Change
)


class Divided(NamedTuple):
    """What becomes of a worker's closed sessions."""

    unsampled: Sequence[Labelled] = ()  # For the worker to publish.
    sampled: Sequence[Labelled] = ()  # For the learner. They may have closed in earlier steps.
    totals: Sequence[Totals] = ()  # For the learner too, of the unsampled ones.


@dataclass
class Outputs:
    """Everything that one step produced."""

    models: list[Model] = field(default_factory=list)  # These must be stored before the rest.
    closed: list[Labelled] = field(default_factory=list)
    changes: list[Labelled] = field(default_factory=list)  # Sessions whose visitor's label changed.
    rejected: list[Rejection] = field(default_factory=list)  # Malformed, or too late.
    moves: list[Moves] = field(default_factory=list)  # Into and out of audiences.
    corrections: list[Correction] = field(default_factory=list)  # For the shards, in roles.
    forwarded: list[Clicks] = field(default_factory=list)  # For a worker to send to their shards.
    divided: Divided = field(default_factory=Divided)
    job: ReconcileJob | None = None  # To be run on any thread, and answered with `Reconciled`.
