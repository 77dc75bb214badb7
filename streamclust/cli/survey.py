"""Samples an input for `inspect`: how it is read, what is kept and what to configure."""

import json
import re
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from consumers.files.inputs import Inputs
from streamclust.columns.strings import Strings
from streamclust.errors import UserError
from streamclust.formats.decoder import Decoder
from streamclust.formats.events import Events
from streamclust.formats.records import RawRecords
from streamclust.formats.values import ValueDecoder
from streamclust.sessions.intake.channels import site_of
from streamclust.sessions.intake.filters import Intake
from streamclust.sessions.intake.requests import FILTER_REASONS, KEPT
from streamclust.sessions.intake.urls import split_urls
from streamclust.settings import Settings
from streamclust.settings.input import InputSettings

_EXAMPLES = 5
_TEMPLATE_PAGES = 20  # So many pages that differ only in a number are worth a template.
_MAX_TEMPLATES = 5
_OWN_SHARE = 0.5  # A site with this share of the referrers is probably the user's own.


class Survey:
    def __init__(self, source: str, settings: Settings) -> None:
        self.source = source
        self.read = 0
        self.formats: dict[str, None] = {}
        # The input's field names for each role, such as time.
        self.fields: dict[str, dict[str, None]] = {}
        self.examples: list[tuple[str, ...]] = []  # Time, visitor, page, event and outcome.
        self.visitors: set[str] = set()
        self.pages: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self.causes: dict[str, str] = {}  # An example for each reason in `dropped`.
        self._input = settings.input
        self._intake = Intake(settings)
        self._referring_sites: Counter[str] = Counter()

    def add_layout(self, decoder: Decoder, records: RawRecords) -> None:
        formats, fields = decoder.describe(records)
        self.formats.update(dict.fromkeys(formats))
        for role, names in fields.items():
            self.fields.setdefault(role, {}).update(dict.fromkeys(names))
        self._input = decoder.settings

    def add_events(self, events: Events, unit: str) -> None:
        self.read += len(events) + len(events.rejected)
        for record, reason, detail in events.rejected:
            self.dropped[reason] += 1
            self.causes.setdefault(reason, f"{unit} {record}: {detail}")
        pages, verdicts, _ = self._intake.explain(events)
        for code, reason in enumerate(FILTER_REASONS):
            if len(rows := np.flatnonzero(verdicts == code)):
                self.dropped[reason] += len(rows)
                self.causes.setdefault(reason, _cause(events, pages, reason, int(rows[0])))
        kept = np.flatnonzero(verdicts == KEPT)
        self.visitors.update(events.visitor.take(kept).to_list())
        self.pages.update(filter(None, pages.take(kept).to_list()))
        hosts = split_urls(events.referrer).host.to_list()
        self._referring_sites.update(map(site_of, filter(None, hosts)))
        for row in range(min(len(events), _EXAMPLES - len(self.examples))):
            time = str(np.datetime64(int(events.time[row]), "us")).replace("T", " ")
            visitor = self._intake.visitor_name(events.visitor.text(row))
            outcome = (*FILTER_REASONS, "kept")[verdicts[row]]
            event = events.event.text(row)
            self.examples.append(
                (time.removesuffix(".000000"), visitor, pages.text(row), event, outcome)
            )

    def config(self) -> str:
        """TOML that reads the input as it was read here, with suggestions as comments."""
        chosen = self._input.model_dump(
            mode="json", exclude_defaults=True, exclude={"schema_registry"}
        )
        lines = ["[input]", *(f"{key} = {_toml(value)}" for key, value in chosen.items())]
        lines += [
            f"# {role} = {_toml(', '.join(names))}"
            for role, names in self.fields.items()
            if role in InputSettings.model_fields and role not in chosen
        ]
        lines += ["", "[pages]"]
        if templates := self._templates():
            lines.append(f"# templates = {_toml(templates)}")
        for site, count in self._referring_sites.most_common(1):
            if count >= _OWN_SHARE * self._referring_sites.total():
                lines.append(f"# own_hosts = {_toml([site])}")
        lines += ["# keep_parameters = []", "", "[filters]", '# exclude = ["/admin/*"]']
        return "\n".join(lines)

    def _templates(self) -> list[str]:
        pages = pl.Series(list(self.pages), dtype=pl.String)
        shapes = Counter(pages.str.replace_all(r"\d+", "{id}"))
        common = [shape for shape, count in shapes.most_common() if count >= _TEMPLATE_PAGES]
        valid = [shape for shape in common if re.fullmatch(r"/(?:[^{}]|\{id\})*", shape)]
        return valid[:_MAX_TEMPLATES]


def survey_files(source: str, files: list[Path], limit: int, settings: Settings) -> Survey:
    """Survey the first `limit` records of the files."""
    survey, inputs = Survey(source, settings), Inputs(files, settings.input)
    for chunk in filter(len, inputs):
        wanted = replace(chunk, records=chunk.records.take(slice(limit - survey.read)))
        survey.add_layout(wanted.decoder, wanted.records)
        survey.add_events(wanted.decode(), "line")
        if survey.read == limit:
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
    return f"{events.status[row]} " * (reason in ("redirect", "failed")) + pages.text(row)


def _toml(value: object) -> str:
    """JSON's strings and arrays are also TOML's, if whatever can't be printed is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
