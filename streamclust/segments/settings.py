"""Settings of the learner."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from consumers.section import DAY, Duration, Section


class GraphSettings(Section):
    threshold: float = Field(0.8, gt=0, le=1)
    """Two sessions are similar if the Jaccard index of their page sets is at least this."""


class SegmentSettings(Section):
    count: Literal["auto"] | Annotated[int, Field(ge=2, le=100)] = "auto"
    """How many segments to find, the bounces included."""


class InterestSettings(Section):
    count: Literal["auto"] | Annotated[int, Field(ge=1, le=100)] = "auto"
    """How many interests to find."""


class ReconcileSettings(Section):
    method: Literal["projected", "dbscan"] = "projected"
    """The full run that segments are reconciled with."""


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
