"""From events to clicks: what is left out, and what the rest are called."""

import hashlib
import hmac
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.arrays import Codes, Ints, Records
from consumers.events import Events
from consumers.strings import Strings
from consumers.text import either
from consumers.vocabulary import Vocabulary
from streamclust.sessions.agents import CRAWLER, Agents
from streamclust.sessions.clicks import CLICK, NO_NAME, Clicks, new_vocabulary
from streamclust.sessions.intake_settings import FilterSettings, PageSettings, PrivacySettings
from streamclust.sessions.pages import fits, name_pages
from streamclust.sessions.traffic import DIRECT, campaigns, referred_channels, tagged_channels
from streamclust.sessions.urls import Parts, extension_code, has_extension, split_urls

# A record is counted under the first that applies.
FILTER_REASONS = ("crawler", "static", "redirect", "failed", "excluded")
_CRAWLER, _STATIC, _REDIRECT, _FAILED, _EXCLUDED, _KEPT = np.arange(6, dtype=np.int8)

_BY_STATUS = np.full(1000, _KEPT)
_BY_STATUS[300:400], _BY_STATUS[304], _BY_STATUS[400:] = _REDIRECT, _KEPT, _FAILED


class Taken(NamedTuple):
    clicks: Clicks
    rows: Ints  # The row among the events of each click, ascending.
    dropped: dict[str, int]  # By those of `FILTER_REASONS` that applied.


class Intake:
    """Judges each event by itself alone. May be shared between threads."""

    def __init__(
        self, filters: FilterSettings, pages: PageSettings, privacy: PrivacySettings
    ) -> None:
        self._filters, self._pages = filters, pages
        self._key = privacy.key.get_secret_value().encode() if privacy.key else None
        self._agents = Agents(filters)
        self._static = np.array(
            [extension_code(name) for name in filters.static_extensions], np.uint64
        )
        self._views = {"", *map(_bare, pages.view_events)}

    def visitor_name(self, text: str) -> str:
        """What a visitor or user id is called in state and outputs."""
        if self._key is None or not text:
            return text
        return hmac.digest(self._key, text.encode(), hashlib.sha256)[:16].hex()

    def take(self, events: Events) -> Taken:
        names = new_vocabulary()
        parts = split_urls(events.url)
        event = self._event_codes(events.event, names)
        kinds = self._agents.kinds(events.user_agent) if _has_text(events.user_agent) else None
        verdicts = np.full(len(events), _KEPT)
        if self._filters.enabled:
            verdicts = _BY_STATUS.take(events.status)
            verdicts[has_extension(parts.path, self._static) & (event == NO_NAME)] = _STATIC
            if kinds is not None:
                verdicts[kinds >= CRAWLER] = _CRAWLER
        rows = np.flatnonzero(verdicts == _KEPT)

        parts = Parts(*(part.take(rows) for part in parts))
        if _has_text(events.host):
            parts = parts._replace(host=either(parts.host, events.host.take(rows)))
        clicks = np.zeros(len(rows), CLICK)
        clicks["time"], clicks["value"], clicks["event"] = (
            events.time[rows],
            events.value[rows],
            event[rows],
        )
        clicks["page"] = self._page_codes(parts, names)
        clicks["visitor"] = self._id_codes(events.visitor.take(rows), names)
        if _has_text(events.user_id):
            clicks["user"] = self._id_codes(events.user_id.take(rows), names)
        if _has_text(events.event_id):
            ids = events.event_id.take(rows)
            clicks["event_id"] = np.where(ids.end > ids.start, ids.hashes(), 0)
        if kinds is not None:
            clicks["device"] = kinds[rows]
        self._add_traffic(clicks, parts, events.referrer.take(rows), names)

        taken = Clicks(clicks, names.names)
        if self._filters.include or self._filters.exclude:
            is_excluded = self._excluded(names.names)[clicks["page"]]
            verdicts[rows[is_excluded]] = _EXCLUDED
            taken, rows = taken.take(~is_excluded).compact(), rows[~is_excluded]
        counts = {
            reason: np.count_nonzero(verdicts == code) for code, reason in enumerate(FILTER_REASONS)
        }
        return Taken(taken, rows, {reason: int(count) for reason, count in counts.items() if count})

    def _event_codes(self, events: Strings, names: Vocabulary) -> Codes:
        if not _has_text(events):
            return np.zeros(events.size, np.int32)
        distinct = Vocabulary()
        codes = distinct.add(events)
        spelled = ("" if _bare(name) in self._views else name for name in distinct.names.to_list())
        return names.add(Strings.of(spelled))[codes]

    def _page_codes(self, parts: Parts, names: Vocabulary) -> Codes:
        return names.add(name_pages(parts, self._pages))

    def _id_codes(self, ids: Strings, names: Vocabulary) -> Codes:
        if self._key is None:
            return names.add(ids)
        distinct = Vocabulary()
        codes = distinct.add(ids)
        return names.add(Strings.of(map(self.visitor_name, distinct.names.to_list())))[codes]

    def _add_traffic(
        self, clicks: Records, parts: Parts, referrers: Strings, names: Vocabulary
    ) -> None:
        if _has_text(referrers):
            sources = split_urls(referrers).host
            clicks["channel"] = referred_channels(sources, parts.host, self._pages.own_hosts)
        rows = np.flatnonzero(parts.query.lengths > len("gclid="))
        if len(rows):
            queries = parts.query.take(rows)
            tagged = tagged_channels(queries)
            clicks["channel"][rows[tagged != DIRECT]] = tagged[tagged != DIRECT]
            clicks["campaign"][rows] = names.add(campaigns(queries))

    def _excluded(self, names: Strings) -> NDArray[np.bool_]:
        excluded = fits(names, self._filters.exclude)
        if self._filters.include:
            excluded |= ~fits(names, self._filters.include)
        excluded[NO_NAME] = False  # An event without a page.
        return excluded


def _has_text(column: Strings) -> bool:
    return len(column.data) > 0 and bool((column.end > column.start).any())


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()) or name
