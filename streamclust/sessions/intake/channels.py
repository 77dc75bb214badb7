"""Where a click came from: its channel and campaign."""

import re
from collections.abc import Iterable
from functools import lru_cache, partial
from urllib.parse import unquote_plus

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Ints
from streamclust.columns.distinct import Distinct
from streamclust.columns.scan import AMPERSAND
from streamclust.columns.strings import Strings
from streamclust.columns.text import has_text, only, parameter
from streamclust.formats.events import Events
from streamclust.sessions.clicks import CHANNELS
from streamclust.sessions.intake.pages import masked
from streamclust.sessions.intake.urls import MAX_PAGE_BYTES, split_urls
from streamclust.settings.intake import PageSettings

DIRECT, SEARCH, SOCIAL, EMAIL, PAID, REFERRAL = range(len(CHANNELS))

_AD_CLICK_IDS = ("gclid", "gbraid", "wbraid", "dclid", "msclkid", "ttclid")
_MEDIA = {
    PAID: re.compile(r"cp[acmv]|ppc|paid.*|display|banner|retargeting|ads?"),
    EMAIL: re.compile(r"e[-_ ]?mail|newsletter"),
    SOCIAL: re.compile(r"social.*|sm|organic[-_ ]social"),
    SEARCH: re.compile(r"organic|search|seo"),
    REFERRAL: re.compile(r"referral|affiliates?|partner"),
}
_COUNTRY = r"(\.com?)?(\.\w\w)?"
_SOURCES = {
    EMAIL: re.compile(
        r"(web)?mail\..*|outlook\..*|.*\.mail\..*|com\.google\.android\.gm|newsletter|e-?mail"
    ),
    SEARCH: re.compile(
        rf"(\w+\.)?search\..*|com\.google\.android\.googlequicksearchbox|((m|cn|encrypted)\.)?"
        rf"(google|bing|yahoo|duckduckgo|baidu|yandex|naver|qwant|startpage|kagi){_COUNTRY}|ecosia.org"
    ),
    SOCIAL: re.compile(
        rf"(\w+\.)?((facebook|instagram|twitter|linkedin|reddit|pinterest|youtube|tiktok|snapchat"
        rf"|threads|whatsapp|vk|weibo|quora){_COUNTRY}"
        r"|t\.co|x\.com|t\.me|lnkd\.in|youtu\.be|bsky\.app|threads\.net|ycombinator\.com)"
    ),
}


def tagged_channels(queries: Strings) -> NDArray[np.int16]:
    """The channel that the tags of each query name, or `DIRECT`."""
    channels = np.zeros(queries.size, np.int16)
    for name, judge in (("utm_source", _source_channel), ("utm_medium", _medium_channel)):
        tags = _tag(queries, name)
        if has_text(tags):
            tagged = Distinct.of(tags).map(judge)
            np.copyto(channels, tagged, where=tagged != DIRECT)
    for name in _AD_CLICK_IDS:
        channels[parameter(queries, name, AMPERSAND).lengths > 0] = PAID
    return channels


def campaigns(queries: Strings, settings: PageSettings) -> Distinct:
    codes, tags = Distinct.of(_tag(queries, "utm_campaign"))
    return Distinct(codes, masked(tags, settings)).renamed(unquote_plus)


def referred_channels(
    events: Events, rows: Ints, url_hosts: Distinct, own_hosts: Iterable[str]
) -> NDArray[np.int16]:
    """The channel of each of `rows`, by its referrer. A link within the site counts as direct."""
    referred = np.flatnonzero(events.referrer.lengths.take(rows))
    channels, rows = np.zeros(len(rows), np.int16), rows.take(referred)
    sources = Distinct.of(_short(split_urls(events.referrer.take(rows)).host))
    own_sites = set(map(site_of, own_hosts))
    found = sources.map(
        lambda host: DIRECT if site_of(host) in own_sites else _source_channel(host)
    )
    for hosts in (url_hosts.texts.take(url_hosts.codes.take(rows)), events.host.take(rows)):
        if has_text(hosts):
            found[sources.map(_site_hash) == Distinct.of(_short(hosts)).map(_site_hash)] = DIRECT
    channels[referred] = found
    return channels


def _short(column: Strings) -> Strings:
    return only(column, column.lengths <= MAX_PAGE_BYTES)


def _site_hash(host: str) -> int:
    return hash(site_of(host))


def _tag(queries: Strings, name: str) -> Strings:
    return _short(parameter(queries, name, AMPERSAND))


@lru_cache(maxsize=1 << 14)
def site_of(host: str) -> str:
    """The host without its port and subdomains.

    >>> site_of("Shop.Example.co.uk:443"), site_of("www.example.com")
    ('example.co.uk', 'example.com')
    """
    labels = host.lower().partition(":")[0].split(".")
    is_second_level = len(labels[-1]) == 2 and labels[-2:-1] in (["co"], ["com"], ["org"], ["ac"])
    return ".".join(labels if labels[-1].isdigit() else labels[-2 - is_second_level :])


def _channel(signs: dict[int, re.Pattern[str]], otherwise: int, text: str) -> int:
    found = (channel for channel, sign in signs.items() if sign.fullmatch(text.lower()))
    return next(found, otherwise if text else DIRECT)


_source_channel = lru_cache(maxsize=1 << 14)(partial(_channel, _SOURCES, REFERRAL))
_medium_channel = lru_cache(maxsize=1 << 10)(partial(_channel, _MEDIA, DIRECT))
