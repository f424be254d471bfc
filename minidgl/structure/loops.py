"""Compiled twins of the three functions of `renumber.py` that sampling and subgraphs rest on.

Each gives its NumPy form's result, and never runs interpreted. Nodes asked for are int64 and
indices int32, so each is compiled once. Nothing checks bounds, and unsigned subscripts skip the
test for negative ones.
"""

from typing import Any

import numpy as np

from minidgl.runtime.compiling import prefetch


def incident(indptr: Any, others: Any, eids: Any, nodes: Any, out: Any, skip: int) -> int:
    """See `renumber.incident`. Counts the edges, and writes them after `skip` if they fit."""
    total = 0
    for node in nodes:
        total += indptr[node + 1] - indptr[node]
    own, reached, ids, first = out[0], out[1], out[2], np.uint64(skip)
    for i in range(len(nodes) if skip + total <= len(own) else 0):
        node, soon = nodes[i], indptr[nodes[min(i + 8, len(nodes) - 1)]]
        prefetch(others, soon)
        prefetch(eids, soon)
        for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            own[first], reached[first], ids[first] = node, others[at], eids[at]
            first += np.uint64(1)
    return total


def induced(indptr: Any, others: Any, eids: Any, src: Any, skip: int, dst: Any, table: Any) -> Any:
    """See `renumber.induced`, for the sources after the first `skip`. `dst` is not empty."""
    total = 1
    for node in src:
        total += indptr[node + 1] - indptr[node]
    u, v, ids = np.empty(total, np.int32), np.empty(total, np.int32), np.empty(total, np.int32)
    filled, last = np.uint64(0), np.uint32(len(dst) - 1)
    for row, node in enumerate(src, skip):
        for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            column = min(np.uint32(table[np.uint32(others[at])]), last)
            u[filled], v[filled], ids[filled] = row, column, eids[at]
            filled += np.uint64(dst[column] == others[at])  # a branch would be mispredicted
    return u[:filled].copy(), v[:filled].copy(), ids[:filled].copy()


def renumbered(ids: Any, table: Any, nodes: Any, known: int, out: Any) -> int:
    """Add new `ids` to the first `known` of `nodes`, put their places in `out`, and count nodes.

    `table` has a zero for each node of the graph, before and after.
    """
    for i in range(known):
        table[nodes[i]] = i + 1
    count = np.uint64(known)
    for i in range(len(ids)):  # without a branch, which would be mispredicted half of the time
        prefetch(table, ids[min(i + 24, len(ids) - 1)])
        node = np.uint32(ids[i])
        place = np.uint64(table[node])
        new = np.uint64(place == 0)
        nodes[count] = node
        count += new
        place += new * count
        table[node], out[i] = place, place - np.uint64(1)
    for at in range(count):
        table[np.uint64(nodes[at])] = 0
    return int(count)
