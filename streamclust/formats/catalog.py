"""The known formats, as data: which field of a record plays which role in an event."""

import re
from functools import lru_cache
from typing import NamedTuple


class Format(NamedTuple):
    """The field names of one source of clickstreams. Lists of names are separated by spaces."""

    name: str  # Empty for the generic format, which comes last and has only the `USUAL` names.
    marks: str  # A record with any of these fields is of this format.
    fields: dict[str, str]  # By role, the fields to try in turn. The usual names come after them.
    encodes_agent: bool = False  # Whether spaces in the user agent are written as + or %20.


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A field's name without what varies between its spellings.

    >>> {plain_name(name) for name in ("Visitor ID", "visitorId", "visitor.id")}
    {'visitorid'}
    """
    name = name.strip().casefold()
    return name[:1] + re.sub(r"[\W_]", "", name[1:])


# By role, the names that its field usually has, the best first.
USUAL = {
    "visitor": "visitor_id anonymous_id anon_id visitor cookie_id client_id distinct_id device_id "
    "vid uid_got uid_set cookie_visitor_id cookie_uid cookie_ajs_anonymous_id cookie__ga",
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
    "properties": "properties",  # Where it is JSON within text, as in PostHog's exports.
}

_SEGMENT = {
    "visitor": "anonymous_id",
    "user_id": "user_id",
    "address": "context.ip request_ip",
    "time": "received_at timestamp sent_at original_timestamp",
    "page": "context.page.url properties.url url context.page.path properties.path",
    "event": "event type",
    "event_id": "message_id",
    "user_agent": "context.user_agent",
    "referrer": "context.page.referrer properties.referrer",
    "value": "properties.revenue properties.total properties.value",
}

FORMATS = (
    Format(
        "Snowplow",
        "collector_tstamp domain_userid",
        {
            "visitor": "domain_userid network_userid",
            "address": "user_ipaddress",
            "time": "collector_tstamp derived_tstamp",
            "page": "page_url page_urlpath",
            "event": "se_action event_name event",
            "value": "tr_total se_value",
        },
    ),
    Format(
        "GA4",
        "user_pseudo_id",
        {
            "visitor": "user_pseudo_id",
            "time": "event_timestamp timestamp",
            "page": "event_params.page_location.value.string_value param_page_location",
            "event": "event_name name",
            "referrer": "event_params.page_referrer.value.string_value param_page_referrer",
            "value": "ecommerce.purchase_revenue event_value_in_usd value_in_usd",
        },
    ),
    Format(
        "PostHog",
        "distinct_id properties.distinct_id properties.$current_url properties.$device_id",
        {
            "visitor": "properties.$device_id distinct_id properties.distinct_id",
            "user_id": "properties.$user_id",
            "address": "properties.$ip",
            "page": "properties.$current_url properties.$pathname properties.$screen_name",
            "time": "timestamp",
            "event_id": "uuid properties.$insert_id",
            "user_agent": "properties.$raw_user_agent properties.$user_agent",
            "referrer": "properties.$referrer",
            "value": "properties.revenue properties.value",
        },
    ),
    Format(
        "RudderStack",
        "message.anonymous_id message.message_id",
        {role: re.sub(r"(\S+)", r"message.\1", names) for role, names in _SEGMENT.items()},
    ),
    Format("Segment or RudderStack", "message_id context.page.url properties.url", _SEGMENT),
    Format(
        "Segment warehouse",
        "context.ip context.user_agent context.library.name",
        _SEGMENT | {"event_id": "id"},
    ),
    Format(
        "Caddy",
        "request.remote_ip request.remote_addr",
        {
            "address": "request.client_ip request.remote_ip request.remote_addr",
            "forwarded_for": "request.headers.x_forwarded_for",
            "cookies": "request.headers.cookie",
            "page": "request.uri",
            "host": "request.host",
            "user_agent": "request.headers.user_agent",
            "referrer": "request.headers.referer",
        },
    ),
    Format(
        "Traefik",
        "downstream_status start_utc",
        {
            "user_id": "client_username",
            "address": "client_host client_addr",
            "forwarded_for": "request_X-Forwarded-For",
            "cookies": "request_cookie",
            "time": "start_utc start_local",
            "page": "request_path",
            "host": "request_host",
            "user_agent": "request_User-Agent",
            "referrer": "request_referer",
            "status": "downstream_status origin_status",
        },
    ),
    Format(
        "Cloudflare",
        "edge_start_timestamp client_request_uri",
        {
            "time": "edge_start_timestamp edge_end_timestamp",
            "page": "client_request_uri client_request_path",
            "host": "client_request_host",
            "event_id": "ray_id",
            "user_agent": "client_request_user_agent",
            "referrer": "client_request_referer",
            "status": "edge_response_status",
        },
    ),
    Format(
        "W3C",
        "cs-uri-stem cs-uri",
        {
            "user_id": "cs-username",
            "address": "c-ip",
            "cookies": "cs(Cookie)",
            "page": "cs-uri-stem cs-uri",
            "query": "cs-uri-query",
            "host": "x-host-header cs-host cs(Host)",
            "user_agent": "cs(User-Agent)",
            "referrer": "cs(Referer) cs(Referrer)",
            "status": "sc-status",
        },
        encodes_agent=True,
    ),
    Format("", "", {}),
)

# GA4 has lists of {"key": ..., "value": ...} objects. A path names such an object by its key.
NAMING_KEYS = ("event_params.key",)

_LOAD_BALANCER = (
    "$time $name $remote_addr:$port $target $received_in $handled_in $sent_in $status "
    '$target_status $received $sent "$request" "$http_user_agent"'
)
LOG_FORMATS = {
    "alb": ("Application Load Balancer log", "$protocol " + _LOAD_BALANCER),
    "elb": ("Classic Load Balancer log", _LOAD_BALANCER),
}

# Tab-separated formats that come without a header, up to the last field that is of use.
_SNOWPLOW_FIELDS = {
    **{3: "collector_tstamp", 5: "event", 6: "event_id", 12: "user_id", 13: "user_ipaddress"},
    **{15: "domain_userid", 17: "network_userid", 29: "page_url", 31: "page_referrer"},
    **{54: "se_action", 57: "se_value", 60: "tr_total", 77: "useragent", 126: "event_name"},
}
TAB_FORMATS = {
    "cloudfront": (
        "CloudFront log",
        "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status "
        "cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id "
        "x-host-header cs-protocol cs-bytes time-taken x-forwarded-for",
    ),
    "snowplow": (
        "Snowplow enriched TSV",
        " ".join(_SNOWPLOW_FIELDS.get(at, f"column_{at + 1}") for at in range(127)),
    ),
}

# What IIS logs unless told otherwise.
IIS_FIELDS = (
    "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip "
    "cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status time-taken"
)

APACHE_DIRECTIVES = {
    **{"h": "${remote_addr}", "a": "${remote_addr}", "u": "${remote_user}", "%": "%"},
    **{"t": "[${time_local}]", "r": "${request}", "s": "${status}", "U": "${uri}"},
    **{"q": "${query_string}", "v": "${host}", "V": "${host}"},
}
