"""The formats of analytics trackers, whose records are named events."""

import re

from streamclust.formats.catalog.usual import Format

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

TRACKERS = (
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
            "visitor": "properties.$device_id",
            "distinct_id": "distinct_id properties.distinct_id",
            "is_identified": "properties.$is_identified",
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
)

# The fields that may hold JSON as text, each with the key under which its content is then found.
EMBEDDED = {"properties": "properties"}

DEVICE_PREFIX = "$device:"  # Mixpanel puts it before a distinct id that is a device's.

_SNOWPLOW_FIELDS = {
    **{3: "collector_tstamp", 5: "event", 6: "event_id", 12: "user_id", 13: "user_ipaddress"},
    **{15: "domain_userid", 17: "network_userid", 29: "page_url", 31: "page_referrer"},
    **{54: "se_action", 57: "se_value", 60: "tr_total", 77: "useragent", 126: "event_name"},
}
# The columns of Snowplow's enriched TSV, up to the last that is of use.
SNOWPLOW_COLUMNS = " ".join(_SNOWPLOW_FIELDS.get(at, f"column_{at + 1}") for at in range(127))
