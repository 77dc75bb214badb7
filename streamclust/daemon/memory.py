"""Returns freed memory to the operating system, so that a long-running process stays small."""

import ctypes
import mmap
import platform
import time
from functools import cache
from itertools import count
from pathlib import Path

from streamclust.columns.threads import on_a_thread

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 1 << 30


@cache
def return_freed_memory() -> None:
    """By default glibc keeps freed arrays of up to 32 MB, in a heap for each thread."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        # With less, each step would have to get its pages from the kernel again.
        libc.mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        on_a_thread(lambda: _keep_trimming(libc))


def _keep_trimming(libc: ctypes.CDLL) -> None:
    """Trim the heaps every two seconds, or four times a second in a large process.

    The faster rate lowers the peak, and costs about a tenth of the top speed.
    """
    for quarter in count():
        time.sleep(0.25)
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        if quarter % 8 == 0 or resident > _LARGE_BYTES:
            libc.malloc_trim(0)
