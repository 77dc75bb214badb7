"""The one error that is meant for users."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """A fault that the user can mend. Its message is one line that names the cause and place."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in a failed write, which on a full disk names no file itself."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror or error}") from error


class ForeignFileError(UserError):
    """A file shows no sign of holding events, so among others in a folder it may be skipped."""
