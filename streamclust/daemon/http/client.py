"""The methods of `Actions`, carried out by a running daemon."""

from __future__ import annotations

import http.client
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from streamclust.errors import UserError

if TYPE_CHECKING:  # A client needs no engine, and starts much sooner without one.
    import polars as pl
    from pydantic import SecretStr

    from streamclust.output.export import Control, ExportKind
    from streamclust.runner.actions import ErasureReceipt, ErasureStatus
    from streamclust.segments.commands import Kind

_TIMEOUT_SECONDS = 120
_IDS_PER_REQUEST = 2000
_URL = re.compile(r"(?P<scheme>https?)://(?P<host>[^/@]+)(?P<path>[^?#@]*)")
_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class RemoteActions:
    """It follows no redirect and uses no proxy, so the token goes only to `url`."""

    def __init__(self, url: str, token: SecretStr | None) -> None:
        url = url if "://" in url else f"http://{url}"
        if (parts := _URL.fullmatch(url.rstrip("/"))) is None:
            raise UserError("--url: expected an address such as http://127.0.0.1:9464")
        self._url = parts
        self._headers = {"content-type": "application/json"}
        if token:
            self._headers["authorization"] = f"Bearer {token.get_secret_value()}"

    def describe(self) -> dict[str, Any]:
        return dict(self._call("GET", "segments"))

    def history(self) -> list[dict[str, Any]]:
        return list(self._call("GET", "models"))

    def rename(self, kind: Kind, label: int, name: str) -> None:
        self._call("PUT", f"{kind}s/{label}/name", name=name)

    def reconcile(self) -> None:
        self._call("POST", "reconcile")

    def pin(self, version: int | None) -> None:
        self._call("PUT", "pin", version=version)

    def unpin(self) -> None:
        self._call("DELETE", "pin")

    def export(self, table: ExportKind, control: Control | None) -> Iterator[pl.DataFrame]:
        import polars as pl
        import pyarrow as pa

        query = control and {"control": control.share, "experiment": control.experiment}
        with self._request("GET", f"export/{table}?{urlencode(query or {})}") as response:
            reader = pa.ipc.open_stream(response)
            yield pl.DataFrame(reader.schema.empty_table())
            yield from map(pl.DataFrame, reader)

    def erase(self, ids: Sequence[str]) -> ErasureReceipt:
        receipts: list[ErasureReceipt] = []
        for first in range(0, len(ids), _IDS_PER_REQUEST):
            try:
                some = ids[first : first + _IDS_PER_REQUEST]
                receipts.append(self._call("POST", "erasures", ids=some))
            except UserError as error:
                done = f"; the first {first:,} ids are being erased" if first else ""
                raise UserError(f"{error}{done}") from None
        return {**receipts[-1], "known": sum(receipt["known"] for receipt in receipts)}

    def erasure(self, ticket: int) -> ErasureStatus:
        status: ErasureStatus = self._call("GET", f"erasures/{ticket}")
        return status

    def _call(self, method: str, route: str, **body: object) -> Any:
        with self._request(method, route, json.dumps(body) if body else None) as response:
            return json.loads(response.read() or "null")

    @contextmanager
    def _request(
        self, method: str, route: str, body: str | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        url = self._url
        try:
            with closing(
                _CONNECTIONS[url["scheme"]](url["host"], timeout=_TIMEOUT_SECONDS)
            ) as server:
                server.request(method, f"{url['path']}/v1/{route}", body, self._headers)
                response = server.getresponse()
                if response.status >= 300:
                    raise UserError(f"{url[0]}: {_explain(response)}")
                yield response
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"no answer from streamclust at {url[0]}: {cause}") from None


def _explain(response: http.client.HTTPResponse) -> str:
    if response.status == 401:
        return "set STREAMCLUST_SERVER_TOKEN to the daemon's token"
    return detail_of(response.status, response.read())


def detail_of(status: int, body: bytes) -> str:
    """The cause that an error's body names, if it comes from streamclust."""
    try:
        return str(json.loads(body)["detail"])
    except (ValueError, KeyError, TypeError):
        return f"{status} {http.client.responses.get(status, '')}"
