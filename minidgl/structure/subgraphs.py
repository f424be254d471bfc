"""Pick out parts of a graph and renumber their nodes, in time that depends on the part."""

import numpy as np

from minidgl.base import DGLError
from minidgl.structure import host, loops
from minidgl.structure.host import Array
from minidgl.structure.topology import Topology


def incident(topology: Topology, end: str, nodes: Array) -> tuple[Array, Array, Array]:
    """The edges whose `end` is in `nodes`, node by node: that end, the other, and their ids."""
    indptr, others, eids = host.compressed(topology, end)
    if loop := loops.compiled(loops.incident, _expected(topology, end, nodes)):
        return loop(indptr, others, eids, host.long(nodes))
    counts, at = _slots(indptr, nodes)
    return nodes.repeat(counts), others.take(at), eids.take(at)


def induced(topology: Topology, src: Array, dst: Array) -> tuple[Array, Array, Array]:
    """The edges from `src` to `dst`, by source: their ends' positions in those, and their ids."""
    indptr, others, eids = host.compressed(topology, "u")
    table = numbered(dst, topology.num_dst)
    if src is not dst:
        numbered(src, topology.num_src)  # refuses repeats
    if len(dst) == 0:
        return eids[:0].copy(), eids[:0].copy(), eids[:0].copy()
    if loop := loops.compiled(loops.induced, _expected(topology, "u", src)):
        return loop(indptr, others, eids, host.long(src), host.long(dst), table)
    counts, at = _slots(indptr, src)
    others = others.take(at)
    found = table.take(others)
    kept = (dst.take(found, mode="clip") == others).nonzero()[0]
    rows = np.arange(len(src), dtype=np.int32).repeat(counts)
    return rows.take(kept), found.take(kept), eids.take(at.take(kept))


def _expected(topology: Topology, end: str, nodes: Array) -> int:
    return len(nodes) * topology.num_edges // (topology.count(end) or 1)


def _slots(indptr: Array, nodes: Array) -> tuple[Array, Array]:
    starts = indptr.take(nodes)
    counts = indptr.take(nodes + 1) - starts
    return counts, host.ranges(starts, counts)


def numbered(nodes: Array, count: int) -> Array:
    """The position of each of `nodes`, by id. The rest is junk, as clearing it takes O(count)."""
    table, positions = np.empty(count, np.int32), np.arange(len(nodes), dtype=np.int32)
    table[nodes] = positions
    if np.count_nonzero(repeated := table.take(nodes) != positions):
        raise DGLError(f"nodes holds the id {nodes[repeated][0]} twice; use nodes.unique().")
    return table


def renumbered(ids: Array, count: int) -> tuple[Array, Array]:
    """The distinct `ids`, all below `count`, as they appear; and where each id is among them."""
    ids = host.long(ids)
    if loop := loops.compiled(loops.renumbered, len(ids)):
        return loop(ids, count)
    table, positions = np.empty(count, np.int64), np.arange(len(ids))
    table[ids] = len(ids)
    np.minimum.at(table, ids, positions)
    distinct = ids[table.take(ids) == positions]
    table[distinct] = positions[: len(distinct)]
    return distinct, table.take(ids)


def distinct(ids: Array) -> Array:
    """The distinct `ids`, sorted."""
    ids = np.sort(ids)
    first = np.empty(len(ids), bool)
    first[:1] = True
    np.not_equal(ids[1:], ids[:-1], out=first[1:])
    return ids[first]


def within(topology: Topology, end: str, nodes: Array, hops: int) -> Array:
    """`nodes` and those up to `hops` away, sorted, along in-edges (`v`) or out-edges (`u`)."""
    nodes = distinct(nodes)
    for _ in range(hops):
        reached = incident(topology, end, nodes)[1]
        known, nodes = nodes, distinct(np.concatenate([nodes, reached], dtype=np.int32))
        if len(nodes) == len(known):
            break
    return nodes
