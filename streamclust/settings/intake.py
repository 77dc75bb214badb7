"""Which events count, what their pages are called, and how ids are hidden."""

import re
from typing import Annotated

from pydantic import AfterValidator, PositiveInt, SecretStr

from streamclust.settings.section import Section

_STATIC_EXTENSIONS = (
    "css js mjs map gif jpg jpeg png webp avif svg ico bmp xbm tif tiff woff woff2 ttf otf eot "
    "wasm webmanifest"
)
_VIEW_EVENTS = "page_view pageview page_viewed page view pv screen screen_view"


def _template(text: str) -> str:
    if not re.fullmatch(r"/(?:[^{}]|\{\w+\})*", text):
        raise ValueError("expected a path with names in braces, such as /product/{id}")
    return text


class FilterSettings(Section):
    """Which records are left out. Each is counted under its reason."""

    enabled: bool = True
    """Leave out static assets, redirects (not 304), failed requests and bots."""

    include: tuple[str, ...] = ()
    """Keep only the pages whose name fits one of these patterns, in which `*` stands for any
    text. Applies even when `enabled` is false."""

    exclude: tuple[str, ...] = ()
    """Leave out the pages whose name fits one of these patterns, such as `/admin/*`. Applies even
    when `enabled` is false."""

    static_extensions: tuple[str, ...] = tuple(_STATIC_EXTENSIONS.split())
    """The file extensions of static assets."""

    bot_agents: tuple[str, ...] = ()
    """Text that marks a user agent as a bot's, beyond the list of known crawlers."""

    human_agents: tuple[str, ...] = ()
    """Text that marks a user agent as a person's whatever that list says, such as `okhttp` for
    your own app."""


class PageSettings(Section):
    """How a URL becomes the name of a page."""

    templates: tuple[Annotated[str, AfterValidator(_template)], ...] = ()
    """Paths such as `/product/{id}`. A page takes the name of the first that it fits."""

    keep_parameters: tuple[str, ...] = ()
    """The query parameters that stay in the name. All others are dropped."""

    collapse_ids: bool = True
    """Write UUIDs and random tokens of 16 or more characters in a path as `{id}`."""

    mask_emails: bool = True
    """Write e-mail addresses in the names of pages, campaigns and events as `{email}`."""

    keep_host: bool = False
    """Begin the name with the host, where the record has one."""

    own_hosts: tuple[str, ...] = ()
    """Your site's domains. A referrer on one of them, or on the record's own host, is not a
    referral."""

    view_events: tuple[str, ...] = tuple(_VIEW_EVENTS.split())
    """The event names that mean a page view. Case and punctuation don't matter."""


class PrivacySettings(Section):
    """What is kept about people."""

    key: SecretStr | None = None
    """A secret with which visitor and user ids are replaced by pseudonyms, in all state and
    outputs. Another key gives other pseudonyms."""

    max_erasures: PositiveInt = 100_000
    """The most erasures, each remembered for good as a hash and a time. A repeat counts again, and
    so does each visitor of an erased user.
    """
