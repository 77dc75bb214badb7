"""Lets threads share a model, by having their calls take turns."""

from _thread import RLock
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, cast


class _Lock(RLock):  # type: ignore[misc]
    """A copy or a pickle of it is a new lock that nobody holds."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Lock, ()


class Lockable:
    """Gives each model a lock, in `__new__` since scikit-learn's `__init__` is for parameters."""

    _lock: _Lock

    def __new__(cls, *_: Any, **__: Any) -> Self:
        model = super().__new__(cls)
        model._lock = _Lock()
        return model


def locked[Method: Callable[..., Any]](method: Method) -> Method:
    """Run a method of a `Lockable` under its lock."""

    @wraps(method)
    def run(self: Lockable, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(Method, run)
