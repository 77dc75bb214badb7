"""Settings of the learner."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from streamclust.cluster.methods import MethodName
from streamclust.columns.durations import DAY, MINUTE
from streamclust.settings.section import Duration, OneOrMore, Section


class GraphSettings(Section):
    threshold: float = Field(0.8, gt=0, le=1)
    """Two sessions are similar if the Jaccard index of their page sets is at least this."""


class SegmentSettings(Section):
    count: Literal["auto"] | Annotated[int, Field(ge=2, le=100)] = "auto"
    """How many segments to find, the bounces included."""

    features: dict[str, Annotated[float, Field(ge=0, le=10)]] = Field({})
    """Weights of the features to cluster on: `{device = 0.5, "products/pages" = 1}`. They add to
    or replace a weight of 1 for `pages`, `dwell`, `revisits/pages` and each counter; 0 drops one.
    """

    actions: Literal["auto"] | OneOrMore = "auto"
    """The events, by exact name, of which a segment's sessions may have any or none. `auto` chooses
    up to six, and `[]` none."""

    max_leaves: int = Field(2500, ge=16, le=4000)
    """The most leaves in the CF-tree."""

    publish_every: Duration = Field(15 * MINUTE, gt=0)
    """Live, the event time between Models learnt online, if enough sessions have closed."""


class InterestSettings(Section):
    count: Literal["auto"] | Annotated[int, Field(ge=1, le=100)] = "auto"
    """How many interests to find."""


class ReconcileSettings(Section):
    method: MethodName = "projected"
    """The full run that segments are reconciled with."""

    eps: PositiveFloat | None = None
    """The radius for `dbscan` and `optics`, in standard deviations. Unset, it is chosen."""

    min_samples: PositiveInt | None = None
    """The sessions within `eps` of a core one. Unset, it is 1% of them, and at least 10."""

    on_drift: bool = True
    """Whether a change in behaviour starts a reconcile early."""


class RetentionSettings(Section):
    age: Duration = Field(7 * DAY, gt=0)
    """Sessions older than this, in event time, are forgotten at the next reconcile."""

    sessions: PositiveInt = 1_000_000
    """So are all but this many of the newest."""


class LearnerSettings(Section):
    graph: GraphSettings = GraphSettings()
    segments: SegmentSettings = SegmentSettings()
    interests: InterestSettings = InterestSettings()
    reconcile: ReconcileSettings = ReconcileSettings()
    retention: RetentionSettings = RetentionSettings()
