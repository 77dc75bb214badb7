"""Keeps a long-running process as small as what it holds."""

import ctypes
import platform

_M_MMAP_THRESHOLD = -3


def return_freed_memory() -> None:
    """By default glibc comes to keep arrays of up to 32 MB in its heap, which then only grows."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 4 << 20)
