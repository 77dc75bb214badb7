"""Fetches schemas from a registry that has Confluent's HTTP API."""

import base64
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from pydantic import BaseModel, Field

from streamclust.blocking_http import request

_TIMEOUT_SECONDS = 10
_UNKNOWN_FORMAT = (400, 422, 501)  # What a registry may answer if it has schemas only as text.


class SchemaError(Exception):
    """The registry has answered, and the schema is missing or can't be used."""


class Reference(BaseModel):
    name: str  # Of the Avro type, or of the Protobuf file that is imported.
    subject: str
    version: int


class Schema(BaseModel):
    text: str = Field(alias="schema")
    kind: str = Field("AVRO", alias="schemaType")
    references: list[Reference] | None = None


class Client:
    """If the registry gives no usable answer, that is a `UserError` and not a `SchemaError`."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        login = base64.b64encode(unquote(login).encode()).decode()
        self._options: dict[str, Any] = {}
        if login:
            self._options["headers"] = {"Authorization": f"Basic {login}"}
        # Aiohttp's `trust_env` would find the proxy too, but also send passwords from ~/.netrc.
        if not proxy_bypass(host) and (proxy := getproxies().get(parts.scheme)):
            self._options["proxy"] = proxy if "://" in proxy else f"http://{proxy}"

    def schema(self, number: int) -> Schema:
        if schema := self._fetch(f"/schemas/ids/{number}"):
            return schema
        raise SchemaError("the registry has no schema with that id")

    def references(
        self, schema: Schema, seen: set[str] | None = None
    ) -> Iterator[tuple[str, Schema]]:
        """The name and schema of all that `schema` depends on, each after its own references."""
        seen = set() if seen is None else seen
        for each in schema.references or ():
            if each.name not in seen:
                seen.add(each.name)
                path = f"/subjects/{quote(each.subject, safe='')}/versions/{each.version}"
                # Old values still need a version that has been soft-deleted since.
                found = self._fetch(path, deleted="true")
                if found is None:
                    raise SchemaError(
                        f"it refers to version {each.version} of {each.subject!r}, which is missing"
                    )
                yield from self.references(found, seen)
                yield each.name, found

    def _fetch(self, path: str, **query: str) -> Schema | None:
        """The schema at `path`. One in Protobuf comes compiled, if the registry can do that."""
        schema = self._get(path, query)
        if schema and schema.kind == "PROTOBUF":
            return self._get(path, query | {"format": "serialized"}) or schema
        return schema

    def _get(self, path: str, query: dict[str, str]) -> Schema | None:
        failure = f"cannot read from the schema registry {self.url}"
        options = self._options | {"params": query}
        with request("GET", self.url + path, _TIMEOUT_SECONDS, failure, **options) as reply:
            # The registry's own error codes are 404xx. Any other 404 means that the URL is wrong.
            if reply.status == 404 and b"4040" in reply.readall():
                return None
            if reply.status in _UNKNOWN_FORMAT and "format" in query:
                return None
            if reply.status >= 300:
                raise ValueError(f"HTTP Error {reply.status}: {reply.reason}")
            answer = json.load(reply)
            try:
                return Schema.model_validate(answer)
            except ValueError:
                raise ValueError("the answer is not a schema") from None
