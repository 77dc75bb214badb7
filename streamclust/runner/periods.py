"""The figures of a running engine, for any period."""

from streamclust.output.summary import stream_periods
from streamclust.report.periods import Periods
from streamclust.runner.service import Service
from streamclust.segments.queries import held_totals


def read_periods(service: Service) -> Periods:
    """They are of this moment. The lock is held only to copy the retained sessions' totals."""
    model, held = service.read(lambda view: (view.model, held_totals(view.engine.learner)))
    return stream_periods(model, held, service.settings)
