"""Settings of the HTTP server."""

from pydantic import SecretStr

from consumers.section import Section


class ServerSettings(Section):
    token: SecretStr | None = None
    """The bearer token that callers must send. An address other than loopback needs one."""
