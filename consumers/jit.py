"""The decorators that compile kernels."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    return _compile(function)


def inlined(function: F) -> F:
    """A helper of hot loops. It counts no references, so it may not make or return an array."""
    return _compile(function, forceinline=True, _nrt=False)


def _compile(function: F, **options: bool) -> F:
    # Numba notices edits to a kernel's own file only, and names cache files by `__qualname__`.
    function.__qualname__ += f"_{_imported_kernels_checksum(function.__module__):08x}"
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    return cast(F, compiler(function))


@cache
def _imported_kernels_checksum(module: str) -> int:
    """A checksum of every file whose kernels `module` imports by name, directly or not."""
    imported = {
        value.__module__ for value in vars(sys.modules[module]).values() if is_jitted(value)
    }
    checksum = 0
    for name in sorted(imported - {module}):
        source = Path(str(sys.modules[name].__file__)).read_bytes()
        checksum = zlib.crc32(source, checksum ^ _imported_kernels_checksum(name))
    return checksum
