"""State as plain data, and its one encoding as bytes."""

import io
import json
import zipfile
from tokenize import TokenError
from typing import Any, TypeAlias

import numpy as np

from consumers.errors import UserError
from consumers.strings import Strings

FORMAT_VERSION = 1

State: TypeAlias = dict[str, Any]
"""JSON values, arrays and `Strings`, nested in dicts and lists.

What a `to_state` method returns never changes afterwards, so another thread may encode it.
"""

# An array's header is parsed before its checksum is compared.
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile, EOFError, KeyError, OSError, OverflowError, RuntimeError, SyntaxError,
    TokenError, TypeError, ValueError,
)  # fmt: skip


class DamagedStateError(UserError):
    """The bytes are cut short or fail their checksum."""


def pack(state: State) -> bytes:
    """A zip archive, checksummed by its format, of one JSON document and a `.npy` per array."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def store(value: Any) -> Any:
            if isinstance(value, Strings):
                return {"$strings": [store(value.compact().data), store(value.lengths)]}
            if isinstance(value, np.ndarray):
                name = f"{len(archive.filelist)}.npy"
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, value, allow_pickle=False)
                return {"$array": name}
            if isinstance(value, dict):
                return {"$dict": [[key, store(item)] for key, item in value.items()]}
            if isinstance(value, list | tuple):
                return [store(item) for item in value]
            return value.item() if isinstance(value, np.generic) else value

        document = json.dumps({"format": FORMAT_VERSION, "state": store(state)})
        archive.writestr(zipfile.ZipInfo("state.json"), document)
    return buffer.getvalue()


def unpack(packed: bytes) -> State:
    """The inverse of `pack`, except that tuples come back as lists."""
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            document = json.loads(archive.read("state.json"))
            if document["format"] > FORMAT_VERSION:
                raise UserError(
                    f"the stored state has format {document['format']}, and this streamclust "
                    f"reads up to {FORMAT_VERSION}: upgrade it"
                )
            state: State = _load(document["state"], archive)
            return state
    except _SIGNS_OF_DAMAGE as error:
        raise DamagedStateError(f"the stored state is damaged: {error}") from error


def _load(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case {"$strings": parts}:
            data, lengths = _load(parts, archive)
            ends = np.cumsum(lengths)
            return Strings(data, ends - lengths, ends)
        case {"$array": name}:
            with archive.open(name) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                member.read()  # The checksum is compared at the member's end.
                return array
        case {"$dict": pairs}:
            return {key: _load(item, archive) for key, item in pairs}
        case list():
            return [_load(item, archive) for item in value]
    return value
