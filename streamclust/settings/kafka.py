"""Settings of the connection to Kafka."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, SecretStr, model_validator

from streamclust.columns.durations import MINUTE, SECOND
from streamclust.settings.section import Duration, Section


class KafkaSettings(Section):
    client: Literal["auto", "kafka-python", "confluent-kafka"] = "auto"
    """The client library. `auto` takes confluent-kafka, the faster, if it is installed."""

    commit_interval: Duration = SECOND // 20
    """The least time from one transaction to the next, unless there is a backlog."""

    max_redo: Duration = 3 * SECOND
    """A snapshot is taken when recovery would spend this long repeating steps."""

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
    """Workers read no input while a shard or the learner has this many internal records unread.
    A record is at most 512 KiB.
    """

    replication_factor: PositiveInt | None = None
    """Of the topics that are created. Unset, the brokers' default."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """As on the brokers' listener."""

    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """How to log in, with a SASL protocol."""

    username: str | None = None
    """The SASL user."""

    password: SecretStr | None = None
    """The SASL password. Give it as `STREAMCLUST_KAFKA_PASSWORD`: `ps` shows a command line."""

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

    @model_validator(mode="after")
    def _security_is_what_it_seems(self) -> Self:
        if self.uses_sasl and not (self.username and self.password):
            raise ValueError(f"{self.security_protocol} needs a username and a password")
        if not self.uses_sasl and (self.username or self.password):
            raise ValueError("a username or password needs a SASL security_protocol")
        if not self.uses_tls and (self.ca_file or self.certificate_file):
            raise ValueError("a certificate needs security_protocol SSL or SASL_SSL")
        if bool(self.certificate_file) != bool(self.key_file):
            raise ValueError("certificate_file and key_file go together")
        return self
