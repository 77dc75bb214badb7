"""What a learner counts and remembers, beside its sessions and its Model."""

from collections import Counter
from dataclasses import dataclass, field

from streamclust.segments.commands import KINDS, Kind


@dataclass
class LearningState:
    """The learner's counts, and what it must remember from one reconcile to the next.

    The fields are stored under these names.
    """

    learnt: int = 0  # Sessions so far. A session's serial number is how many came before it.
    reconciled: int = 0  # What `learnt` was when the latest reconcile began.

    # Why a reconcile should start, outside the schedule, as soon as none is running.
    is_wanted: bool = False  # A command or an erasure asked for one.
    is_ending: bool = False  # The input has ended, so the Model must be brought up to date.

    # What is known of the latest reconcile.
    is_overruled: bool = False  # A pin came while it ran, so its Model must not be published.
    is_draft: bool = False  # It was a draft, so the end of the input needs a full one.
    proposed: bool = False  # It saw evidence for other segments, which the next may confirm.

    # A `LiveLearner` withholds the sessions from this serial number on, for its first Model.
    withheld_from: int | None = None
    is_gathering: bool = False  # Whether it waits for more of them before it fits that Model.
    is_behind: bool = False  # Whether its input is a backlog, on which it fits and publishes less.

    unsampled: int = 0  # Sessions that workers have only counted.
    # How many of those came just before the retained session with each serial number.
    gaps: dict[int, int] = field(default_factory=dict)

    erasures: int = 0
    erasures_completed: int = 0
    reconciles: int = 0
    failed_reconciles: int = 0
    drifts: int = 0
    # Sessions by label: those of the Model's profile, and those learnt since.
    sizes: dict[Kind, Counter[int]] = field(default_factory=lambda: {k: Counter() for k in KINDS})
