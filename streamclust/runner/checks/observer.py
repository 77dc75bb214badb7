"""Watches the events of one run, and says when they can't be what was meant."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.formats.events import Events
from streamclust.report.wording import counted
from streamclust.runner.checks.fields import UnmatchedFields
from streamclust.runner.checks.findings import Finding
from streamclust.runner.checks.rules import UnmatchedOrders, UnmatchedRules, describe_each
from streamclust.runner.checks.traffic import EqualTimes, NoViews, OneVisitor
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.features import Features
from streamclust.sessions.intake.filters import Intake
from streamclust.settings import Settings

log = logging.getLogger(__name__)

_SAMPLE = 500  # Shares are estimated from about so many rows of a batch.
_LARGE_BATCH, _MAX_UNSAMPLED = 2000, 200_000  # In events.
_LEAST_LOGGED = 20  # A few events are somebody's first try, and get no advice in the log.
_BAD_VALUE_STANDS = 100_000  # For so many events after the last, while more may come.


class InputChecks:
    """Finds mistakes in the settings and the input, in bounded memory.

    That something matches nothing is true of every event given. Only one thread at a time may call
    its methods, but any may read `standing`.

    >>> from streamclust.formats.values import ValueDecoder
    >>> from streamclust.settings.loader import load_settings
    >>> settings = load_settings(pairs=["features.outcome.event=Purchase"])
    >>> order = b'{"visitor_id": "v1", "timestamp": 1767607200, "event": "purchase"}'
    >>> checks = InputChecks(settings, Intake(settings))
    >>> checks.observe(ValueDecoder(settings.input).decode([order]))
    >>> [finding.respelt for finding in checks.findings(is_complete=True)]
    [{'event': ('purchase',)}]
    """

    def __init__(self, settings: Settings, intake: Intake) -> None:
        self._intake, self._features = intake, Features(settings)
        self._rules = UnmatchedRules(settings.features, self._features)
        self._orders = UnmatchedOrders(settings)
        self._fields = UnmatchedFields(settings.input)
        self._views, self._visitors, self._times = NoViews(), OneVisitor(), EqualTimes()
        self._random = np.random.default_rng(0)
        self._read = self._unsampled = self._bad_values = self._last_bad_value = 0
        self._logged: set[tuple[str, str]] = set()
        self.standing: list[Finding] = []  # As of the last `log_new`.

    def note_fields(self, names: Iterable[str]) -> None:
        """Take the names of the records' fields, from an iterator that is read only if need be."""
        self._fields.add_names(names)

    def observe(self, events: Events, clicks: Clicks | None = None) -> None:
        """`clicks` are those made of `events`, if the caller has them at hand."""
        self._read += len(events) + len(events.rejected)
        self._fields.add(events)
        if not len(events):
            return
        self._times.add(events)
        self._count_bad_values(events)
        if clicks is None and any(it.is_waiting for it in (self._rules, self._orders, self._views)):
            clicks = self._intake.take(events).clicks
        if clicks is not None:
            self._rules.add(clicks)
            self._orders.add(clicks)
            self._views.add(events, clicks)
        self._sample_visitors(events, clicks)

    def findings(self, *, is_complete: bool) -> list[Finding]:
        """What is wrong with the events so far. While more may come, it takes more to be sure."""
        return [
            *self._fields.findings(is_complete),
            *self._times.findings(is_complete),
            *self._visitors.findings(is_complete),
            *self._views.findings(is_complete),
            *self._rules.findings(is_complete),
            *self._orders.findings(is_complete),
            *self._value_findings(is_complete),
        ]

    def log_new(self, *, is_complete: bool = False) -> None:
        """Log the findings that have not been logged before, and update `standing`."""
        if self._read >= _LEAST_LOGGED:
            self.standing = self.findings(is_complete=is_complete)
        for finding in self.standing:
            if (key := (finding.check, finding.setting)) not in self._logged:
                self._logged.add(key)
                log.warning("%s", finding.message)

    def _sample(self, count: int) -> tuple[Ints, int]:
        """One row at random from each run of rows, and the length of a run."""
        run = max(count // _SAMPLE, 1)
        return np.arange(count // run) * run + self._random.integers(run, size=count // run), run

    def _sample_visitors(self, events: Events, clicks: Clicks | None) -> None:
        scale = 1.0
        if len(events) >= _LARGE_BATCH:
            # A sample also stands for the batches skipped before it, which are few among all read.
            self._unsampled += len(events)
            if self._unsampled < min(self._read // 4, _MAX_UNSAMPLED):
                return
            scale, self._unsampled = self._unsampled / len(events), 0
        rows, run = self._sample(len(events if clicks is None else clicks))
        if clicks is None:
            self._visitors.add(self._intake.take(events.take(rows, [])).clicks, round(run * scale))
        else:
            self._visitors.add(clicks.take(rows), round(run * scale))

    def _count_bad_values(self, events: Events) -> None:
        if len(bad := np.flatnonzero(np.isnan(events.value))):
            clicks = self._intake.take(events.take(bad[self._sample(len(bad))[0]], [])).clicks
            if count := int(describe_each(clicks, self._features).rows["converted"].sum()):
                self._bad_values, self._last_bad_value = self._bad_values + count, self._read

    def _value_findings(self, is_complete: bool) -> Iterator[Finding]:
        is_recent = self._read - self._last_bad_value < _BAD_VALUE_STANDS
        if self._bad_values and (is_complete or is_recent):
            yield Finding(
                "bad_value",
                f"The value of at least {counted(self._bad_values, 'outcome event')} is no number, "
                "and counts as 0. Set input.value to the field with the amount, or send a number.",
            )
