"""Recognises archives, office documents and UTF-16 or UTF-32 text by their first bytes."""

import re

from streamclust.errors import NoEventsError

# The oldest kind of tar has no "ustar", and is told by the octal numbers after the first name.
TAR = re.compile(rb"(?s).{257}ustar(\x0000|  \0)|.{99}\0[0-7 \0]{48}[0-7 ]{5}[0-7][\0 ]{2}")
ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")

# An .xlsx or .ods file is a zip archive, and is told by the name of its first member.
OFFICE_ZIP = re.compile(rb"(?s)PK\x03\x04.{26}(\[Content_Types]|_rels/|docProps/|xl/|mimetype)")
_SPREADSHEET = "is a spreadsheet or another office document; save it as CSV"
_KINDS = {
    OFFICE_ZIP: _SPREADSHEET,
    re.compile(rb"\xd0\xcf\x11\xe0"): _SPREADSHEET,  # The older .xls and .doc.
    ZIP: "is a zip archive; unpack it",
    TAR: "is a tar archive; unpack it",
    re.compile(rb"7z\xbc\xaf|Rar!\x1a"): "is a 7z or RAR archive; unpack it",
    re.compile(rb"Obj\x01"): "is an Avro container file; save it as JSON Lines or Parquet",
}
_WIDE_TEXT = {
    re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"): "utf-32",
    re.compile(rb"\xff\xfe|\xfe\xff"): "utf-16",
    re.compile(rb"([\t-~]\0){4}"): "utf-16-le",
    re.compile(rb"(\0[\t-~]){4}"): "utf-16-be",
}


def refuse_binary(head: bytes, source: str) -> None:
    for signature, cause in _KINDS.items():
        if signature.match(head):
            raise NoEventsError(f"{source}: {cause}")


def wide_encoding(head: bytes) -> str | None:
    """The encoding to suggest for text that seems to take several bytes for every letter."""
    return next((name for signature, name in _WIDE_TEXT.items() if signature.match(head)), None)
