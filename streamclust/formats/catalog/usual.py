"""What a format is, and the names that fields and events usually have in any of them."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple


class Kind(IntEnum):
    """What an event is. Clicks store the number, and in a tie the lower one goes first."""

    VIEW = 0
    ACTION = 1  # Something that the visitor did. Any name that is not listed is one.
    ORDER = 2  # An action that is the outcome, unless the settings name another.
    REQUEST = 3  # A successful POST or the like in an access log: an action, but never a view.
    AUTOMATIC = 4  # Sent by the tracker itself. It times a session, but can't make one.
    REFUND = 5  # Like an automatic event, and its value never counts.
    IGNORED = 6


class Format(NamedTuple):
    """The field names of one source of clickstreams. Lists of names are separated by spaces.

    An underscore in a name also stands for a space. A field may have conditions, each after `&`:
    `a&b` is the field `a` where `b` has a value, `a&!b` where it has none, and `a&b=c` where that
    value is `c`.
    """

    name: str  # Empty for the generic format, which comes last and has only the `USUAL` names.
    marks: str  # A record with any of these fields is of this format.
    fields: dict[str, str]  # By role, the fields to try in turn. The usual names come after them.
    encodes_agent: bool = False  # Whether spaces in the user agent are written as + or %20.
    ignores_case: bool = False  # Whether paths that differ only in letter case are one page.
    events: dict[Kind, str] = {}  # noqa: RUF012
    """By kind, the format's own event names. They come before `USUAL_EVENTS`."""
    closed_roles: tuple[str, ...] = ()
    """The roles whose usual names are not tried, because they mean something else here."""


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A field's name without what varies between its spellings.

    >>> {plain_name(name) for name in ("Visitor ID", "visitorId", "visitor.id")}
    {'visitorid'}
    """
    name = name.strip().casefold()
    return name[:1] + re.sub(r"[\W_]", "", name[1:])


def bare_name(name: str) -> str:
    """An event's name without what varies between its spellings.

    >>> {bare_name(name) for name in ("$pageview", "Page View", "page_view")}
    {'pageview'}
    """
    return re.sub(r"[^\w*]|_", "", name.casefold())


# By role, the names that its field usually has, the best first.
USUAL = {
    "visitor": "visitor_id anonymous_id anon_id visitor cookie_id client_id device_id "
    "vid uid_got uid_set cookie_visitor_id cookie_uid cookie_ajs_anonymous_id cookie__ga",
    "distinct_id": "distinct_id",  # A device's id until the visitor logs in, and then the user's.
    "is_identified": "",  # False where the distinct id is not a user's.
    "user_id": "user_id user.id user uid customer_id member_id account_id remote_user username "
    "user.name",
    "address": "remote_addr client_ip ip ip_address remote_ip remote_address remote_host "
    "client_address source.ip",
    "forwarded_for": "http_x_forwarded_for x_forwarded_for forwarded_for xff "
    "proxy_add_x_forwarded_for http_cf_connecting_ip http_x_real_ip",
    "cookies": "http_cookie cookies",
    "session": "session_id session user_session",
    "time": "server_time server_timestamp received_at timestamp @timestamp ts event_time "
    "event_timestamp event_ts time_iso8601 msec time_local datetime time_utc timestamp_utc "
    "timestamp_ms time_ms ts_ms epoch unix_time occurred_at created_at click_time time date "
    "event_date",
    "day": "date event_date day",
    "page": "url page_url page_location request_uri request_url url.original uri path page_path "
    "url.path page.url request_path request.url request.uri request page page_name page_id href "
    "screen_name item_id product_id sku item product article_id content_id",
    "query": "query_string args url.query",
    "host": "host http_host hostname server_name vhost",
    "event": "event event_name event_type action behavior_type",
    "event_id": "event_id message_id",
    "user_agent": "user_agent http_user_agent ua agent user_agent.original",
    "referrer": "referrer referer http_referer http_referrer page_referrer referrer_url "
    "http.request.referrer",
    "status": "status status_code http_status response_status response_code response "
    "http.response.status_code",
    "value": "value revenue amount price",
    "unit_price": "",  # Times the quantity, it is the value of a record that states none.
    "quantity": "",
    "order_id": "order_id transaction_id",
    # The product of a row that has only its price. Such rows are the lines of their order.
    "order_line": " ".join(
        f"{name}&price&!value&!revenue&!amount" for name in ("item_id", "product_id", "sku")
    ),
    "sequence": "sequence seq",
    "method": "method request_method http_method http.request.method",
    "request": "request request_line",  # It has the method, even if the page is in another field.
    "purpose": "http_sec_purpose http_purpose http_x_moz sec_purpose purpose x_moz",
    "device": "device_category device_type device",
    "medium": "utm_medium medium",
    "source": "utm_source",
    "campaign": "utm_campaign campaign",
    "category": "category product_category item_category",
}

# GA4 has lists of {"key": ..., "value": ...} objects. A path names such an object by its key.
NAMING_KEYS = ("event_params.key",)


# By kind, the event names of no format in particular. Letter case and punctuation don't matter, and
# `*` stands for any text.
USUAL_EVENTS = {
    Kind.VIEW: "page_view page_viewed page view pv screen screen_view screen_viewed",
    Kind.ORDER: "purchase purchased order_completed order_placed placed_order transaction buy "
    "checkout_completed",
    Kind.REFUND: "refund refunded order_refunded",
    Kind.AUTOMATIC: "heartbeat ping page_ping page_leave page_unload session_start session_end "
    "first_visit user_engagement scroll scroll_depth identify alias group web_vitals impression "
    "*_impression view_item view_item_list view_promotion view_search_results",
}
