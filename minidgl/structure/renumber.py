"""Pick out parts of a graph and renumber their nodes, in time that depends on the part."""

import numpy as np

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.runtime.compiling import compiled, prefetch
from minidgl.structure import Array, numpy_view

_tables: list[Array] = []  # a pool of zeroed scratch arrays for `renumbered`


def incident(topology: Topology, end: str, nodes: Array) -> tuple[Array, Array, Array]:
    """The edges whose `end` is in `nodes`, node by node: that end, the other, and their ids."""
    indptr, others, eids = numpy_view.compressed(topology, end)
    starts, counts = spans(indptr, nodes)
    numpy_view.check_size(counts.sum(), "Following these nodes' edges")
    at = numpy_view.ranges(starts, counts)
    return numpy_view.long(nodes).repeat(counts), others.take(at), eids.take(at)


def edges(topology: Topology, end: str, nodes: Array) -> tuple[Array, Array, Array]:
    """`incident`, as sources, destinations and ids."""
    own, others, eids = incident(topology, end, nodes)
    return (own, others, eids) if end == "u" else (others, own, eids)


def spans(indptr: Array, nodes: Array) -> tuple[Array, Array]:
    """Where each node's edges start in a CSR or CSC, and how many they are."""
    starts = indptr.take(nodes)
    return starts, indptr[1:].take(nodes) - starts


def induced(topology: Topology, src: Array, dst: Array) -> tuple[Array, Array, Array]:
    """The edges from `src` to `dst`, by source: their ends' positions in those, and their ids."""
    indptr, others, eids = numpy_view.compressed(topology, "u")
    table = numbered(dst, topology.num_dst)
    if src is not dst:
        numbered(src, topology.num_src)  # refuses repeats
    if len(dst) == 0:
        return eids[:0].copy(), eids[:0].copy(), eids[:0].copy()
    starts, counts = spans(indptr, src)
    at = numpy_view.ranges(starts, counts)
    others = others.take(at)
    places = table.take(others)
    kept = (dst.take(places, mode="clip") == others).nonzero()[0]
    rows = np.arange(len(src), dtype=np.int32).repeat(counts)
    return rows.take(kept), places.take(kept), eids.take(at.take(kept))


def numbered(nodes: Array, count: int, name: str = "nodes") -> Array:
    """The position of each of `nodes`, by id. The rest is junk, as clearing it takes O(count)."""
    table, positions = np.empty(count, np.int32), np.arange(len(nodes), dtype=np.int32)
    table[nodes] = positions
    if np.count_nonzero(repeated := table.take(nodes) != positions):
        raise DGLError(f"{name} holds the id {nodes[repeated][0]} twice; use {name}.unique().")
    return table


def renumbered(ids: Array, count: int, first: Array = numpy_view.NONE) -> tuple[Array, Array]:
    """The nodes `first` and then the other `ids` as they appear; and each id's place among them.

    The graph has `count` nodes.
    """
    if len(ids) + count > 2**8 and (loop := compiled(_renumbered, 4 * len(ids))):
        try:
            table = _tables.pop()
        except IndexError:
            table = np.zeros(count, np.int32)
        table = table if len(table) >= count else np.zeros(count, np.int32)
        nodes = np.empty(len(first) + min(len(ids), count) + 1, np.int64)
        nodes[: len(first)], places = first, np.empty(len(ids), np.int32)
        found = loop(np.ascontiguousarray(ids, np.int32), table, nodes, len(first), places)
        _tables.append(table)
        return nodes[:found], places
    if count > 2**13 + 64 * (len(ids) + len(first)):  # a table of their own is much smaller
        known, ranks = np.unique(np.concatenate([first, ids]), return_inverse=True)
        nodes, places = renumbered(ranks[len(first) :], len(known), ranks[: len(first)])
        return known.take(nodes), places
    ids, positions = numpy_view.long(ids), np.arange(len(ids), dtype=np.int32)
    table = np.empty(count, np.int32)
    table[ids] = len(ids)
    np.minimum.at(table, ids, positions)
    table[first] = -1
    nodes = np.concatenate([first, ids[table.take(ids) == positions]])
    table[nodes] = np.arange(len(nodes), dtype=np.int32)
    return nodes, table.take(ids)


def distinct(ids: Array) -> Array:
    """The distinct `ids`, sorted."""
    ids = np.sort(ids)
    first = np.empty(len(ids), bool)
    first[:1] = True
    np.not_equal(ids[1:], ids[:-1], out=first[1:])
    return ids[first]


# The twin for large jobs. It checks no bounds; unsigned subscripts skip the test for negative ones.
def _renumbered(ids: Array, table: Array, nodes: Array, known: int, out: Array) -> int:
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
