"""The style sheet and the scripts, which go inside the page so that it is a single file."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).with_name("static")
_LIBRARIES = ("vendor/chart.umd.min.js", "vendor/idiomorph.min.js")
_SAVED = ("charts.js", "morph.js", "saved.js")
_LIVE = ("charts.js", "morph.js", "daemon.js", "state.js", "refresh.js", "look-up.js", "dialogs.js")


class Assets(NamedTuple):
    style: str
    libraries: list[str]
    script: str  # Our own files as one module, in which each may use the others' functions.
    policy: str  # A content security policy that allows these and nothing else.


@cache
def assets(*, live: bool) -> Assets:
    style, libraries = _read("page.css"), [*map(_read, _LIBRARIES)]
    script = "\n".join(map(_read, _LIVE if live else _SAVED))
    allowed = {
        "default-src": "'none'",
        "script-src": " ".join(map(_hashed, [*libraries, script])),
        "style-src": _hashed(style),
        "style-src-attr": "'unsafe-inline'",  # The lengths of bars.
        "img-src": "data:",
        "connect-src": "'self'" if live else "'none'",
        "base-uri": "'none'",
        "form-action": "'none'",
    }
    return Assets(style, libraries, script, "; ".join(map(" ".join, allowed.items())))


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
