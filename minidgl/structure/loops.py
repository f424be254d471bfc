"""Compiled forms of the few algorithms that NumPy does slowly. Each gives its NumPy form's result.

They never run interpreted. Nodes and edges asked for are int64 and indices int32, so each is
compiled once. Nothing checks bounds, and unsigned subscripts skip the test for negative ones.
"""

from typing import Any

import numpy as np

from minidgl.runtime.compiling import prefetch


def incident(indptr: Any, others: Any, eids: Any, nodes: Any, out: Any, skip: int) -> int:
    """See `subgraphs.incident`. Counts the edges, and writes them after `skip` if they fit."""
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
    """See `subgraphs.induced`, for the sources after the first `skip`. `dst` is not empty."""
    total = 1
    for node in src:
        total += indptr[node + 1] - indptr[node]
    u, v, ids = np.empty(total, np.int32), np.empty(total, np.int32), np.empty(total, np.int32)
    filled, last = np.uint64(0), np.uint32(len(dst) - 1)
    for row, node in enumerate(src, skip):
        for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
            column = min(np.uint32(table[np.uint32(others[at])]), last)
            u[filled], v[filled], ids[filled] = row, column, eids[at]
            filled += np.uint64(dst[column] == others[at])  # a branch here would be a coin toss
    return u[:filled].copy(), v[:filled].copy(), ids[:filled].copy()


def line(indptr: Any, others: Any, eids: Any, src: Any, dst: Any, back: bool, most: int) -> Any:
    """See `paths.line_edges`. If there may be more than `most`, it returns only their number."""
    total = 0
    for node in dst:
        total += indptr[node + 1] - indptr[node]
    size, filled = total + 1 if total <= most else 0, np.uint64(0)
    first, second = np.empty(size, np.int32), np.empty(size, np.int32)
    for edge in range(len(dst) if size else 0):
        for at in range(np.uint64(indptr[dst[edge]]), np.uint64(indptr[dst[edge] + 1])):
            first[filled], second[filled] = edge, eids[at]
            filled += np.uint64(eids[at] != edge if back else others[at] != src[edge])
    return first[:filled], second[:filled], total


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
