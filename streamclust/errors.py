"""The errors that are shown to users, as one line without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """A fault that the user can mend. Its message is one line that names the cause and place."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write into a `UserError` that names `path`, as a full disk's error doesn't."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror or error}") from error


class NoEventsError(UserError):
    """A file shows no sign of holding events. If it was found in a folder, it may be skipped."""
