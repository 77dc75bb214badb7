"""Turns events into clicks: it filters them, and names their pages, visitors and channels."""

import hmac
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Ints, Records
from streamclust.columns.distinct import Distinct
from streamclust.columns.scan import EQUALS
from streamclust.columns.strings import Strings
from streamclust.columns.text import has_text, holds, only
from streamclust.formats.events import Events
from streamclust.sessions.clicks import CLICK, Clicks
from streamclust.sessions.intake.agents import CRAWLER, Agents
from streamclust.sessions.intake.channels import (
    DIRECT,
    campaigns,
    referred_channels,
    tagged_channels,
)
from streamclust.sessions.intake.pages import masked, name_pages, with_hosts
from streamclust.sessions.intake.urls import Parts, extension_code, has_extension, split_urls
from streamclust.sessions.patterns import fits
from streamclust.settings.intake import FilterSettings, PageSettings, PrivacySettings

# An event that is left out is counted under the first of these reasons that applies.
FILTER_REASONS = ("crawler", "static", "redirect", "failed", "excluded")
_CRAWLER, _STATIC, _REDIRECT, _FAILED, _EXCLUDED, KEPT = np.arange(6, dtype=np.int8)

_BY_STATUS = np.full(1000, KEPT)
_BY_STATUS[300:400], _BY_STATUS[304], _BY_STATUS[400:] = _REDIRECT, KEPT, _FAILED


class Taken(NamedTuple):
    """The clicks that were made of a batch of events."""

    clicks: Clicks
    rows: Ints  # For each click, its row among the events. They ascend.
    dropped: dict[str, int]  # How many events each of `FILTER_REASONS` left out, if any.


class _Judged(NamedTuple):
    verdicts: NDArray[np.int8]  # By event, an index of `FILTER_REASONS`, or `KEPT`.
    urls: Distinct
    parts: Parts  # By distinct URL.
    pages: Strings  # By distinct URL. Empty if all its events are left out.
    events: Distinct | None  # The events' names, with an empty one for a page view.
    kinds: NDArray[np.int16] | None  # As from `Agents.kinds`.


class Intake:
    """Applies the filters to each event on its own. It may be shared between threads."""

    def __init__(
        self, filters: FilterSettings, pages: PageSettings, privacy: PrivacySettings
    ) -> None:
        self._filters, self._pages = filters, pages
        self._key = privacy.key.get_secret_value().encode() if privacy.key else None
        self._agents = Agents(filters)
        self._static = np.fromiter(map(extension_code, filters.static_extensions), np.uint64)
        self._views = set(map(_bare, pages.view_events))

    def visitor_name(self, text: str) -> str:
        """What a visitor or user id is called in state and outputs."""
        if self._key is None or not text:
            return text
        return hmac.digest(self._key, text.encode(), "sha256")[:16].hex()

    def explain(self, events: Events) -> tuple[Strings, NDArray[np.int8]]:
        """For each event its page, and an index of `FILTER_REASONS` or `KEPT`."""
        judged = self._judge(events)
        return name_pages(judged.parts, self._pages).take(judged.urls.codes), judged.verdicts

    def take(self, events: Events) -> Taken:
        judged = self._judge(events)
        rows = np.flatnonzero(judged.verdicts == KEPT)
        url_codes = judged.urls.codes.take(rows)
        clicks = np.zeros(len(rows), CLICK)
        clicks["time"], clicks["value"] = events.time.take(rows), events.value.take(rows)
        named = {
            "page": Distinct(url_codes, judged.pages),
            "visitor": self._ids(events.visitor, rows),
        }
        if judged.events:
            codes, names = judged.events
            named["event"] = Distinct(codes.take(rows), masked(names, self._pages))
        if has_text(events.user_id):
            named["user"] = self._ids(events.user_id, rows)
        if has_text(events.event_id):
            ids = events.event_id.take(rows)
            clicks["event_id"] = np.where(ids.end > ids.start, ids.hashes(), 0)
        if judged.kinds is not None:
            clicks["device"] = judged.kinds.take(rows)
        if has_text(events.referrer):
            hosts = Distinct(judged.urls.codes, judged.parts.host)
            clicks["channel"] = referred_channels(events, rows, hosts, self._pages.own_hosts)
        if len(with_query := np.flatnonzero(holds(judged.parts.query, EQUALS).take(url_codes))):
            queries = judged.parts.query.take(url_codes.take(with_query))
            tagged = tagged_channels(queries)
            clicks["channel"][with_query[tagged != DIRECT]] = tagged[tagged != DIRECT]
            named["campaign"] = campaigns(queries, self._pages).placed(with_query, len(rows))
        counts = [np.count_nonzero(judged.verdicts == code) for code in range(KEPT)]
        dropped = {FILTER_REASONS[code]: int(count) for code, count in enumerate(counts) if count}
        return Taken(_with_names(clicks, named), rows, dropped)

    def _judge(self, events: Events) -> _Judged:
        texts = with_hosts(events.url, events.host) if self._pages.keep_host else events.url
        urls = Distinct.of(texts)
        parts = split_urls(urls.texts)
        has_names = has_text(events.event)
        names = Distinct.of(events.event).renamed(self._event_name) if has_names else None
        kinds = self._agents.kinds(events.user_agent) if has_text(events.user_agent) else None
        verdicts = np.full(len(events), KEPT)
        if self._filters.enabled:
            verdicts = _BY_STATUS.take(events.status)
            is_static = has_extension(parts.path, self._static).take(urls.codes)
            if names:
                is_static &= (names.texts.lengths == 0).take(names.codes)
            _mark(verdicts, is_static, _STATIC)
            if kinds is not None:
                _mark(verdicts, kinds >= CRAWLER, _CRAWLER)
        in_use = np.zeros(urls.texts.size, np.bool_)
        in_use[urls.codes.compress(verdicts == KEPT)] = True
        pages = name_pages(Parts(*(only(part, in_use) for part in parts)), self._pages)
        if self._filters.include or self._filters.exclude:
            excluded = self._excluded(pages)
            _mark(verdicts, excluded.take(urls.codes), _EXCLUDED)
            pages = only(pages, ~excluded)
        return _Judged(verdicts, urls, parts, pages, names, kinds)

    def _event_name(self, name: str) -> str:
        return "" if _bare(name) in self._views else name

    def _ids(self, column: Strings, rows: Ints) -> Distinct:
        ids = Distinct.of(column.take(rows))
        return ids.renamed(self.visitor_name) if self._key else ids

    def _excluded(self, pages: Strings) -> Bools:
        excluded = fits(pages, self._filters.exclude)
        if self._filters.include:
            excluded |= ~fits(pages, self._filters.include)
        return excluded & (pages.lengths > 0)


def _mark(verdicts: NDArray[np.int8], rows: Bools, reason: np.int8) -> None:
    """Give `rows` this reason, unless they have one that comes earlier in `FILTER_REASONS`."""
    np.minimum(verdicts, KEPT - rows * (KEPT - reason), out=verdicts)


def _with_names(clicks: Records, named: dict[str, Distinct]) -> Clicks:
    """Fill in the fields `named` with codes of one list of names."""
    every_text = Strings.concat([Strings.blank(1), *(each.texts for each in named.values())])
    names = Distinct.of(every_text)
    first = 1
    for field, (codes, texts) in named.items():
        clicks[field] = names.codes[first:].take(codes)
        first += texts.size
    return Clicks(clicks, names.texts)


@lru_cache(maxsize=4096)
def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
