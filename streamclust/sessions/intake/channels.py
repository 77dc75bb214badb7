"""Where a click came from: its channel and campaign."""

import re
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes, Ints
from streamclust.columns.distinct import Distinct
from streamclust.columns.scan import AMPERSAND, EQUALS
from streamclust.columns.strings import Strings
from streamclust.columns.text import has_text, holds, only, parameter
from streamclust.formats.events import Events
from streamclust.sessions.clicks import CHANNELS
from streamclust.sessions.intake.pages import masked
from streamclust.sessions.intake.urls import MAX_PAGE_BYTES, Parts, split_urls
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
# A visitor who comes back from paying or from signing in was not referred by that site.
_DETOURS = re.compile(
    rf"(.*\.)?(paypal|stripe|klarna|adyen|mollie|braintreegateway|afterpay|affirm|sofort|worldpay"
    rf"|sagepay|opayo|payu|razorpay|mercadopago|alipay|paddle|cardinalcommerce|auth0|okta){_COUNTRY}"
    rf"|(pay|payments|accounts)\.(google|amazon|youtube){_COUNTRY}|(pay|checkout)\.shopify\.com"
    r"|shop\.app|appleid\.apple\.com|login\.(microsoftonline|live)\.com"
)
# What trackers write for a source or a campaign that they don't know: `(direct)`, `<Other>`.
_UNKNOWN = re.compile(r"\(.*\)|<.*>|\$?direct", re.IGNORECASE)


class Origins(NamedTuple):
    channels: NDArray[np.int16]  # Indexes of `CHANNELS`.
    campaigns: Distinct | None


def origins_of(
    events: Events, rows: Ints, urls: Parts, codes: Codes, pages: PageSettings
) -> Origins:
    """Where each of `rows` came from. `urls` are distinct, and `codes` says which each row has.

    The URL's tags decide first, then the format's own fields, then the referrer.
    """
    channels, campaigns = np.zeros(len(rows), np.int16), None
    site = _Site(pages.own_hosts, urls.host, codes, events.host, rows)
    if has_text(events.referrer):
        referred = np.flatnonzero(events.referrer.lengths.take(rows))
        hosts = split_urls(events.referrer.take(rows.take(referred))).host
        channels[referred] = site.channels_from(hosts, referred)[0]
    if has_text(events.source) or has_text(events.medium):
        stated = np.flatnonzero((events.source.lengths + events.medium.lengths).take(rows))
        _overrule(channels, stated, _stated_channels(events, stated, site))
    if has_text(events.campaign):
        campaigns = _campaigns(_short(events.campaign.take(rows)), pages).renamed(_known)
    if len(tagged := np.flatnonzero(holds(urls.query, EQUALS).take(codes))):
        queries = urls.query.take(codes.take(tagged))
        _overrule(channels, tagged, _tagged_channels(queries))
        tags = _campaigns(_tag(queries, "utm_campaign"), pages).renamed(unquote_plus)
        campaigns = _first_named(tags.placed(tagged, len(rows)), campaigns)
    return Origins(channels, campaigns)


class _Site(NamedTuple):
    """The hosts that are the site's own: those in the settings, and each click's."""

    own_hosts: tuple[str, ...]
    url_hosts: Strings  # By distinct URL.
    url_codes: Codes  # By click.
    field_hosts: Strings  # By event.
    rows: Ints  # By click, its event.

    def channels_from(self, hosts: Strings, clicks: Ints) -> tuple[Ints, Bools]:
        """The channel of `clicks` that came from `hosts`, and which of them never left the site."""
        sources, own_sites = Distinct.of(_short(hosts)), set(map(site_of, self.own_hosts))
        is_own = sources.map(lambda host: site_of(host) in own_sites or _is_detour(host)) > 0
        for own, codes in (
            (self.url_hosts, self.url_codes.take(clicks)),
            (self.field_hosts.take(self.rows.take(clicks)), slice(None)),
        ):
            if has_text(own):
                sites = Distinct.of(_short(own)).map(_site_hash)
                is_own |= sources.map(_site_hash) == sites[codes]
        is_own &= hosts.lengths > 0
        return np.where(is_own, DIRECT, sources.map(_source_channel)), is_own


def _stated_channels(events: Events, clicks: Ints, site: _Site) -> Ints:
    """The medium decides, except that the source of a referral may be a social network, say."""
    rows = site.rows.take(clicks)
    by_source, is_own = site.channels_from(events.source.take(rows), clicks)
    by_medium = Distinct.of(_short(events.medium.take(rows))).map(_medium_channel)
    is_vague = (by_medium == DIRECT) | (by_medium == REFERRAL) & (is_own | (by_source != DIRECT))
    return np.where(is_vague, by_source, by_medium)


def _tagged_channels(queries: Strings) -> NDArray[np.int16]:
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


def _overrule(channels: NDArray[np.int16], clicks: Ints, found: NDArray[Any]) -> None:
    channels[clicks[found != DIRECT]] = found[found != DIRECT]


def _campaigns(names: Strings, pages: PageSettings) -> Distinct:
    codes, texts = Distinct.of(names)
    return Distinct(codes, masked(texts, pages))


def _first_named(first: Distinct, second: Distinct | None) -> Distinct:
    if second is None:
        return first
    is_named = first.texts.lengths.take(first.codes) > 0
    codes = np.where(is_named, first.codes, second.codes + first.texts.size)
    return Distinct(codes, Strings.concat([first.texts, second.texts]))


def _known(name: str) -> str:
    return "" if _UNKNOWN.fullmatch(name) else name


@lru_cache(maxsize=1 << 14)
def _is_detour(host: str) -> bool:
    return bool(_DETOURS.fullmatch(host.lower()))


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
    return next(found, otherwise if _known(text) else DIRECT)


_source_channel = lru_cache(maxsize=1 << 14)(partial(_channel, _SOURCES, REFERRAL))
_medium_channel = lru_cache(maxsize=1 << 10)(partial(_channel, _MEDIA, DIRECT))
