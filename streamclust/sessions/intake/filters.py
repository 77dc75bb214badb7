"""Turns events into clicks: it filters them, and names their pages, visitors and channels."""

import hmac
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Ints, Records
from streamclust.columns.distinct import Distinct
from streamclust.columns.strings import Strings
from streamclust.columns.text import has_text, only
from streamclust.formats.catalog import FORMATS
from streamclust.formats.catalog.usual import Kind
from streamclust.formats.events import METHODS, Events
from streamclust.sessions.clicks import CLICK, Clicks
from streamclust.sessions.intake import requests
from streamclust.sessions.intake.agents import CRAWLER, Agents, stated_devices
from streamclust.sessions.intake.channels import origins_of
from streamclust.sessions.intake.kinds import EventKinds
from streamclust.sessions.intake.pages import masked, name_pages, with_hosts
from streamclust.sessions.intake.requests import CHANGES, FILTER_REASONS, KEPT, Requests, mark
from streamclust.sessions.intake.urls import MAX_PAGE_BYTES, Parts, split_urls
from streamclust.sessions.patterns import fits, page_spellings
from streamclust.settings import Settings

_METHOD_NAMES = Strings.of(METHODS)


class Taken(NamedTuple):
    """The clicks that were made of a batch of events."""

    clicks: Clicks
    rows: Ints  # For each click, its row among the events. They ascend.
    dropped: dict[str, int]  # How many events each of `FILTER_REASONS` left out, if any.


class _Judged(NamedTuple):
    verdicts: NDArray[np.int8]  # By event, an index of `FILTER_REASONS`, or `KEPT`.
    urls: Distinct
    parts: Parts  # By distinct URL.
    is_caseless: Bools | None  # By distinct URL.
    pages: Strings  # By distinct URL. Empty if all its events are left out.
    kinds: NDArray[np.int8]  # By event, a `Kind`.
    names: Distinct | None  # The events' names, if any has one.
    agents: NDArray[np.int16] | None  # As from `Agents.kinds`.


class Intake:
    """Applies the filters to each event on its own. It may be shared between threads."""

    def __init__(self, settings: Settings) -> None:
        self._filters, self._pages, key = settings.filters, settings.pages, settings.privacy.key
        self._key = key.get_secret_value().encode() if key else None
        self._agents, self._requests = Agents(self._filters), Requests(self._filters)
        chosen = self._pages.ignore_case
        self._is_caseless = np.array(
            [it.ignores_case if chosen is None else chosen for it in FORMATS]
        )
        self.event_kinds = EventKinds(settings)

    def visitor_name(self, text: str) -> str:
        """What a visitor or user id is called in state and outputs."""
        if self._key is None or not text:
            return text
        return hmac.digest(self._key, text.encode(), "sha256")[:16].hex()

    def explain(self, events: Events) -> tuple[Strings, NDArray[np.int8], NDArray[np.int8]]:
        """For each event its page, an index of `FILTER_REASONS` or `KEPT`, and its `Kind`."""
        judged = self._judge(events)
        pages = name_pages(judged.parts, self._pages, judged.is_caseless).take(judged.urls.codes)
        return pages, judged.verdicts, judged.kinds

    def take(self, events: Events) -> Taken:
        judged = self._judge(events)
        rows = np.flatnonzero(judged.verdicts == KEPT)
        url_codes, kinds = judged.urls.codes.take(rows), judged.kinds.take(rows)
        clicks = np.zeros(len(rows), CLICK)
        clicks["time"], clicks["kind"] = events.time.take(rows), kinds
        if events.value.any():
            values = np.nan_to_num(events.value.take(rows))
            clicks["value"] = np.where(kinds == Kind.REFUND, 0, values)
        for field in ("sequence", "is_user_only"):
            if (column := getattr(events, field)).any():
                clicks[field] = column.take(rows)
        named = {
            "page": Distinct(url_codes, judged.pages),
            "visitor": self._ids(events.visitor, rows),
        }
        if judged.names or kinds.any():
            named["event"] = self._event_names(events, judged, rows)
        if has_text(events.category):
            codes, categories = Distinct.of(events.category.take(rows))
            short = only(categories, categories.lengths <= MAX_PAGE_BYTES)
            named["category"] = Distinct(codes, masked(short, self._pages))
        if has_text(events.user_id):
            named["user"] = self._ids(events.user_id, rows)
        for field, column in ("event_id", events.event_id), ("order", events.order_id):
            if has_text(column):
                ids = column.take(rows)
                clicks[field] = np.where(ids.end > ids.start, ids.hashes(), 0)
        if judged.agents is not None:
            clicks["device"] = judged.agents.take(rows)
        if has_text(events.device):
            unknown = np.flatnonzero(clicks["device"] == 0)
            clicks["device"][unknown] = stated_devices(events.device.take(rows.take(unknown)))
        clicks["channel"], campaigns = origins_of(
            events, rows, judged.parts, url_codes, self._pages
        )
        if campaigns:
            named["campaign"] = campaigns
        counts = [np.count_nonzero(judged.verdicts == code) for code in range(KEPT)]
        dropped = {FILTER_REASONS[code]: int(count) for code, count in enumerate(counts) if count}
        return Taken(_with_names(clicks, named), rows, dropped)

    def _judge(self, events: Events) -> _Judged:
        urls, is_caseless = self._distinct_urls(events)
        parts = split_urls(urls.texts)
        names = Distinct.of(events.event) if has_text(events.event) else None
        agents = self._agents.kinds(events.user_agent) if has_text(events.user_agent) else None
        is_named = names and events.event.lengths > 0
        verdicts = np.full(len(events), KEPT)
        kinds = np.full(len(events), Kind.VIEW, np.int8)
        if self._filters.enabled:
            verdicts = self._requests.verdicts(events, is_named, parts, urls.codes)
            kinds[CHANGES.take(events.method)] = Kind.REQUEST
            if agents is not None:
                mark(verdicts, agents >= CRAWLER, requests.CRAWLER)
        if names and is_named is not None:
            kinds = np.where(is_named, self.event_kinds.of(names, events.format), kinds)
            mark(verdicts, kinds == Kind.IGNORED, requests.IGNORED)
        in_use = np.zeros(urls.texts.size, np.bool_)
        in_use[urls.codes.compress(verdicts == KEPT)] = True
        pages = name_pages(Parts(*(only(part, in_use) for part in parts)), self._pages, is_caseless)
        if self._filters.include or self._filters.exclude:
            excluded = self._excluded(pages)
            mark(verdicts, excluded.take(urls.codes), requests.EXCLUDED)
            pages = only(pages, ~excluded)
        return _Judged(verdicts, urls, parts, is_caseless, pages, kinds, names, agents)

    def _distinct_urls(self, events: Events) -> tuple[Distinct, Bools | None]:
        """The URLs, and which of the distinct ones ignore letter case, if any does."""
        texts = with_hosts(events.url, events.host) if self._pages.keep_host else events.url
        codes, urls = Distinct.of(texts)
        is_caseless = self._is_caseless.take(events.format)
        if not is_caseless.any():
            return Distinct(codes, urls), None
        # Two servers in one batch may differ in this, so each URL is listed once for either kind.
        twice = urls.take(np.tile(np.arange(urls.size), 2))
        codes = np.where(is_caseless, codes + urls.size, codes)
        return Distinct(codes, twice), np.repeat([False, True], urls.size)

    def _event_names(self, events: Events, judged: _Judged, rows: Ints) -> Distinct:
        """A request is named by its method. A view has no name, unless that is all it has."""
        codes, names = judged.names or Distinct(np.zeros(len(events), np.int32), Strings.blank(1))
        kinds, has_page = judged.kinds.take(rows), events.url.lengths.take(rows) > 0
        codes = np.where((kinds == Kind.VIEW) & has_page, 0, codes.take(rows) + len(METHODS))
        codes = np.where(kinds == Kind.REQUEST, events.method.take(rows), codes)
        return Distinct(codes, Strings.concat([_METHOD_NAMES, masked(names, self._pages)]))

    def _ids(self, column: Strings, rows: Ints) -> Distinct:
        ids = Distinct.of(column.take(rows))
        return ids.renamed(self.visitor_name) if self._key else ids

    def _excluded(self, pages: Strings) -> Bools:
        excluded = fits(pages, page_spellings(self._filters.exclude))
        if self._filters.include:
            excluded |= ~fits(pages, page_spellings(self._filters.include))
        return excluded & (pages.lengths > 0)


def _with_names(clicks: Records, named: dict[str, Distinct]) -> Clicks:
    """Fill in the fields `named` with codes of one list of names."""
    every_text = Strings.concat([Strings.blank(1), *(each.texts for each in named.values())])
    names = Distinct.of(every_text)
    first = 1
    for field, (codes, texts) in named.items():
        clicks[field] = names.codes[first:].take(codes)
        first += texts.size
    return Clicks(clicks, names.texts)
