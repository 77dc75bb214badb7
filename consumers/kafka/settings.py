"""Settings of the connection to Kafka."""

from typing import Literal

from consumers.section import Section


class KafkaSettings(Section):
    client: Literal["auto", "kafka-python"] = "auto"
    """The client library."""
