"""Confluent's wire format: a zero byte, four bytes of the schema's id, and then the payload."""

import logging
from collections.abc import Callable
from functools import lru_cache

from streamclust.formats.events import Rejection
from streamclust.formats.records import MAX_RECORD_BYTES, TOO_LONG
from streamclust.formats.registry.client import Client, SchemaError

log = logging.getLogger(__name__)

# Gives a payload as JSON, or None if it doesn't fit its schema.
type Converter = Callable[[bytes], bytes | None]

_PREFIX_BYTES = 5


class Registry:
    """Turns values into JSON, and fetches each schema when it is first needed.

    If the registry can't be reached or a library is missing, that is a `UserError` and not a
    rejected value, since the value may well be good.
    """

    def __init__(self, url: str) -> None:
        self._client = Client(url)
        self._converter = lru_cache(maxsize=4096)(self._load)

    def as_json(self, value: bytes, record: int) -> bytes | Rejection:
        if len(value) < _PREFIX_BYTES:
            return Rejection(record, "malformed", "too short to hold a schema's id")
        if len(value) > MAX_RECORD_BYTES:
            return Rejection(record, "too_large", TOO_LONG)
        number = int.from_bytes(value[1:_PREFIX_BYTES])
        convert = self._converter(number)
        if convert is None:
            return Rejection(record, "malformed", f"schema {number} is unusable; the log says why")
        converted = convert(value[_PREFIX_BYTES:])
        if converted is None:
            return Rejection(record, "malformed", f"does not fit schema {number}")
        if len(converted) > MAX_RECORD_BYTES:
            return Rejection(record, "too_large", f"{TOO_LONG} as JSON")
        return converted

    def _load(self, number: int) -> Converter | None:
        """The result is cached, so a schema that can't be used is logged only once."""
        try:
            schema = self._client.schema(number)
            match schema.kind:
                case "JSON":  # The payload is JSON already, and names its own fields.
                    return bytes
                case "AVRO":
                    from streamclust.formats.registry.avro import AvroConverter

                    return AvroConverter(schema, self._client.references(schema))
                case "PROTOBUF":
                    from streamclust.formats.registry.protobuf import ProtobufConverter

                    return ProtobufConverter(schema, self._client.references(schema))
            raise SchemaError(f"its type is {schema.kind!r}, not AVRO, JSON or PROTOBUF")
        except SchemaError as error:
            cause = " ".join(str(error).split())[:300]
            log.warning(
                "schema %d of %s can't be used, so its values are rejected: %s",
                *(number, self._client.url, cause),
            )
            return None


# Decoders share a registry, so that each schema is fetched only once.
registry_at = lru_cache(maxsize=8)(Registry)
