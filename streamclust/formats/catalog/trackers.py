"""The formats of analytics trackers, whose records are named events.

Each lists only what the usual names lack. Times come in this order: the vendor's corrected time of
the event, the time of its receipt, and the device's own clock, which may be wrong by years.
"""

import re

from streamclust.formats.catalog.usual import Format, Kind


def _within(key: str, listed: str) -> str:
    """The same fields, and those of their conditions, inside the object `key`."""
    return re.sub(r"^| |&!?", rf"\g<0>{key}.", listed)


# Segment's specification has these names, and the customers of other vendors follow it too.
_SPEC_AUTOMATIC = (
    "product_viewed product_list_viewed promotion_viewed experiment_viewed application_installed "
    "application_opened application_updated application_backgrounded application_became_active "
    "application_crashed application_uninstalled install_attributed push_notification_received"
)


def _spec_properties(key: str) -> dict[str, str]:
    """What a site puts among an event's properties, which are in the object `key`."""
    fields = {
        "value": "revenue total value amount",
        "order_id": "order_id transaction_id",
        "category": "category",
        "medium": "utm_medium",
        "source": "utm_source",
        "campaign": "utm_campaign",
    }
    return {role: _within(key, listed) for role, listed in fields.items()}


_ECOMMERCE = "event_name=snowplow_ecommerce_action"
_ACTION = "unstruct_event_com_snowplowanalytics_snowplow_ecommerce_snowplow_ecommerce_action_1"
_TRANSACTION = "contexts_com_snowplowanalytics_snowplow_ecommerce_transaction_1"
_SESSION = "contexts_com_snowplowanalytics_snowplow_client_session_1"
_SCREEN_VIEW = "unstruct_event_com_snowplowanalytics_mobile_screen_view_1"
_SCREEN = "contexts_com_snowplowanalytics_mobile_screen_1"

# JSON has a field for each schema. The TSV has them all in `unstruct_event` and `contexts`.
_SNOWPLOW = Format(
    "Snowplow",
    "collector_tstamp domain_userid derived_tstamp",
    {
        # A server keeps no cookie, so the collector makes up a network id for each of its events.
        "visitor": f"domain_userid {_SESSION}.user_id "
        "network_userid&!platform=srv network_userid&!user_id",
        "address": "user_ipaddress",
        "time": "derived_tstamp collector_tstamp",
        "page": f"page_url page_urlpath {_SCREEN_VIEW}.name "
        f"unstruct_event.data.data.name&event_name=screen_view {_SCREEN}.name",
        "event": f"se_action {_ACTION}.type unstruct_event.data.data.type&{_ECOMMERCE} "
        "event_name event",
        "value": f"tr_total se_value {_TRANSACTION}.revenue contexts.data.data.revenue",
        "order_id": f"tr_orderid {_TRANSACTION}.transaction_id contexts.data.data.transaction_id",
        "device": "dvce_type",
        "medium": "mkt_medium",
        "source": "mkt_source",
        "campaign": "mkt_campaign",
        "category": "ti_category",
    },
    events={
        Kind.AUTOMATIC: "transaction_item product_view list_view promo_view screen_end "
        "application_install application_foreground application_background application_error "
        "cmp_visible consent_preferences ping_event percent_progress_event"
    },
)


def _parameter(name: str, *types: str) -> str:
    """An event parameter of GA4: nested as BigQuery has it, and as flat tables have it."""
    nested = [f"event_params.{name}.value.{each}_value" for each in types or ["string"]]
    return " ".join([*nested, f"param_{name}", f"event_params_{name}"])


# `traffic_source` is left out, since it describes the visitor's first visit and not this one.
_GA4 = Format(
    "GA4",
    "user_pseudo_id",
    {
        "visitor": "user_pseudo_id",
        "time": "event_timestamp timestamp",
        "sequence": "batch_event_index",
        "page": " ".join(
            map(_parameter, ("page_location", "firebase_screen", "firebase_screen_class"))
        ),
        "event": "event_name name",
        "referrer": _parameter("page_referrer"),
        "value": "ecommerce.purchase_revenue event_value_in_usd value_in_usd "
        + _parameter("value", "double", "int", "float"),
        "order_id": "ecommerce.transaction_id " + _parameter("transaction_id", "string", "int"),
        "device": "device.category",
        "medium": _parameter("medium") + " collected_traffic_source.manual_medium",
        "source": _parameter("source") + " collected_traffic_source.manual_source",
        "campaign": _parameter("campaign") + " collected_traffic_source.manual_campaign_name",
        "category": _parameter("content_group"),
    },
    events={
        Kind.ORDER: "in_app_purchase ecommerce_purchase",
        Kind.REFUND: "app_store_refund purchase_refund",
        Kind.AUTOMATIC: "first_open app_open app_background app_update app_remove app_clear_data "
        "app_exception error os_update firebase_campaign dynamic_link_* app_store_subscription_* "
        "notification_receive notification_foreground notification_dismiss ad_exposure ad_query "
        "ad_activeview adunit_exposure video_progress video_complete",
    },
    closed_roles=("medium", "campaign"),  # A flat table may have these from `traffic_source`.
)

_AMPLITUDE_PAGE = _within(
    "event_properties", "[Amplitude]_Page_Location [Amplitude]_Page_URL [Amplitude]_Screen_Name"
)
_AMPLITUDE = Format(
    "Amplitude",
    f"amplitude_id $insert_id&event_type insert_id&event_type {_AMPLITUDE_PAGE}",
    _spec_properties("event_properties")
    | {
        "time": "event_time time server_received_time client_event_time",
        # Its `event_id` only counts the events of one device, and starts again with a new install.
        "sequence": "event_id",
        "event_id": "$insert_id insert_id _insert_id uuid",
        "page": _AMPLITUDE_PAGE,
        "event": "event_type",
        "referrer": "event_properties.referrer",
        "value": "revenue " + _within("event_properties", "$revenue revenue total value amount"),
        "unit_price": "price event_properties.$price",
        "quantity": "quantity event_properties.$quantity",
        "device": "device_type device_family",
    },
    events={
        Kind.VIEW: "[Amplitude]_Page_Viewed [Amplitude]_Screen_Viewed",
        Kind.ORDER: "revenue_amount",
        Kind.AUTOMATIC: "$groupidentify $exposure [Experiment]_* [Amplitude]_Application_* "
        "[Amplitude]_Web_Vitals [Amplitude]_Network_Request [Amplitude]_Replay_Captured "
        f"[Amplitude]_Viewport_Content_Updated {_SPEC_AUTOMATIC}",
    },
    closed_roles=("event_id", "value"),
)

# It shares many fields with PostHog, whose time is in `timestamp`. Vector adds a `timestamp` too,
# beside its `source_type`. Mixpanel's pipelines write flat tables.
_MIXPANEL = Format(
    "Mixpanel",
    "properties.time&properties.distinct_id&!timestamp properties.time&properties.$device_id"
    "&!timestamp properties.mp_lib&!timestamp mp_lib mp_processing_time_ms "
    "properties.time&properties.distinct_id&source_type distinct_id&event_name&time",
    _spec_properties("properties")
    | {
        "visitor": "properties.$device_id $device_id",
        "distinct_id": "properties.distinct_id",
        "user_id": "properties.$user_id $user_id",
        "address": "properties.ip",
        "time": "properties.time time",
        "page": "properties.$current_url $current_url current_url properties.current_url_path "
        "properties.current_page_title&event=$mp_page_view properties.screen_name",
        "event_id": "properties.$insert_id $insert_id insert_id",
        "referrer": "properties.$referrer $referrer",
        "value": _within("properties", "revenue total value amount $amount"),
        "unit_price": "properties.$ae_iap_price",
        "quantity": "properties.$ae_iap_quantity",
        "device": "properties.$device $device properties.$os $os",
    },
    events={
        Kind.VIEW: "$mp_web_page_view $mp_page_view",
        Kind.ORDER: "$ae_iap",
        Kind.AUTOMATIC: "$mp_scroll $mp_page_leave $mp_session_record $ae_first_open $ae_session "
        "$ae_updated $ae_crashed $app_open $create_alias $merge $experiment_started "
        + _SPEC_AUTOMATIC,
    },
)

_POSTHOG = Format(
    "PostHog",
    "distinct_id properties.distinct_id properties.$current_url properties.$device_id",
    _spec_properties("properties")
    | {
        "visitor": "properties.$device_id",
        "distinct_id": "distinct_id properties.distinct_id",
        "is_identified": "properties.$is_identified",
        "user_id": "properties.$user_id",
        "address": "properties.$ip",
        "page": "properties.$current_url properties.$pathname properties.$screen_name",
        "time": "timestamp now",
        "event_id": "uuid properties.$insert_id",
        "user_agent": "properties.$raw_user_agent properties.$user_agent",
        "referrer": "properties.$referrer",
        "device": "properties.$device_type",
    },
    events={
        Kind.AUTOMATIC: "$set $opt_in $create_alias $merge_dangerously $groupidentify $exception "
        "$feature_flag_called $feature_view $element_viewed $$heatmap $snapshot $snapshot_items "
        "$performance_event $capture_metrics $csp_violation $$client_ingestion_warning "
        f"survey_shown {_SPEC_AUTOMATIC}"
    },
)

_SEGMENT_FIELDS = _spec_properties("properties") | {
    "visitor": "anonymous_id",
    "user_id": "user_id",
    "address": "context.ip request_ip",
    "time": "timestamp received_at original_timestamp sent_at",
    # RudderStack's apps give a screen's name as `event`.
    "page": "name&type=screen properties.name&type=screen event&type=screen context.page.url "
    "properties.url url context.page.path properties.path name&type=page",
    "event": "type&type=screen event type",
    "event_id": "message_id",
    "user_agent": "context.user_agent",
    "referrer": "context.page.referrer properties.referrer",
    "value": "properties.revenue properties.total properties.value revenue total",
    "device": "context.device.type",
    "medium": "context.campaign.medium",
    "source": "context.campaign.source",
    "campaign": "context.campaign.name",
    "category": "properties.category category",
}
_SEGMENT_EVENTS = {
    Kind.ORDER: "completed_order",
    Kind.REFUND: "order_cancelled",
    Kind.AUTOMATIC: f"{_SPEC_AUTOMATIC} order_updated video_content_playing video_ad_playing "
    "email_delivered email_bounced email_opened",
}

TRACKERS = (
    *(_SNOWPLOW, _GA4, _AMPLITUDE, _MIXPANEL, _POSTHOG),
    Format(
        "RudderStack",
        "message.anonymous_id message.message_id",
        {role: _within("message", listed) for role, listed in _SEGMENT_FIELDS.items()},
        events=_SEGMENT_EVENTS,
    ),
    Format(
        "Segment or RudderStack",
        "message_id context.page.url properties.url type&type=track&event type&type=screen&name",
        _SEGMENT_FIELDS,
        events=_SEGMENT_EVENTS,
    ),
    Format(
        "Segment warehouse",
        "context.ip context.user_agent context.library.name",
        _SEGMENT_FIELDS | {"event_id": "id"},
        events=_SEGMENT_EVENTS,
    ),
)

# The fields that may hold JSON as text, each with the key under which its content is then found.
EMBEDDED = {
    "data&distinct_id": "",  # PostHog's capture topic has the whole event in it.
    "properties": "properties",
    "event_properties": "event_properties",
    f"unstruct_event&event_name=screen_view unstruct_event&{_ECOMMERCE}": "unstruct_event",
    f"contexts&{_ECOMMERCE}": "contexts",
    # A warehouse writes each nested column as JSON when it exports a table.
    "context&message_id context&anonymous_id&!message_id": "context",
    **{name: name for name in (_ACTION, _TRANSACTION, _SESSION, _SCREEN_VIEW, _SCREEN)},
    **{
        f"{name}&user_pseudo_id": name
        for name in ("event_params", "ecommerce", "device", "collected_traffic_source")
    },
}

DEVICE_PREFIX = "$device:"  # Mixpanel puts it before a distinct id that is a device's.

_SNOWPLOW_FIELDS = {
    **{1: "platform", 3: "collector_tstamp", 5: "event", 6: "event_id", 12: "user_id"},
    **{13: "user_ipaddress", 15: "domain_userid", 17: "network_userid", 29: "page_url"},
    **{31: "page_referrer", 47: "mkt_medium", 48: "mkt_source", 51: "mkt_campaign"},
    **{52: "contexts", 54: "se_action", 57: "se_value", 58: "unstruct_event", 59: "tr_orderid"},
    **{61: "tr_total", 70: "ti_category", 77: "useragent", 101: "dvce_type"},
    **{124: "derived_tstamp", 126: "event_name"},
}
# The columns of Snowplow's enriched TSV, up to the last that is of use.
SNOWPLOW_COLUMNS = " ".join(_SNOWPLOW_FIELDS.get(at, f"column_{at + 1}") for at in range(127))
