"""Union-find in one array. `parent` starts as `arange(n)`; a set's root is its least member."""

import numpy as np

from streamclust.columns.arrays import Codes
from streamclust.columns.jit import inlined, kernel


@inlined
def find(parent: Codes, member: int) -> int:
    """The root of `member`. Halves the path in `parent` on the way."""
    while parent[member] != member:
        parent[member] = parent[parent[member]]
        member = parent[member]
    return member


@inlined
def union(parent: Codes, one: int, other: int) -> int:
    """Join the sets of two members. Returns the root of both."""
    one, other = find(parent, one), find(parent, other)
    parent[max(one, other)] = min(one, other)
    return min(one, other)


@kernel
def roots(parent: Codes) -> Codes:
    """The root of every member. Changes nothing."""
    found = np.empty(len(parent), np.int32)
    for member in range(len(parent)):
        found[member] = member if parent[member] == member else found[parent[member]]
    return found
