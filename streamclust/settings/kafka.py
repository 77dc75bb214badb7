"""Settings of the connection to Kafka."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    PositiveInt,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)

from streamclust.columns.durations import MINUTE, SECOND
from streamclust.settings.section import Duration, Section

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# RFC 7628 allows no other characters.
_ExtensionName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]+$")]
_ExtensionValue = Annotated[str, StringConstraints(pattern=r"^[ -~]+$")]

# The settings that each way to log in needs, and those that it may have too.
_PASSWORD_LOGIN = ("username", "password"), ()
_TOKEN_LOGINS = {
    "OAUTHBEARER": (
        ("oauth_token_url", "oauth_client_id", "oauth_client_secret"),
        ("oauth_scope", "oauth_extensions", "oauth_ca_file"),
    ),
    "AWS_MSK_IAM": (("aws_region",), ()),
}


class KafkaSettings(Section):
    client: Literal["auto", "kafka-python", "confluent-kafka"] = "auto"
    """The client library. `auto` takes confluent-kafka, the faster, if it is installed."""

    commit_interval: Duration = SECOND // 20
    """The least time from one transaction to the next, unless there is a backlog."""

    max_redo: Duration = 3 * SECOND
    """A snapshot is taken when recovery would spend this long repeating steps, or on a backlog four
    times as long.
    """

    timeout: Duration = Field(10 * SECOND, ge=SECOND, le=4 * MINUTE)
    """How long the brokers may take to answer before they count as unreachable."""

    session_timeout: Duration = Field(6 * SECOND, ge=SECOND)
    """How long an instance may be silent before a standby takes over."""

    transaction_timeout: Duration = Field(10 * MINUTE, ge=SECOND)
    """How long one step may take to write. The brokers' `transaction.max.timeout.ms` limits it."""

    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "lz4"
    """The codec of what is written. All of them are read."""

    shards: int | None = Field(None, ge=1, le=1024)
    """The most workers that can share the visitors. It is fixed when a group first runs in roles.
    Unset, it is the input's number of partitions.
    """

    max_unread: PositiveInt = 20_000
    """Workers read no input while a shard has this many internal records unread, each of at most
    512 KiB. The learner is sent a sample from half as many on, and then no more.
    """

    learner_rate: PositiveInt = 20_000
    """The most sessions a second that workers send the learner. Above it they send a sample, and
    write and count the rest themselves.
    """

    replication_factor: PositiveInt | None = None
    """Of the topics that are created. Unset, the brokers' default."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """As on the brokers' listener."""

    sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = "PLAIN"
    """How to log in, with a SASL protocol."""

    username: str | None = None
    """The SASL user."""

    password: SecretStr | None = None
    """The SASL password. Give it as `STREAMCLUST_KAFKA_PASSWORD`: `ps` shows a command line."""

    oauth_token_url: str | None = None
    """For OAUTHBEARER, the provider's token endpoint. It must be HTTPS, or on loopback."""

    oauth_client_id: str | None = None
    """The client that asks for tokens."""

    oauth_client_secret: SecretStr | None = None
    """Its secret. Give it as `STREAMCLUST_KAFKA_OAUTH_CLIENT_SECRET`."""

    oauth_scope: str | None = None
    """The scopes to ask for, with spaces between."""

    oauth_extensions: dict[_ExtensionName, _ExtensionValue] = Field(default_factory=dict)
    """SASL extensions, such as Confluent Cloud's `logicalCluster` and `identityPoolId`."""

    oauth_ca_file: Path | None = None
    """PEM certificates to trust for the token endpoint. Unset, the system's."""

    aws_region: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    """For AWS_MSK_IAM, the cluster's region."""

    ca_file: Path | None = None
    """PEM certificates to trust for TLS. Unset, the system's."""

    certificate_file: Path | None = None
    """The client's PEM certificate, for mutual TLS."""

    key_file: Path | None = None
    """The client's PEM key, for mutual TLS."""

    key_password: SecretStr | None = None
    """The password of `key_file`, if it is encrypted."""

    @property
    def max_poll_interval(self) -> int:
        """Long enough for a recovery or the longest step, during which the group is not polled."""
        return max(self.transaction_timeout, self.session_timeout, 5 * MINUTE)

    @property
    def max_rebalance(self) -> int:
        """A rebalance may have to wait for a dead member's session to time out."""
        return self.session_timeout + self.timeout

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @property
    def uses_tokens(self) -> bool:
        return self.uses_sasl and self.sasl_mechanism in _TOKEN_LOGINS

    @field_validator("oauth_token_url")
    @classmethod
    def _secret_travels_safely(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            is_local = parts.scheme == "http" and parts.hostname in _LOOPBACK
            if parts.scheme != "https" and not is_local:
                raise ValueError("expected an https:// URL")
            if "@" in parts.netloc:
                raise ValueError("give the login as oauth_client_id and oauth_client_secret")
        return url

    @model_validator(mode="after")
    def _login_is_whole(self) -> Self:
        needed, optional = _TOKEN_LOGINS.get(self.sasl_mechanism, _PASSWORD_LOGIN)
        for login in (_PASSWORD_LOGIN, *_TOKEN_LOGINS.values()):
            for name in (name for names in login for name in names if getattr(self, name)):
                if not self.uses_sasl:
                    raise ValueError(f"{name} needs a SASL security_protocol")
                if name not in (*needed, *optional):
                    raise ValueError(
                        f"{name} does not go with sasl_mechanism {self.sasl_mechanism}"
                    )
        if self.uses_sasl and (missing := [name for name in needed if not getattr(self, name)]):
            raise ValueError(f"sasl_mechanism {self.sasl_mechanism} needs {' and '.join(missing)}")
        return self

    @model_validator(mode="after")
    def _security_is_what_it_seems(self) -> Self:
        if not self.uses_tls and (self.ca_file or self.certificate_file):
            raise ValueError("a certificate needs security_protocol SSL or SASL_SSL")
        if bool(self.certificate_file) != bool(self.key_file):
            raise ValueError("certificate_file and key_file go together")
        return self
