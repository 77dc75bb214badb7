"""Which events count, what their pages are called, and how ids are hidden."""

import re
from typing import Annotated

from pydantic import AfterValidator, PositiveInt, SecretStr

from streamclust.columns.durations import SECOND
from streamclust.settings.section import OR_JUST_ONE, Duration, OneOrMore, Section

_STATIC_EXTENSIONS = (
    "css js mjs map gif jpg jpeg png webp avif svg ico bmp xbm tif tiff woff woff2 ttf otf eot "
    "wasm webmanifest json xml rss atom mp4 m4v webm mov mpg mpeg avi m3u8 m4s mpd ts vtt mp3 m4a "
    "aac ogg wav flac"
)
_STATIC_PATHS = (
    "/robots.txt /ads.txt /app-ads.txt /.well-known/* */feed */feed/ */rss /_next/* /_nuxt/* "
    "/_image /_ipx/* /_astro/* /_vercel/* /.netlify/images /cdn-cgi/*"
)
_DATA_PATHS = "/api/* /graphql /wp-json/*"


def _template(text: str) -> str:
    if not re.fullmatch(r"/(?:[^{}]|\{\w+\})*", text):
        raise ValueError("expected a path with names in braces, such as /product/{id}")
    return text


class FilterSettings(Section):
    """Which records are left out. Each is counted under its reason."""

    enabled: bool = True
    """Leave out requests that are neither a view nor an action, sessions with neither, and bots."""

    include: OneOrMore = ()
    """Keep only the pages whose name fits one of these patterns, in which `*` stands for any
    text. Applies even when `enabled` is false."""

    exclude: OneOrMore = ()
    """Leave out the pages whose name fits one of these patterns, such as `/admin/*`. Applies even
    when `enabled` is false."""

    static_extensions: OneOrMore = tuple(_STATIC_EXTENSIONS.split())
    """The file extensions of static assets, media and feeds."""

    static_paths: OneOrMore = tuple(_STATIC_PATHS.split())
    """Paths that a browser or a feed reader asks for by itself. `*` stands for any text."""

    data_paths: OneOrMore = tuple(_DATA_PATHS.split())
    """Paths at which a GET fetches data for a page. A POST there is still an action."""

    bot_agents: OneOrMore = ()
    """Text that marks a user agent as a bot's, beyond the list of known crawlers."""

    human_agents: OneOrMore = ()
    """Text that marks a user agent as a person's whatever that list says, such as `okhttp` for
    your own app."""


class PageSettings(Section):
    """How a URL becomes the name of a page."""

    templates: Annotated[tuple[Annotated[str, AfterValidator(_template)], ...], OR_JUST_ONE] = ()
    """Paths such as `/product/{id}`. A page takes the name of the first that it fits."""

    keep_parameters: OneOrMore = ()
    """The query parameters that stay in the name. All others are dropped."""

    collapse_ids: bool = True
    """Write UUIDs and random tokens of 16 or more characters in a path as `{id}`."""

    mask_emails: bool = True
    """Write e-mail addresses in the names of pages, campaigns and events as `{email}`."""

    keep_host: bool = False
    """Begin the name with the host, where the record has one."""

    keep_routes: bool = True
    """End the name with a fragment that is a single-page app's route, such as `#/pricing`."""

    ignore_case: bool | None = None
    """Write paths in lower case. If unset, only those from IIS, which ignores case itself."""

    merge_slashes: bool = False
    """Take `/about/` and `/about/index.html` to be `/about`."""

    own_hosts: OneOrMore = ()
    """Your site's domains. A referrer on one of them, or on the record's own host, is not a
    referral."""

    view_events: OneOrMore = ()
    """Event names that mean a page view, beyond the format's own. They match as in `events`."""

    same_view_within: Duration = 10 * SECOND
    """A view of the page that is showing is the same view if it comes this soon. 0 counts all."""


class EventSettings(Section):
    """What event names mean. These add to the format's own names, and override them.

    Letter case and punctuation don't matter, and `*` stands for any text.
    """

    actions: OneOrMore = ()
    """Things that the visitor did. Every name that nothing else claims is one."""

    orders: OneOrMore = ()
    """Actions that are the outcome, unless `features.outcome` is set."""

    automatic: OneOrMore = ()
    """Sent by the tracker itself. They keep a session open and time it, but are never a view."""

    refunds: OneOrMore = ()
    """Like automatic events, and their value never counts."""

    ignore: OneOrMore = ()
    """Left out, even when `filters.enabled` is false."""


class PrivacySettings(Section):
    """What is kept about people."""

    key: SecretStr | None = None
    """A secret with which visitor and user ids are replaced by pseudonyms, in all state and
    outputs. Another key gives other pseudonyms."""

    max_erasures: PositiveInt = 100_000
    """The most erasures, each remembered for good as a hash and a time. A repeat counts again, and
    so does each visitor of an erased user.
    """
