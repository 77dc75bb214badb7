"""What log shippers make of a record: an envelope around it, or fields of their own."""

from streamclust.formats.catalog.usual import USUAL, Format

# The kinds of JSON value, by the character that they begin with.
TEXT, OBJECT, ARRAY = '"{['

# Where an envelope has its contents, the best first.
CONTENTS = (
    ("batch", ARRAY),  # Segment, RudderStack and PostHog
    ("events", ARRAY),  # Amplitude
    *(("payload", kind) for kind in (OBJECT, TEXT, ARRAY)),  # Kafka Connect
    ("json", OBJECT),  # Filebeat, once it has decoded the line
    ("log_processed", OBJECT),  # Fluent Bit, likewise
    *(("message", kind) for kind in (OBJECT, TEXT, ARRAY)),  # Filebeat, Vector and Logstash
    ("log", TEXT),  # Docker and Fluent Bit
    ("log", OBJECT),
)
# Fluent Bit may put a decoded line here, but Filebeat says here which file it read.
DOUBTFUL_CONTENTS = ("log", OBJECT)


def _times(*of_shipper: str) -> str:
    """The usual names of the time, with the shipper's after all but those of a bare date."""
    later = (*of_shipper, *USUAL["day"].split())
    return " ".join((*(name for name in USUAL["time"].split() if name not in later), *of_shipper))


_STAMPED = {"time": _times("@timestamp")}
_STAMPED_BY_VECTOR = {"time": _times("@timestamp", "timestamp")}

# The parsers for Apache call the client `host`, which is otherwise the site.
_NO_ADDRESS = "".join(f"&!{name}" for name in USUAL["address"].split())

# Names such as `code` and `host` say too little alone, so those marks ask for several.
SHIPPERS = (
    Format("Fluent Bit", "remote&code", _STAMPED | {"address": "remote", "status": "code"}),
    Format(
        "Fluent Bit",
        f"size&host&code&method&path{_NO_ADDRESS}",
        _STAMPED | {"address": "host", "status": "code"},
        closed_roles=("host",),
    ),
    Format(
        "Vector",
        "client&request&status",
        _STAMPED_BY_VECTOR | {"address": f"{USUAL['address']} client"},
    ),
    Format(
        "Vector",
        f"agent&host&status&method&path&protocol{_NO_ADDRESS}",
        _STAMPED_BY_VECTOR | {"address": "host"},
        closed_roles=("host",),
    ),
    Format("Vector", "source_type", _STAMPED_BY_VECTOR),
    Format(
        "Elastic Common Schema",
        "source.address client.address url.original http.response.status_code",
        _STAMPED
        | {"address": f"{USUAL['address']} client.ip client.address source.address"}
        | {"host": "url.domain"},
    ),
    Format("Logstash", "verb&response", _STAMPED | {"method": "verb"}),
    Format("log shipper", "@timestamp", _STAMPED),
    Format(
        "uploaded",  # The fields beside a tracker's batch, for those of its events that lack them.
        "sent_at client_upload_time request_ip",
        {
            "time": f"{USUAL['time']} sent_at client_upload_time",
            "address": f"{USUAL['address']} request_ip",
        },
    ),
)
