"""Compiled forms of the few algorithms that NumPy does slowly. Each gives its NumPy form's result.

They never run interpreted. Nodes and edges asked for are int64 and indices int32, so each is
compiled once. Nothing checks bounds, and unsigned subscripts skip the test for negative ones.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from minidgl import config

LARGE = 100_000  # ids in a call that repays loading numba
PATIENCE = 2**24  # ids that NumPy handles, in smaller calls, in about the time that this takes
CALL = 2_000  # a call's own cost, in ids
_work = 0


def compiled(loop: Callable[..., Any], size: int) -> Callable[..., Any] | None:
    """`loop` as machine code, or None while numba is not worth loading for `size` ids."""
    global _work
    if config.backend == "auto" and "minidgl.runtime.jit" not in sys.modules:
        _work += size + CALL
        if size < LARGE and _work < PATIENCE:
            return None
    return None if config.backend == "torch" else _jit(loop)


@cache
def _jit(loop: Callable[..., Any]) -> Callable[..., Any]:
    from minidgl.runtime.jit import jit

    return jit(loop)


def incident(indptr: Any, others: Any, eids: Any, nodes: Any) -> Any:
    """See `subgraphs.incident`."""
    total = 0
    for node in nodes:
        total += indptr[node + 1] - indptr[node]
    own, reached = np.empty(total, np.int32), np.empty(total, np.int32)
    ids, filled = np.empty(total, np.int64), np.uint64(0)
    for node in nodes:
        for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            own[filled], reached[filled], ids[filled] = node, others[at], eids[at]
            filled += np.uint64(1)
    return own, reached, ids


def induced(indptr: Any, others: Any, eids: Any, src: Any, dst: Any, table: Any) -> Any:
    """See `subgraphs.induced`. `dst` is not empty."""
    total = 1
    for node in src:
        total += indptr[node + 1] - indptr[node]
    u, v, ids = np.empty(total, np.int32), np.empty(total, np.int32), np.empty(total, np.int64)
    filled, last = np.uint64(0), np.uint32(len(dst) - 1)
    for row, node in enumerate(src):
        for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            column = min(np.uint32(table[np.uint32(others[at])]), last)
            u[filled], v[filled], ids[filled] = row, column, eids[at]
            filled += np.uint64(dst[column] == others[at])  # a branch here would be a coin toss
    return u[:filled].copy(), v[:filled].copy(), ids[:filled]


def renumbered(ids: Any, count: int) -> Any:
    """See `subgraphs.renumbered`."""
    table, places = np.empty(count, np.int32), np.empty(len(ids), np.int32)
    for node in ids:
        table[node] = -1
    distinct, found = np.empty(min(len(ids), count) + 1, np.int64), 0
    for i, node in enumerate(ids):
        new = table[node] < 0
        places[i] = table[node] = found if new else table[node]
        distinct[found] = node
        found += new
    return distinct[:found], places


def search(starts: Any, keys: Any, rows: Any, wanted: Any) -> Any:
    """`keys.searchsorted(wanted)`, where `wanted[i]` is known to fall in the row `rows[i]`."""
    low, left = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    active = np.empty(1024, np.uint64)
    for first in range(0, len(rows), 1024):  # searches that take turns wait for memory together
        count = np.uint64(0)
        for i in range(first, min(first + 1024, len(rows))):
            low[i], left[i] = starts[rows[i]], starts[rows[i] + 1] - starts[rows[i]]
            active[count] = i
            count += np.uint64(left[i] > 0)
        while count:
            turn, count = active[:count], np.uint64(0)
            for j in turn:
                half = left[j] >> 1
                low[j] += (keys[np.uint64(low[j] + half)] < wanted[j]) * (left[j] - half)
                left[j], active[count] = half, j
                count += np.uint64(half > 0)
    return low


def breadth_first(indptr: Any, others: Any, sources: Any) -> Any:
    """See `paths.breadth_first`."""
    unseen, queue = np.ones(len(indptr), np.bool_), np.empty(len(indptr) + len(sources), np.int64)
    sizes, levels, start, stop = np.empty(len(indptr), np.int64), 0, 0, len(sources)
    for i, node in enumerate(sources):
        queue[i], unseen[node] = node, False
    while start < stop:
        level, sizes[levels], levels, start = queue[start:stop], stop - start, levels + 1, stop
        for node in level:
            for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                other = np.uint32(others[at])
                queue[np.uint64(stop)] = other
                stop += unseen[other]
                unseen[other] = False
    return queue[:stop], sizes[:levels]


def topological(indptr: Any, others: Any, waiting: Any) -> Any:
    """See `paths.topological`."""
    queue, sizes = np.empty(len(indptr), np.int64), np.empty(len(indptr), np.int64)
    levels = start = stop = 0
    for node in range(len(waiting)):
        queue[stop] = node
        stop += waiting[node] == 0
    while start < stop:
        level, sizes[levels], levels, start = queue[start:stop], stop - start, levels + 1, stop
        for node in level:
            for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                other = np.uint32(others[at])
                waiting[other] -= 1
                queue[np.uint64(stop)] = other
                stop += waiting[other] == 0
    return queue[:stop], sizes[:levels]
