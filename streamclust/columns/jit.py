"""The decorators that compile kernels, which are the hot loops, with numba."""

import logging
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import config, event
from numba.extending import register_jitable

from streamclust.columns.compiler import HelperCompiler, KernelCache, KernelCompiler

# An import at the top level of a file. Parsing every file properly would slow each start.
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)

# A wrapper for callers in C would only take time to compile.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

_kernels: list[Any] = []


class _FirstCompile(event.Listener):
    """Tells the user once why the start is slow. Kernels that come from the cache don't count."""

    said = False
    can_cache = True
    on_cold_start: Callable[[], None] | None = None

    def on_start(self, _: object) -> None:
        if self.said:
            return
        self.said, log = True, logging.getLogger(__name__)
        if self.can_cache:
            log.info("compiling for this machine; later runs start at once")
            if self.on_cold_start and not any(each.signatures for each in _kernels):
                self.on_cold_start()
        else:
            log.warning(
                "compiling at every start, since there is nowhere to keep the result; "
                "set NUMBA_CACHE_DIR to a folder that only this user can write to"
            )

    def on_end(self, _: object) -> None:
        """Numba requires this method of every listener."""


_first_compile = _FirstCompile()
event.register("numba:compile", _first_compile)


@contextmanager
def on_cold_start(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` if the process's first kernel is not in the cache, so that few others are."""
    _first_compile.on_cold_start = action
    try:
        yield
    finally:
        _first_compile.on_cold_start = None


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    # Numba names cache files by `__qualname__`, so this keeps it from loading an outdated one.
    function.__qualname__ += f"_{_cache_key(function.__module__):08x}"
    compiled = numba.njit(function, nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)
    try:
        compiled._cache = KernelCache(function)  # type: ignore[no-untyped-call]
    except RuntimeError:
        # Numba can write to none of its folders. The system's temporary folder is no substitute:
        # cached kernels are code, and another user could put some there.
        _first_compile.can_cache = False
    _kernels.append(compiled)
    return cast(F, compiled)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper of kernels into each kernel that calls it.

    Reference counting is off in it, so it must not allocate or return an array.
    """
    options = {"forceinline": True, "_nrt": False, "pipeline_class": HelperCompiler}
    return register_jitable(**options, **_OPTIONS)(function)


@cache
def _cache_key(module: str) -> int:
    """A checksum of the things that affect the kernels of `module`.

    Numba recompiles when it or a kernel's own file changes. Yet the compiled code also holds
    helpers and constants from imported files, and bounds checks if those are on. And numba lists
    new code before it overwrites the old, so under one name a second process could load the old.
    """
    reached, unread = {module}, [module]
    while unread:
        imported = _own_imports(unread.pop()) - reached
        reached |= imported
        unread += imported
    checks_bounds = bool(config.BOUNDSCHECK)  # type: ignore[attr-defined]
    checksum = zlib.crc32(f"{numba.__version__} {checks_bounds}".encode())
    for name in sorted(reached):
        checksum = zlib.crc32(_source(name), checksum)
    return checksum


@cache
def _own_imports(module: str) -> set[str]:
    """The modules of this project that `module` imports at its top level."""
    found = set()
    for origin, listed in _IMPORT.findall(_source(module).decode()):
        names = re.findall(r"[\w.]+", listed)
        if origin:
            origin = resolve_name(origin, sys.modules[module].__package__)
            names = [origin, *(f"{origin}.{name}" for name in names)]
        found.update(names)
    packages = {name.partition(".")[0] for name in (module, __name__)}
    return {name for name in found if name in sys.modules and name.partition(".")[0] in packages}


@cache
def _source(module: str) -> bytes:
    path = getattr(sys.modules[module], "__file__", None)
    return Path(path).read_bytes() if path else b""
