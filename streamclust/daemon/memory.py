"""Keeps a long-running process as small as what it holds."""

import ctypes
import platform
import time
from functools import cache

from consumers.threads import on_a_thread

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TRIM_SECONDS = 0.25  # On a backlog, the holes in the heap grow by 150 MB a second.


@cache
def return_freed_memory() -> None:
    """By default glibc keeps freed arrays of up to 32 MB, in a heap for each thread."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 << 20)  # Or every step would fault its pages in anew.
        on_a_thread(lambda: _keep_trimming(libc))


def _keep_trimming(libc: ctypes.CDLL) -> None:
    while True:
        time.sleep(_TRIM_SECONDS)
        libc.malloc_trim(0)
