"""Compiled twins of NumPy code in `renumber.py` and `edge_lookup.py`, for large jobs.

Each gives its NumPy form's result, and never runs interpreted. Nodes asked for are int64 and
indices int32, so each is compiled once. Nothing checks bounds, and unsigned subscripts skip the
test for negative ones.
"""

from typing import Any

import numpy as np

from minidgl.runtime.compiling import prefetch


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
