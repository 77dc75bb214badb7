"""Settings of the HTTP server."""

import re
from contextlib import suppress

from pydantic import Field, HttpUrl, PositiveInt, SecretStr, field_validator

from streamclust.settings.section import OneOrMore, Section


class ServerSettings(Section):
    token: SecretStr | None = None
    """The bearer token that callers must send. An address other than loopback needs one."""

    read_token: SecretStr | None = None
    """A second bearer token, which can read everything and change nothing. It needs
    `server.token`.
    """

    public_origins: OneOrMore = ()
    """The origins, such as `https://shop.example`, whose pages may ask for a visitor's public
    audiences without a token. With none, that route is off.
    """

    advertise: str | None = Field(None, pattern=r"^https?://[^/?#@\s]+$")
    """On Kafka, the URL at which the group's other instances reach this one, such as
    `http://10.0.0.7:9464`. Unset, it is `--listen`, with the host's name for `0.0.0.0`.
    """

    max_body_bytes: PositiveInt = 1 << 20
    """A request with a larger body is refused, and so is one with more than an event for each 32
    of these bytes.
    """

    @field_validator("token", "read_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        # A token read from a file often ends in a newline, which no caller could send.
        text = "" if token is None else token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]*", text):
            raise ValueError("expected printable ASCII with no spaces")
        return SecretStr(text) if text else None

    @field_validator("public_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        # An empty one is from a variable that is set to nothing.
        return tuple(map(_origin, filter(None, origins)))


def _origin(text: str) -> str:
    """The origin in lower case and ASCII, without the scheme's usual port."""
    if re.fullmatch(r"https?://[^/\\?#@*,\s]+/?", text, re.IGNORECASE):
        with suppress(ValueError):
            return str(HttpUrl(text)).removesuffix("/")
    raise ValueError("expected origins such as https://shop.example, with no path and no `*`")
