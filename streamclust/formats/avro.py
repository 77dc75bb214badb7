"""Turns Avro values into JSON, with the schemas from a Confluent-style schema registry.

Each value begins with a zero byte and the four bytes of its schema's id.
"""

import base64
import io
import json
from datetime import date
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from streamclust.blocking_http import request
from streamclust.errors import UserError

try:
    import fastavro
except ImportError:
    raise UserError("input.schema_registry needs fastavro: install streamclust[avro]") from None

_TIMEOUT_SECONDS = 10
_PREFIX_BYTES = 5


class Registry:
    """Decodes values, and fetches each schema when it is first needed.

    If the registry gives no usable answer, that is a `UserError` and not a rejected value, since
    the value may well be good.
    """

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        login = base64.b64encode(unquote(login).encode()).decode()
        self._options: dict[str, Any] = {}
        if login:
            self._options["headers"] = {"Authorization": f"Basic {login}"}
        # Aiohttp's `trust_env` would find the proxy too, but also send passwords from ~/.netrc.
        if not proxy_bypass(host) and (proxy := getproxies().get(parts.scheme)):
            self._options["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
        self._schema = lru_cache(maxsize=4096)(self._load_schema)

    def as_json(self, value: bytes) -> bytes | str:
        """The value as the bytes of a JSON object, or a `str` that says what is wrong with it."""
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
        """Parse a schema, after those that it refers to. `named` collects the types they define."""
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
        """The entry at `path`, or None if the registry says that there is none."""
        failure = f"cannot read from the schema registry {self._url}"
        with request("GET", self._url + path, _TIMEOUT_SECONDS, failure, **self._options) as reply:
            # The registry's own error codes are 404xx. Any other 404 means that the URL is wrong.
            if reply.status == 404 and b"4040" in reply.readall():
                return None
            if reply.status >= 300:
                raise ValueError(f"HTTP Error {reply.status}: {reply.reason}")
            if not isinstance(entry := json.load(reply), dict):
                raise ValueError("the answer is not a JSON object")
            return entry


# Decoders share a registry, so that each schema is fetched only once.
registry_at = lru_cache(maxsize=8)(Registry)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date) else str(value)
