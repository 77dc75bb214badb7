"""The decorators that compile kernels."""

import logging
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_modules_with_kernels: set[str] = set()


class _FirstCompile(event.Listener):
    """Explains the wait. Loading a kernel from the cache is no compile event."""

    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            logging.getLogger(__name__).info("compiling for this machine; later runs start at once")

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _FirstCompile())


def kernel(function: F) -> F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    _modules_with_kernels.add(function.__module__)
    # Numba notices edits to a kernel's own file only, and names cache files by `__qualname__`.
    function.__qualname__ += f"_{_imported_kernels_checksum(function.__module__):08x}"
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy")
    return cast(F, compiler(function))


def inlined(function: F) -> F:
    """A helper of kernels. It counts no references, so it may not make or return an array."""
    _modules_with_kernels.add(function.__module__)
    return register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function)


@cache
def _imported_kernels_checksum(module: str) -> int:
    """A checksum of each file with kernels from which `module` imports a name, directly or not."""
    imported = {getattr(value, "__module__", "") for value in vars(sys.modules[module]).values()}
    checksum = 0
    for name in sorted(imported & _modules_with_kernels - {module}):
        source = Path(str(sys.modules[name].__file__)).read_bytes()
        checksum = zlib.crc32(source, checksum ^ _imported_kernels_checksum(name))
    return checksum
