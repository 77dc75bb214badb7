"""Where a click came from: its channel and campaign."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from urllib.parse import unquote_plus

import numpy as np
from numpy.typing import NDArray

from consumers.scan import AMPERSAND
from consumers.strings import Strings
from consumers.text import only, parameter
from consumers.vocabulary import Vocabulary
from streamclust.sessions.clicks import CHANNELS
from streamclust.sessions.urls import MAX_PAGE_BYTES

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


def per_distinct(column: Strings, judge: Callable[[str], int]) -> NDArray[np.int16]:
    """Call `judge` once for each distinct text."""
    vocabulary = Vocabulary()
    codes = vocabulary.add(column)
    return np.array([judge(text) for text in vocabulary.names.to_list()], np.int16)[codes]


def tagged_channels(queries: Strings) -> NDArray[np.int16]:
    """The channel that the tags of each query name, or `DIRECT`."""
    channels = np.zeros(queries.size, np.int16)
    for name, judge in (("utm_source", _source_channel), ("utm_medium", _medium_channel)):
        tags = _tag(queries, name)
        if tags.lengths.any():
            tagged = per_distinct(tags, judge)
            channels = np.where(tagged == DIRECT, channels, tagged)
    for name in _AD_CLICK_IDS:
        channels[parameter(queries, name, AMPERSAND).lengths > 0] = PAID
    return channels


def campaigns(queries: Strings) -> Strings:
    tags = _tag(queries, "utm_campaign")
    if not tags.lengths.any():
        return tags
    vocabulary = Vocabulary()
    codes = vocabulary.add(tags)
    return Strings.of(map(unquote_plus, vocabulary.names.to_list())).take(codes)


def referred_channels(sources: Strings, hosts: Strings, own: Iterable[str]) -> NDArray[np.int16]:
    """The channel by the referrer's host. A link within the site counts as direct."""
    vocabulary = Vocabulary()
    source_codes, host_codes = vocabulary.add(sources), vocabulary.add(hosts)
    sites: dict[str, int] = {"": 0}
    own_sites = set(map(_site, own))
    names = [name[-255:] for name in vocabulary.names.to_list()]
    site_of = np.array([sites.setdefault(_site(name), len(sites)) for name in names])
    channel_of = [DIRECT if _site(name) in own_sites else _source_channel(name) for name in names]
    channels = np.array(channel_of, np.int16)[source_codes]
    channels[site_of[source_codes] == site_of[host_codes]] = DIRECT
    return channels


def _tag(queries: Strings, name: str) -> Strings:
    tags = parameter(queries, name, AMPERSAND)
    return only(tags, tags.lengths <= MAX_PAGE_BYTES)


@lru_cache(maxsize=1 << 14)
def _site(host: str) -> str:
    """
    >>> _site("Shop.Example.co.uk:443"), _site("www.example.com")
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
