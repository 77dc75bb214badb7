"""The request line, status and purpose of HTTP requests, as logs write them."""

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.distinct import Distinct
from streamclust.columns.jit import kernel
from streamclust.columns.scan import (
    SLASH,
    SPACE,
    fetch_ahead,
    is_capital,
    peek,
    read_digits,
    skip_space,
    trim_space,
)
from streamclust.columns.strings import Strings, tail_word, u64

_PROTOCOL = u64(int.from_bytes(b" HTTP/", "little"))


def split_requests(column: Strings) -> tuple[Strings, Strings]:
    """The method and the URL of each HTTP request line. Other text is taken for a URL alone.

    >>> [part.to_list() for part in split_requests(Strings.of(["GET /a HTTP/1.1", "FAQ page"]))]
    [['GET', ''], ['/a', 'FAQ page']]
    """
    method_end, first, last = _find_targets(column)
    return Strings(column.data, column.start, method_end), Strings(column.data, first, last)


def is_prefetch(purposes: Strings) -> Bools:
    """Which values of Sec-Purpose, Purpose or X-Moz say that nobody has clicked yet.

    >>> is_prefetch(Strings.of(["prefetch;prerender", "", "billing"])).tolist()
    [True, False, False]
    """
    return Distinct.of(purposes).map(lambda text: "prefetch" in text.lower()).astype(np.bool_)


@kernel
def statuses(column: Strings) -> NDArray[np.int16]:
    """Each row's HTTP status, or 0 if it doesn't begin with a number of three digits."""
    data, start, end = column
    statuses = np.empty(len(start), np.int16)
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        number, stop = read_digits(data, start[row], end[row])
        statuses[row] = number if stop - start[row] == 3 else 0
    return statuses


@kernel
def _find_targets(column: Strings) -> tuple[Ints, Ints, Ints]:
    data, start, end = column
    first, last = np.empty(len(start), np.int64), np.empty(len(start), np.int64)
    method_end = start.copy()
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        at, stop = first[row], last[row] = start[row], end[row]
        while is_capital(peek(data, at, stop)):
            at += 1
        if at - start[row] >= 3 and peek(data, at, stop) == SPACE:
            for length in (9, 7, 10):  # Of " HTTP/1.1", " HTTP/2" and " HTTP/V1.0".
                cut = stop - length
                if cut >= at and tail_word(data, cut, cut + 6) == _PROTOCOL:
                    stop = cut
                    break
            target = skip_space(data, at, stop)
            if stop < end[row] or peek(data, target, stop) == SLASH:
                method_end[row], first[row], last[row] = at, target, trim_space(data, target, stop)
    return method_end, first, last
