"""Settings of the HTTP server."""

import re

from pydantic import Field, PositiveInt, SecretStr, field_validator

from streamclust.settings.section import Section


class ServerSettings(Section):
    token: SecretStr | None = None
    """The bearer token that callers must send. An address other than loopback needs one."""

    advertise: str | None = Field(None, pattern=r"^https?://[^/?#@\s]+$")
    """On Kafka, the URL at which the group's other instances reach this one, such as
    `http://10.0.0.7:9464`. Unset, it is `--listen`, with the host's name for `0.0.0.0`.
    """

    max_body_bytes: PositiveInt = 1 << 20
    """A request with a larger body is refused, and so is one with more than an event for each 32
    of these bytes.
    """

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        # A token read from a file often ends in a newline, which no caller could send.
        text = "" if token is None else token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]*", text):
            raise ValueError("expected printable ASCII with no spaces")
        return SecretStr(text) if text else None
