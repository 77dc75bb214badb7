"""The metrics, read from the engine at each scrape, so that a series ends with its subject."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from consumers.events import REJECTION_REASONS
from consumers.section import SECOND
from streamclust.daemon.access import Tally
from streamclust.daemon.service import MAX_WAITING_REQUESTS, Histogram, Service
from streamclust.engine import Engine
from streamclust.segments.lookups import Stats, stats
from streamclust.sessions.batch import ENDINGS
from streamclust.sessions.intake import FILTER_REASONS
from streamclust.sessions.watermarks import BEGINNING


def new_registry(service: Service, responses: Tally) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ServiceCollector(service, responses))
    ProcessCollector(registry=registry)
    return registry


class _ServiceCollector(Collector):
    def __init__(self, service: Service, responses: Tally) -> None:
        self._service, self._responses = service, responses

    def collect(self) -> list[Metric]:
        service = self._service
        with service.lock:
            learnt = stats(service.engine.learner)
            return [
                *_events(service.engine),
                *_sessions(service.engine, learnt),
                *_model(service, learnt),
                *_caps(service, learnt),
                *_daemon(service, self._responses),
            ]


def _events(engine: Engine) -> Iterator[Metric]:
    # Prometheus cannot see a rise from no series at all, so the outcomes start at 0.
    counts = engine.counts
    outcomes = dict.fromkeys((*FILTER_REASONS, *REJECTION_REASONS, "late"), 0) | counts.dropped
    accepted = counts.read - counts.dropped.total()
    yield _counter("events", "Records read.", outcome={"accepted": accepted, **outcomes})
    yield _counter(
        "events_discarded",
        "Accepted events that ended up in no session.",
        reason={"duplicate": 0, "erased": 0, **engine.shard.discarded},
    )
    yield _counter(
        "events_clamped", "Events from the future, given their receipt time.", counts.clamped
    )
    watermark = engine.watermarks.watermark
    age = None if watermark <= BEGINNING else time.time() - watermark / SECOND
    yield _gauge("watermark_age_seconds", "The wall clock minus the watermark.", age)


def _sessions(engine: Engine, learnt: Stats) -> Iterator[Metric]:
    yield _gauge("open_sessions", "Sessions open now.", engine.shard.sessionizer.open_sessions)
    yield _counter(
        "closed_sessions",
        "Sessions closed.",
        ended_by={ending: engine.shard.closed[ending] for ending in ENDINGS if ending != "open"},
    )
    yield _gauge("retained_sessions", "Closed sessions that are still known.", learnt.retained)
    yield _gauge("leaves", "Leaves of the CF-tree.", learnt.leaves)
    yield _gauge("components", "Components of the similarity graph.", learnt.components)
    yield _gauge(
        "largest_component_ratio",
        "The largest component's share of the retained sessions.",
        learnt.largest_component / max(learnt.retained, 1),
    )


def _model(service: Service, learnt: Stats) -> Iterator[Metric]:
    model = service.model
    yield _gauge("model_version", "The version of the Model in use.", model.version)
    yield _gauge("model_pinned", "1 while the Model is pinned.", model.pinned)
    yield _gauge(
        "segment_sessions",
        "Retained sessions in each segment.",
        segment={**learnt.segment_sizes, "none": learnt.unassigned},
    )
    names = GaugeMetricFamily("streamclust_segment_info", "Names.", labels=["segment", "name"])
    for segment, name in model.names("segment").items():
        names.add_metric([str(segment), name], 1)
    yield names
    yield _gauge(
        "interest_sessions", "Retained sessions in each interest.", interest=learnt.interest_sizes
    )
    yield _counter(
        "reconciles",
        "Reconciles that have ended.",
        outcome={"succeeded": learnt.reconciles, "failed": learnt.failed_reconciles},
    )
    yield _histogram(
        "reconcile_duration_seconds", "Time per reconcile.", service.status.reconcile_seconds
    )
    yield _gauge(
        "reconcile_agreement",
        "The adjusted Rand index of the online labels and the last reconcile's.",
        learnt.agreement,
    )
    yield _counter("drifts", "Changes in behaviour that called for a reconcile.", learnt.drifts)


def _caps(service: Service, learnt: Stats) -> Iterator[Metric]:
    settings, sessionizer = service.engine.settings, service.engine.shard.sessionizer
    caps = {
        "open_sessions": (sessionizer.open_sessions, settings.sessions.max_open),
        "open_events": (sessionizer.open_events, settings.sessions.max_open_events),
        "waiting_changes": (service.requests.qsize(), MAX_WAITING_REQUESTS),
        **learnt.caps,
    }
    used, limits = ({cap: pair[side] for cap, pair in caps.items()} for side in (0, 1))
    yield _gauge("cap_used", "How much of each bounded table or queue is in use.", cap=used)
    yield _gauge("cap_limit", "The bound of each table or queue.", cap=limits)


def _daemon(service: Service, responses: Tally) -> Iterator[Metric]:
    status = service.status
    yield _gauge("ready", "1 while /readyz succeeds.", status.not_ready is None)
    yield _gauge("lag_records", "Unread records of each owned partition.", partition=status.lag)
    yield _histogram(
        "assignment_delay_seconds",
        "Time from an event's receipt to its committed label.",
        status.assignment_delay_seconds,
    )
    pending = len(service.engine.shard.erasures) - status.erasures_completed
    yield _gauge("erasures_pending", "Erased ids that may still be in stored state.", pending)
    answered = CounterMetricFamily(
        "streamclust_http_responses", "HTTP responses.", labels=["route", "status"]
    )
    for (route, code), count in sorted(responses.copy().items()):
        answered.add_metric([route, str(code)], count)
    yield answered


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    value: float | None = None,
    **by_label: Mapping[Any, float],
) -> Metric:
    """One `value`, or a value for each member of one label. With neither, there is no series."""
    family = kind(f"streamclust_{name}", meaning, value=value, labels=list(by_label) or None)
    for values in by_label.values():
        for member, number in values.items():
            family.add_metric([str(member)], number)
    return family


_counter = partial(_family, CounterMetricFamily)
_gauge = partial(_family, GaugeMetricFamily)


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds = map(floatToGoString, [*histogram.bounds, np.inf])
    buckets = list(zip(bounds, np.cumsum(histogram.counts).tolist(), strict=True))
    return HistogramMetricFamily(f"streamclust_{name}", meaning, buckets, histogram.total)
