"""Turns what the client libraries report into one line that names the cause."""

import re
from collections.abc import Iterable

from consumers.kafka.client import MAX_RECORD_BYTES, CorruptRecordError, KafkaError
from streamclust.errors import UserError

# Errors that a retry cannot fix, by their code in the Kafka protocol.
_TOO_LARGE = f"a record was refused: the topics need a max.message.bytes over {MAX_RECORD_BYTES}"
_FATAL = {
    10: _TOO_LARGE,
    17: "a topic's name may hold only letters, digits, '.', '_' and '-', at most 249 of them",
    18: _TOO_LARGE,
    26: "kafka.session_timeout is outside the range that the brokers allow",
    29: "this user is not authorised for a topic",
    30: "this user is not authorised for the group",
    31: "this user is not authorised for the cluster",
    38: "kafka.replication_factor is above the number of brokers",
    44: "the brokers' policy forbids creating a topic; create it by hand",
    50: "kafka.transaction_timeout is above the brokers' transaction.max.timeout.ms",
    53: "this user is not authorised for the transactional id",
}
_CORRUPT = (2, -198, -199)  # Those below zero are librdkafka's.

# The libraries report a failed handshake only as a timeout, so its cause is looked for in their
# logs. The first pattern that matches wins.
_CAUSES = {
    r"unsupported ?sasl ?mechanism": "the broker does not offer kafka.sasl_mechanism",
    r"illegal ?sasl ?state|not valid in current sasl": "the listener takes no SASL: "
    "check kafka.security_protocol",
    r"authentication ?failed|invalid credentials": "the broker refused kafka.username "
    "and kafka.password",
    r"address mismatch|hostname mismatch": "the broker's TLS certificate is for another host",
    r"certificate.verify.failed": "the broker's TLS certificate is not trusted for this host: "
    "check kafka.ca_file",
    r"certificate.required|bad.certificate|certificate.unknown|unknown.ca": "the broker wants a "
    "client certificate that it trusts: check kafka.certificate_file",
    r"refused": "the connection was refused",
    r"resolve|dns|name or service": "the host name is unknown",
    r"ssl|disconnect|reset|closed|lost|are down|invalid (response|frame)": "the broker hung up: "
    "check kafka.security_protocol and, with SASL, kafka.password",
}


def failure(doing: str, code: int | None, name: str) -> UserError:
    """The error for a call that failed with the protocol's `code`, which the library calls `name`.

    The library's own message is left out, because it may quote a record or a password.
    """
    if code in _CORRUPT:
        return CorruptRecordError(f"Kafka, while {doing}: a record fails its checksum")
    if code in _FATAL:
        return UserError(f"Kafka, while {doing}: {_FATAL[code]}")
    return KafkaError(f"Kafka, while {doing}: {name}")


def timed_out(doing: str) -> KafkaError:
    return KafkaError(f"Kafka, while {doing}: no answer in time")


def unreachable(brokers: str, log_lines: Iterable[str]) -> KafkaError:
    logged = "\n".join(log_lines).lower()
    causes = (cause for sign, cause in _CAUSES.items() if re.search(sign, logged))
    return KafkaError(f"cannot reach Kafka at {brokers}: {next(causes, 'no answer in time')}")


def unusable_tls_files() -> UserError:
    return UserError(
        "cannot load the TLS files: kafka.ca_file, kafka.certificate_file and kafka.key_file must "
        "be PEM, and an encrypted key needs kafka.key_password"
    )
