"""How records are to be read."""

import codecs
from ipaddress import ip_network
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, SecretStr

from streamclust.settings.section import OR_JUST_ONE, Section

UTF8 = "utf-8"


def encoding_name(text: str) -> str:
    """The one name that stands for all spellings of an encoding.

    >>> encoding_name("Windows-1252")
    'cp1252'
    """
    try:
        b"\n".decode(text, "replace")
    except LookupError, ValueError:
        raise ValueError("expected a text encoding, such as utf-16 or windows-1252") from None
    return codecs.lookup(text).name.removesuffix("-sig")


FORMATS = (
    *("auto", "json", "combined", "w3c", "alb", "elb", "cloudfront", "cloudfront_realtime"),
    *("envoy", "istio", "haproxy", "proxy_manager", "snowplow", "csv", "tsv"),
)


def _format(text: str) -> str:
    if text.lower() in FORMATS:
        return text.lower()
    if text.lower() == "common":
        return "combined"
    if "$" not in text and "%" not in text and not text.startswith("#Fields:"):
        raise ValueError(f"expected {', '.join(FORMATS)}, or a log_format or LogFormat string")
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError("expected the name of a time zone, such as Europe/Berlin") from None
    return name


def _network(text: str) -> str:
    return "cloudflare" if text.lower() == "cloudflare" else str(ip_network(text, strict=False))


def _http_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("http://", "https://")):
        raise ValueError("expected a URL that begins with http:// or https://")
    return url


_Network = Annotated[str, AfterValidator(_network)]


class InputSettings(Section):
    """How records are read. A field setting takes a column's name or a dotted path into JSON.

    Several names, separated by commas, are tried in turn, and `auto` stands for the detected ones.
    """

    format: Annotated[str, AfterValidator(_format)] = "auto"
    """`json`, `combined` (also Common), `w3c`, `alb`, `elb`, `cloudfront`, `cloudfront_realtime`,
    `envoy`, `istio`, `haproxy`, `proxy_manager`, `snowplow`, `csv` or `tsv`; or an nginx
    `log_format` string, an Apache `LogFormat` string or a `#Fields:` line. A log's format also
    applies to lines within a shipper's envelopes."""

    encoding: Annotated[str, AfterValidator(encoding_name)] = UTF8
    """The encoding of text files, such as `utf-16` or `windows-1252`. Kafka values are always
    UTF-8."""

    visitor: str = "auto"
    """The field that identifies a visitor. `auto` takes a cookie or anonymous id, else the user
    id, else the address and user agent."""

    time: str = "auto"
    """The field with the event's time. `auto` prefers a tracker's corrected time to the time of
    receipt."""

    page: str = "auto"
    """The field with the URL, path or item."""

    event: str = "auto"
    """The field with the event's name. A record without one is a page view."""

    event_id: str = "auto"
    """The field with the event's id. A repeated id counts once."""

    user_id: str = "auto"
    """The field with the id of the logged-in user."""

    user_agent: str = "auto"
    """The field with the user agent."""

    address: str = "auto"
    """The field with the client's IP address."""

    referrer: str = "auto"
    """The field with the referring URL."""

    status: str = "auto"
    """The field with the HTTP status."""

    value: str = "auto"
    """The field with the event's value, such as the revenue of an order."""

    order_id: str = "auto"
    """The field with the order's id. An order that is sent again counts once."""

    device: str = "auto"
    """The field with the kind of device, such as `mobile`, `tablet` or `desktop`."""

    medium: str = "auto"
    """The field with the visit's medium, such as `cpc` or `email`."""

    source: str = "auto"
    """The field with the visit's source, such as `google`."""

    campaign: str = "auto"
    """The field with the campaign's name."""

    category: str = "auto"
    """The field with the category of the page or item."""

    sequence: str = "auto"
    """The field with a whole number that puts a visitor's events of the same time in order."""

    method: str = "auto"
    """The field with the HTTP method. Without one, it is read from the request line."""

    cookie: str | None = None
    """The name of the cookie that identifies a visitor, for logs with the whole Cookie header."""

    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The zone of times that state none, such as `Europe/Berlin`."""

    date_order: Literal["auto", "dmy", "mdy", "ymd"] = "auto"
    """How to read a date such as 01/02/2026. `auto` takes the one order that fits the whole file,
    and never guesses between two."""

    decimal_mark: Literal["auto", ".", ","] = "auto"
    """How to read a value that could be meant in two ways: 1,234, or 1.234 beside a currency or in
    a table separated by semicolons. `auto` rejects such a record."""

    trusted_proxies: Annotated[tuple[_Network, ...], OR_JUST_ONE] = ("cloudflare",)
    """Addresses or networks of your public proxies and CDN; `cloudflare` stands for Cloudflare's.
    The client is the last forwarded-for address that is neither one of these nor private. Until
    you list one of your own, it is the first public address of a request that passed only private
    proxies."""

    schema_registry: Annotated[SecretStr, AfterValidator(_http_url)] | None = None
    """The URL of the schema registry for values in Avro, JSON Schema or Protobuf, with
    `user:password@` if it needs them."""
