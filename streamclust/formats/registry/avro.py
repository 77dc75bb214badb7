"""Values in Avro."""

import io
import json
from collections.abc import Iterable
from datetime import date
from typing import Any

from streamclust.errors import UserError
from streamclust.formats.registry.client import Schema, SchemaError

try:
    import fastavro
except ImportError:
    raise UserError("values in Avro need fastavro: install streamclust[avro]") from None


class AvroConverter:
    def __init__(self, schema: Schema, references: Iterable[tuple[str, Schema]]) -> None:
        named: dict[str, Any] = {}  # Collects the types that each schema defines.
        for each in (*dict(references).values(), schema):
            try:
                self._schema = fastavro.parse_schema(json.loads(each.text), named)
            except Exception as error:  # fastavro lets through whatever its steps raise.
                raise SchemaError(f"it is not valid Avro ({error!r})") from None

    def __call__(self, payload: bytes) -> bytes | None:
        """The value as JSON, or None if it doesn't fit the schema."""
        try:
            record = fastavro.schemaless_reader(io.BytesIO(payload), self._schema)
            return json.dumps(record, default=_as_text).encode()
        except Exception:
            return None


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date) else str(value)
