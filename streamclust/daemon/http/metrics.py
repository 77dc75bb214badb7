"""The Prometheus metrics.

They are read from the engines at each scrape, so the series of a segment or shard disappear when it
does.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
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

from streamclust.columns.durations import SECOND
from streamclust.daemon.http.access import ResponseCounts
from streamclust.engine.core import Engine
from streamclust.engine.roles import WorkerEngine
from streamclust.formats.events import REJECTION_REASONS
from streamclust.runner.checks.findings import CHECKS
from streamclust.runner.service import MAX_WAITING_REQUESTS, Histogram, Service, Status, View
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.queries import Stats, stats
from streamclust.segments.scorecard import Scorecard
from streamclust.sessions.batch import ENDINGS
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.sessions.intake.requests import FILTER_REASONS
from streamclust.visitors.roster import Roster


def new_registry(service: Service, responses: ResponseCounts) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ServiceCollector(service, responses))
    ProcessCollector(registry=registry)
    return registry


class _ServiceCollector(Collector):
    def __init__(self, service: Service, responses: ResponseCounts) -> None:
        self._service, self._responses = service, responses

    def collect(self) -> Iterable[Metric]:
        return self._service.read(self._collect)

    def _collect(self, view: View) -> Iterable[Metric]:
        service, families = self._service, dict[str, Metric]()
        for family in chain(_engines(service, view), _daemon(service, view, self._responses)):
            if families.setdefault(family.name, family) is not family:
                families[family.name].samples += family.samples
        return families.values()


def _engines(service: Service, view: View) -> Iterator[Metric]:
    """Each figure comes from the one instance that holds it, so sums count nothing twice."""
    # Counters are labelled by shard, because they move with it between workers. A worker's total
    # would jump at a rebalance, and look like a burst of traffic.
    for shard, engine in view.shards.items():
        assert isinstance(engine, WorkerEngine)
        share = _gauge("sample_ratio", "The share sent to the learner.", engine.sampler.share)
        for family in chain(_events(engine), _sessions(engine), [share]):
            for sample in family.samples:
                sample.labels["shard"] = str(shard)
            yield family
    if view.shards:
        yield from _visitors([engine.shard.roster for engine in view.shards.values()], service)
    is_on_kafka = service.directory.own is not None
    # A standby reports nothing, or its counters would jump from zero when it takes over.
    if service.role == "worker" or (is_on_kafka and service.status.not_ready):
        return
    if service.role == "all":
        yield from chain(_events(view.engine), _sessions(view.engine))
        yield from _visitors([view.engine.shard.roster], service)
    learnt = stats(view.engine.learner)
    yield from chain(_retained(service, learnt), _model(service, learnt))
    yield from _chance(service, view.engine.learner.scorecard)


def _events(engine: Engine) -> Iterator[Metric]:
    # Prometheus cannot see a rise from no series at all, so the outcomes start at 0.
    counts = engine.shard.counts
    rejected = {reason: counts.dropped[reason] for reason in (*REJECTION_REASONS, "late")}
    outcomes = dict.fromkeys(FILTER_REASONS, 0) | rejected | counts.dropped
    accepted = counts.read - counts.dropped.total()
    yield _counter("events", "Records read.", outcome={"accepted": accepted, **outcomes})
    yield _counter("events_rejected", "Records that went to the rejected output.", reason=rejected)
    yield _counter(
        "events_discarded",
        "Accepted events that ended up in no session.",
        reason={"duplicate": 0, "erased": 0, "no_view": 0, **engine.shard.sessions.discarded},
    )
    yield _counter(
        "events_clamped", "Events from the future, given their receipt time.", counts.clamped
    )
    yield _counter(
        "events_unchecked", "Late events kept, but too old to check for a repeat.", counts.unchecked
    )
    watermark = engine.shard.watermarks.watermark
    age = None if watermark <= BEGINNING else time.time() - watermark / SECOND
    yield _gauge("watermark_age_seconds", "The wall clock minus the watermark.", age)


def _sessions(engine: Engine) -> Iterator[Metric]:
    settings, sessionizer = engine.settings.sessions, engine.shard.sessions.sessionizer
    yield _gauge("open_sessions", "Sessions open now.", sessionizer.open_sessions)
    yield _counter(
        "closed_sessions",
        "Sessions closed.",
        ended_by={
            ending: engine.shard.sessions.closed[ending] for ending in ENDINGS if ending != "open"
        },
    )
    yield from _caps(
        open_sessions=(sessionizer.open_sessions, settings.max_open),
        open_events=(sessionizer.open_events, settings.max_open_events),
    )


def _visitors(rosters: Sequence[Roster], service: Service) -> Iterator[Metric]:
    """Sums over an instance's shards, so that an audience does not have a series for each."""
    records = sum(roster.records.size - 1 for roster in rosters)
    yield from _caps(
        visitor_records=(records, len(rosters) * service.settings.visitors.max_records)
    )
    members, held_out = Counter[str](), Counter[str]()
    for name, (inside, outside) in chain.from_iterable(it.sizes().items() for it in rosters):
        members[name] += inside
        held_out[name] += outside
    yield _gauge("audience_members", "Visitors in each audience.", audience=members)
    yield _gauge("audience_held_out", "Visitors in each control group.", audience=held_out)


def _retained(service: Service, learnt: Stats) -> Iterator[Metric]:
    yield _gauge("retained_sessions", "Closed sessions that are still known.", learnt.retained)
    yield _counter("unsampled_sessions", "Sessions counted, but not learnt.", learnt.unsampled)
    yield _gauge("leaves", "Leaves of the CF-tree.", learnt.leaves)
    yield _gauge("components", "Components of the similarity graph.", learnt.components)
    yield _gauge(
        "largest_component_ratio",
        "The largest component's share of the retained sessions.",
        learnt.largest_component / max(learnt.retained, 1),
    )
    erasures = service.erasure_count
    pending = erasures - service.status.erasures_completed
    yield _gauge("erasures_pending", "Erased ids that may still be in stored state.", pending)
    yield from _caps(
        **learnt.caps,
        erasures=(erasures, service.settings.privacy.max_erasures),
        waiting_changes=(service.requests.qsize(), MAX_WAITING_REQUESTS),
    )


def _model(service: Service, learnt: Stats) -> Iterator[Metric]:
    model = service.model
    yield _gauge("model_pinned", "1 while the Model is pinned.", model.pinned)
    yield _gauge(
        "segment_sessions",
        "Retained sessions in each segment.",
        segment={**learnt.segment_sizes, "none": learnt.unassigned},
    )
    counted = {n: learnt.counted_sizes[n] for n in learnt.segment_sizes}
    unassigned = learnt.counted_sizes[UNASSIGNED]
    ended = learnt.counted_sizes.total() - sum(counted.values()) - unassigned
    yield _gauge(
        "segment_counted_sessions",
        "Sessions in each segment, retained or not, over all the days that have totals.",
        segment={**counted, "none": unassigned, "ended": ended},
    )
    names = GaugeMetricFamily("streamclust_segment_info", "Names.", labels=["segment", "name"])
    for segment, name in model.names("segment").items():
        names.add_metric([str(segment), name], 1)
    yield names
    kinds = [notice.kind for notice in model.notices]
    yield _gauge(
        "model_notices",
        "Named ids that have ended, and the last few bursts.",
        about={kind: kinds.count(kind) for kind in ("ended", "burst")},
    )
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


def _chance(service: Service, scorecard: Scorecard) -> Iterator[Metric]:
    is_fitted, scores = service.model.chance is not None, scorecard.scores().items()
    yield _gauge("chance_fitted", "1 while the Model gives a chance of converting.", is_fitted)
    yield _gauge(
        "chance_auc",
        "How well the chance after so many views ranked the latest sessions.",
        views={views: score.auc for views, score in scores if score.auc is not None},
    )
    yield _gauge(
        "chance_calibration_ratio",
        "Their conversions over the sum of their chances.",
        views={views: it.converted / it.expected for views, it in scores if it.auc is not None},
    )
    yield _gauge(
        "chance_scored_sessions",
        "How many sessions those two rest on.",
        views={views: score.sessions for views, score in scores},
    )


def _caps(**caps: tuple[int, int]) -> Iterator[Metric]:
    """The metrics of bounded tables and queues, each given as its use and its limit."""
    used, limits = ({cap: pair[side] for cap, pair in caps.items()} for side in (0, 1))
    yield _gauge("cap_used", "How much of each bounded table or queue is in use.", cap=used)
    yield _gauge("cap_limit", "The bound of each table or queue.", cap=limits)


def _daemon(service: Service, view: View, responses: ResponseCounts) -> Iterator[Metric]:
    status = service.status
    yield _gauge(
        "ready", "1 while /readyz succeeds.", role={service.role: status.not_ready is None}
    )
    yield _gauge("model_version", "The version of the Model in use.", service.model.version)
    yield _gauge("shards", "The shards of a group with workers.", len(service.directory.shards))
    yield _gauge("owned_shards", "The shards that this worker holds.", len(view.shards))
    yield _lag(status)
    standing = Counter(finding.check for finding in service.checks.standing)
    yield _gauge(
        "input_findings",
        "Signs that the input is not what the settings mean. The log has the cause of each.",
        # Only an instance that reads the input has a lag, and only it can tell.
        check={check: standing[check] for check in CHECKS if status.lag},
    )
    yield _gauge(
        "inbox_lag_records",
        "Unread internal records of each owned shard, or of the learner.",
        inbox={
            shard if service.role == "worker" else "learner": lag
            for shard, lag in status.inbox_lag.items()
        },
    )
    yield _histogram(
        "assignment_delay_seconds",
        "Time from an event's receipt to its committed label.",
        status.assignment_delay_seconds,
    )
    answered = CounterMetricFamily(
        "streamclust_http_responses", "HTTP responses.", labels=["route", "status"]
    )
    for (route, code), count in sorted(responses.copy().items()):
        answered.add_metric([route, str(code)], count)
    yield answered


def _lag(status: Status) -> Metric:
    meaning = "Unread records of each owned partition."
    if not (locate := status.locate_partition):
        return _gauge("lag_records", meaning, partition=status.lag)
    family = GaugeMetricFamily("streamclust_lag_records", meaning, labels=["topic", "partition"])
    for number, lag in status.lag.items():
        family.add_metric(list(map(str, locate(number))), lag)
    return family


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    value: float | None = None,
    **by_label: Mapping[Any, float],
) -> Metric:
    """A metric with one `value`, or a value for each key of one label, or else no series."""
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
