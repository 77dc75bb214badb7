"""Text in a stated encoding, as the UTF-8 that all readers take."""

import codecs

from streamclust.settings.input import UTF8

_MARK = "streamclust.mark"


def _mark(error: UnicodeError) -> tuple[str | bytes, int]:
    """Replace undecodable bytes with one that is invalid UTF-8, so only their record is lost."""
    assert isinstance(error, UnicodeDecodeError | UnicodeEncodeError)
    return "\udcff" if isinstance(error, UnicodeDecodeError) else b"\xff", error.end


codecs.register_error(_MARK, _mark)


class Transcoder:
    """Converts a file to UTF-8 from its start, in blocks that may end within a character."""

    def __init__(self, encoding: str) -> None:
        self._decoder = codecs.getincrementaldecoder(encoding)(_MARK)

    def feed(self, block: bytes, final: bool = False) -> bytes:
        """The block as UTF-8. Raises a `UnicodeError` if a required byte-order mark is absent."""
        return self._decoder.decode(block, final).encode(UTF8, _MARK)
