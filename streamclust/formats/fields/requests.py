"""The request line and status of HTTP, as logs write them."""

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Ints
from streamclust.columns.jit import kernel
from streamclust.columns.scan import (
    SLASH,
    SPACE,
    is_capital,
    peek,
    read_digits,
    skip_space,
    trim_space,
)
from streamclust.columns.strings import Strings, tail_word, u64

_PROTOCOL = u64(int.from_bytes(b" HTTP/", "little"))


def request_targets(column: Strings) -> Strings:
    """The URL of each HTTP request line. Other text is left as it is.

    >>> request_targets(Strings.of(["GET /a HTTP/1.1", "/b", "FAQ page"])).to_list()
    ['/a', '/b', 'FAQ page']
    """
    return Strings(column.data, *_find_targets(column))


@kernel
def statuses(column: Strings) -> NDArray[np.int16]:
    """Each row's HTTP status, or 0 if it doesn't begin with a number of three digits."""
    data, start, end = column
    statuses = np.empty(len(start), np.int16)
    for row in range(len(start)):
        number, stop = read_digits(data, start[row], end[row])
        statuses[row] = number if stop - start[row] == 3 else 0
    return statuses


@kernel
def _find_targets(column: Strings) -> tuple[Ints, Ints]:
    data, start, end = column
    first, last = np.empty(len(start), np.int64), np.empty(len(start), np.int64)
    for row in range(len(start)):
        at, stop = first[row], last[row] = start[row], end[row]
        while is_capital(peek(data, at, stop)):
            at += 1
        if at - start[row] >= 3 and peek(data, at, stop) == SPACE:
            for length in (9, 7, 10):  # Of " HTTP/1.1", " HTTP/2" and " HTTP/V1.0".
                cut = stop - length
                if cut >= at and tail_word(data, cut, cut + 6) == _PROTOCOL:
                    stop = cut
                    break
            at = skip_space(data, at, stop)
            if stop < end[row] or peek(data, at, stop) == SLASH:
                first[row], last[row] = at, trim_space(data, at, stop)
    return first, last
