"""The client behind `--url`, which asks a running daemon to do what `Actions` does to a folder."""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from streamclust.blocking_http import Reply, request
from streamclust.errors import UserError
from streamclust.visitors.selection import EVERYONE, Selection

if TYPE_CHECKING:  # These would load the engine, and a command starts much sooner without it.
    import polars as pl
    from aiohttp import ClientResponse
    from pydantic import SecretStr

    from streamclust.output.export import ExportKind
    from streamclust.runner.actions import ErasureReceipt, ErasureStatus, VisitorCount
    from streamclust.runner.audiences import AudienceStatus
    from streamclust.segments.commands import Kind
    from streamclust.visitors.control import Control

_TIMEOUT_SECONDS = 120
_IDS_PER_REQUEST = 2000


class RemoteActions:
    """The methods of `Actions`, as requests to the daemon at `url`.

    They follow no redirect and use no proxy, so the token goes only to that address.
    """

    def __init__(self, url: str, token: SecretStr | None) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        if not re.fullmatch(r"https?://[^/@]+[^?#@]*", self._url):
            raise UserError("--url: expected an address such as http://127.0.0.1:9464")
        self._headers = {"authorization": f"Bearer {token.get_secret_value()}"} if token else {}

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

    def audiences(self) -> list[AudienceStatus]:
        return list(self._call("GET", "audiences")["audiences"])

    def define_audience(self, name: str, when: str, control: float, public: bool) -> None:
        self._call("PUT", _audience_route(name), when=when, control=control, public=public)

    def remove_audience(self, name: str) -> None:
        self._call("DELETE", _audience_route(name))

    def count(self, selection: Selection) -> VisitorCount:
        count: VisitorCount = self._call("GET", f"count/visitors?{_query(selection._asdict())}")
        return count

    def export(
        self, table: ExportKind, control: Control | None, selection: Selection = EVERYONE
    ) -> Iterator[pl.DataFrame]:
        """The table in parts as they arrive, after an empty one that gives the columns."""
        import polars as pl
        import pyarrow as pa

        group = {"control": control.share, "experiment": control.experiment} if control else {}
        with self._request("GET", f"export/{table}?{_query(selection._asdict() | group)}") as reply:
            reader = pa.ipc.open_stream(io.BufferedReader(reply))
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
        with self._request(method, route, json=body or None) as reply:
            return json.loads(reply.readall() or "null")

    @contextmanager
    def _request(self, method: str, route: str, **options: Any) -> Iterator[Reply]:
        url, failure = f"{self._url}/v1/{route}", f"no answer from streamclust at {self._url}"
        options |= {"headers": self._headers, "allow_redirects": False}
        with request(method, url, _TIMEOUT_SECONDS, failure, **options) as reply:
            if reply.status == 401:
                raise UserError(f"{self._url}: set STREAMCLUST_SERVER_TOKEN to the daemon's token")
            if reply.status >= 300:
                raise UserError(f"{self._url}: {detail_of(reply, reply.readall())}")
            yield reply


def _audience_route(name: str) -> str:
    return f"audiences/{quote(name, safe='', errors='replace')}"


def _query(values: Mapping[str, object]) -> str:
    given = {name: value for name, value in values.items() if value is not None}
    return urlencode(given, errors="replace")


def detail_of(reply: Reply | ClientResponse, body: bytes) -> str:
    """The cause that streamclust names in an error's body, or else the HTTP status."""
    try:
        return str(json.loads(body)["detail"])
    except ValueError, KeyError, TypeError:
        return f"{reply.status} {reply.reason}"
