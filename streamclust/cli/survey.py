"""Samples an input for `inspect`: how it is read, what is kept and what its events are."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.files.inputs import Inputs
from streamclust.columns.arrays import Ints
from streamclust.columns.distinct import Distinct
from streamclust.columns.strings import Strings
from streamclust.columns.text import either
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine.inputs import Ordered
from streamclust.engine.shard import Shard
from streamclust.errors import UserError
from streamclust.formats.catalog.usual import Kind
from streamclust.formats.decoder import Decoder
from streamclust.formats.events import METHODS, Events
from streamclust.formats.frames import AnyRecords
from streamclust.formats.values import ValueDecoder
from streamclust.runner.checks.fields import fields_of_records
from streamclust.runner.checks.observer import InputChecks
from streamclust.runner.checks.rules import describe_each
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.reconcile.actions import choose_actions
from streamclust.sessions.batch import Sessions
from streamclust.sessions.clicks import Clicks, in_time_order
from streamclust.sessions.features import Features, non_bounces
from streamclust.sessions.intake.channels import site_of
from streamclust.sessions.intake.filters import Intake
from streamclust.sessions.intake.pages import masked, name_pages
from streamclust.sessions.intake.requests import FILTER_REASONS, IGNORED, KEPT
from streamclust.sessions.intake.urls import split_urls
from streamclust.settings import Settings
from streamclust.settings.loader import overlay

_EXAMPLES = 5
_MERGING = {"ignore_case": True}, {"merge_slashes": True}


class Respelt(NamedTuple):
    """What a page would be called with each of the settings that merge spellings, and with both."""

    ignore_case: str
    merge_slashes: str
    both: str


class Survey:
    def __init__(self, source: str, settings: Settings) -> None:
        self.source, self.settings = source, settings
        self.input = settings.input  # With what reading found out, such as the order of dates.
        self.read = 0
        self.formats: dict[str, None] = {}
        # The input's field names for each role, such as time.
        self.fields: dict[str, dict[str, None]] = {}
        self.examples: list[tuple[str, ...]] = []  # Time, visitor, page, event and verdict.
        self.visitors: set[str] = set()
        self.dropped: Counter[str] = Counter()
        self.causes: dict[str, str] = {}  # An example for each reason in `dropped`.
        self.events: Counter[tuple[str, Kind]] = Counter()  # Those kept or ignored, by name.
        self.with_value: set[str] = set()  # The names of events that have had a value.
        self.outcomes = 0  # How many events are the outcome.
        self.pages: Counter[str] = Counter()  # The events on each page.
        self.views: Counter[str] = Counter()
        self.respelt: dict[str, Respelt] = {}
        self.sites: set[str] = set()  # Those that the records' own URLs are on.
        # By the site of a referrer that is not on the record's own, the pages that it names.
        self.referrers: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._clicks: list[Clicks] = []
        self._intake, self._features = Intake(settings), Features(settings)
        self._merging = [
            Intake(overlay(settings, {"pages": changes}))
            for changes in (*_MERGING, _MERGING[0] | _MERGING[1])
        ]
        self.checks = InputChecks(settings, self._intake)

    def add_layout(self, decoder: Decoder, records: AnyRecords) -> None:
        formats, fields = decoder.describe(records)
        self.formats.update(dict.fromkeys(formats))
        for role, names in fields.items():
            self.fields.setdefault(role, {}).update(dict.fromkeys(names))
        self.input = decoder.settings
        self.checks.note_fields(fields_of_records(decoder, records))

    def add_events(self, events: Events, unit: str) -> None:
        self.read += len(events) + len(events.rejected)
        for record, reason, detail in events.rejected:
            self.dropped[reason] += 1
            self.causes.setdefault(reason, f"{unit} {record}: {detail}")
        pages, verdicts, kinds = self._intake.explain(events)
        for code, reason in enumerate(FILTER_REASONS):
            if len(rows := np.flatnonzero(verdicts == code)):
                self.dropped[reason] += len(rows)
                self.causes.setdefault(reason, _cause(events, pages, reason, int(rows[0])))
        clicks, kept = self._intake.take(events).clicks, np.flatnonzero(verdicts == KEPT)
        self.checks.observe(events, clicks)
        self._clicks.append(clicks.compact())
        self.outcomes += int(describe_each(clicks, self._features).rows["converted"].sum())
        self.visitors.update(events.visitor.take(kept).to_list())
        self.views.update(filter(None, pages.take(kept[kinds[kept] == Kind.VIEW]).to_list()))
        self._add_names(events, kinds, np.flatnonzero(np.isin(verdicts, (KEPT, IGNORED))))
        self._add_pages(events, pages, kept)
        self._add_referrers(events, kept)
        self._add_examples(events, pages, verdicts)

    def actions(self) -> list[str]:
        """The events that a first reconcile of the sample's sessions would tell them apart by."""
        if not any(map(len, self._clicks)):
            return []
        settings, clicks = self.settings, in_time_order(Clicks.concat(self._clicks))
        shard = Shard(settings)
        closed = shard.sessionize(Ordered(clicks, int(clicks.rows["time"][-1]))).closed
        sessions = Sessions.concat([*closed, *shard.close_all()])
        visits, converted = non_bounces(sessions.features), sessions.rows["converted"]
        visitors = Vocabulary().add(sessions.visitors)
        chosen = choose_actions(sessions.counts, visitors, converted, visits, (), settings)
        return Traits.chosen(settings.segments.features, settings.features, chosen).actions

    def spellings(self) -> list[list[str]]:
        """The groups of pages that look like one. The busiest group and spelling come first."""
        groups = defaultdict(list)
        for page, _ in self.pages.most_common():
            groups[self.respelt[page].both].append(page)
        several = [group for group in groups.values() if len(group) > 1]
        return sorted(several, key=lambda group: -sum(self.pages[page] for page in group[1:]))

    def _add_names(self, events: Events, kinds: NDArray[np.int8], rows: Ints) -> None:
        methods = Strings.of(METHODS).take(np.where(kinds == Kind.REQUEST, events.method, 0))
        names = masked(either(events.event, methods).take(rows), self.settings.pages)
        self.events.update(zip(names.to_list(), map(Kind, kinds[rows].tolist()), strict=True))
        self.with_value.update(names.take(events.value[rows] > 0).to_list())

    def _add_pages(self, events: Events, pages: Strings, kept: Ints) -> None:
        self.pages.update(filter(None, pages.take(kept).to_list()))
        codes, names = Distinct.of(pages.take(kept))
        one_each = events.take(kept[np.unique(codes, return_index=True)[1]], [])
        merged = (intake.explain(one_each)[0].to_list() for intake in self._merging)
        for name, *spellings in zip(names.to_list(), *merged, strict=True):
            self.respelt[name] = Respelt(*spellings)

    def _add_referrers(self, events: Events, kept: Ints) -> None:
        own = either(split_urls(events.url.take(kept)).host, events.host.take(kept)).to_list()
        self.sites.update(map(site_of, filter(None, set(own))))
        referrers = split_urls(events.referrer.take(kept))
        pages = name_pages(referrers, self.settings.pages).to_list()
        for host, page, own_host in zip(referrers.host.to_list(), pages, own, strict=True):
            if host and site_of(host) != site_of(own_host):
                self.referrers[site_of(host)][page] += 1

    def _add_examples(self, events: Events, pages: Strings, verdicts: NDArray[np.int8]) -> None:
        for row in range(min(len(events), _EXAMPLES - len(self.examples))):
            time = str(np.datetime64(int(events.time[row]), "us")).replace("T", " ")
            visitor = self._intake.visitor_name(events.visitor.text(row))
            verdict = (*FILTER_REASONS, "kept")[verdicts[row]]
            event = masked(events.event.take(slice(row, row + 1)), self.settings.pages).text(0)
            self.examples.append(
                (time.removesuffix(".000000"), visitor, pages.text(row), event, verdict)
            )


def survey_files(source: str, files: list[Path], limit: int, settings: Settings) -> Survey:
    """Survey the first `limit` records of the files."""
    survey, inputs = Survey(source, settings), Inputs(files, settings.input)
    for chunk in filter(len, inputs):
        wanted = replace(chunk, records=chunk.records.take(slice(limit - survey.read)))
        survey.add_layout(wanted.decoder, wanted.records)
        survey.add_events(wanted.decode(), "line")
        if survey.read >= limit:
            return survey
    if inputs.cut_off:
        raise inputs.cut_off[0]
    return survey


def survey_topic(brokers: str, name: str, limit: int, settings: Settings) -> Survey:
    """Survey the newest `limit` records of a topic, in equal shares from its partitions."""
    from consumers.kafka.connect import connect

    values: list[bytes | None] = []
    with closing(connect(brokers, settings.kafka)) as cluster:
        topic = cluster.describe([name]).get(name)
        if topic is None:
            raise UserError(f"the topic {name} does not exist")
        ends = np.array(cluster.end_offsets(topic))
        starts = np.maximum(cluster.first_offsets(topic), ends - max(limit // topic.partitions, 1))
        with closing(cluster.reader(name, dict(enumerate(starts.tolist())))) as reader:
            # An open transaction holds the reader short of the end.
            seconds_left = settings.kafka.timeout / 1e6
            while (
                len(values) < limit
                and seconds_left > 0
                and (ends > [*reader.positions().values()]).any()
            ):
                fetched = reader.poll(0.5)
                values += [value for part in fetched.values() for value in part.values]
                seconds_left -= 0 if fetched else 0.5
    survey, decoder = Survey(name, settings), ValueDecoder(settings.input)
    for each, records in decoder.group(values[:limit])[0]:
        survey.add_layout(each, records)
    survey.add_events(decoder.decode(values[:limit]), "value")
    return survey


def _cause(events: Events, pages: Strings, reason: str, row: int) -> str:
    if reason == "crawler":
        return events.user_agent.text(row)[:200]
    if reason == "ignored":
        return "events.ignore has its name"
    if reason == "not_a_page":
        parts = METHODS[events.method[row]], str(events.status[row] or ""), pages.text(row)
        return " ".join(filter(None, parts))
    return f"{events.status[row]} " * (reason in ("redirect", "failed")) + pages.text(row)
