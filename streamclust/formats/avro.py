"""Avro values in the wire format of a schema registry."""

import base64
import io
import json
from datetime import date
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from streamclust.errors import UserError

try:
    import fastavro
except ImportError:
    raise UserError("input.schema_registry needs fastavro: install streamclust[avro]") from None

_TIMEOUT_SECONDS = 10
_PREFIX_BYTES = 5  # A zero, then the schema's id.


class Registry:
    """A registry that can't be asked raises a `UserError`, since the value may well be good."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._login = base64.b64encode(unquote(login).encode()).decode()
        self._schema = lru_cache(maxsize=4096)(self._load_schema)

    def as_json(self, value: bytes) -> bytes | str:
        """The value as a JSON object, or else what is wrong with it."""
        if len(value) < _PREFIX_BYTES:
            return "too short for an Avro value"
        number = int.from_bytes(value[1:_PREFIX_BYTES])
        schema = self._schema(number)
        if schema is None:
            return f"the schema registry has no Avro schema {number}"
        try:
            record = fastavro.schemaless_reader(io.BytesIO(value[_PREFIX_BYTES:]), schema)
            return json.dumps(record, default=_as_text).encode()
        except Exception:  # fastavro lets through whatever its decoding steps raise.
            return f"does not fit Avro schema {number}"

    def _load_schema(self, number: int) -> Any:
        entry = self._get(f"/schemas/ids/{number}")
        if entry is None or entry.get("schemaType", "AVRO") != "AVRO":
            return None
        return self._parse(entry, {})

    def _parse(self, entry: dict[str, Any], named: dict[str, Any]) -> Any:
        for reference in entry.get("references", ()):
            if reference["name"] not in named:
                subject = quote(reference["subject"], safe="")
                self._parse(
                    self._get(f"/subjects/{subject}/versions/{reference['version']}") or {}, named
                )
        try:
            return fastavro.parse_schema(json.loads(entry["schema"]), named)
        except (KeyError, ValueError, fastavro.schema.SchemaParseException) as error:
            raise UserError(f"the schema registry {self._url} gave a bad schema: {error}") from None

    def _get(self, path: str) -> dict[str, Any] | None:
        """None if the registry itself says that there is no such thing."""
        request = Request(self._url + path)
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        try:
            with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                return dict(json.load(response))
        except (OSError, ValueError, TypeError) as error:
            is_missing = isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND
            if isinstance(error, HTTPError) and is_missing and b"4040" in error.read():
                return None
            raise UserError(f"cannot read from the schema registry {self._url}: {error}") from None


@lru_cache(maxsize=8)
def registry_at(url: str) -> Registry:
    return Registry(url)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date) else str(value)
