"""Pick out parts of a graph and renumber their nodes, in time that depends on the part."""

import numpy as np

from minidgl.errors import DGLError
from minidgl.structure import host
from minidgl.structure.host import Array
from minidgl.structure.topology import Topology


def incident(topology: Topology, end: str, nodes: Array) -> tuple[Array, Array, Array]:
    """The edges whose `end` is in `nodes`, node by node: how many each has, other ends, and ids."""
    indptr, others, eids = host.compressed(topology, end)
    starts = indptr.take(nodes)
    counts = indptr.take(nodes + 1) - starts
    at = host.ranges(starts, counts)
    return counts, others.take(at), eids.take(at)


def induced(topology: Topology, src: Array, dst: Array) -> tuple[Array, Array, Array]:
    """The edges from `src` to `dst`, by source: their ends' positions in those, and their ids."""
    indptr, others, eids = host.compressed(topology, "u")
    if src is not dst:
        numbered(src, topology.num_src)
    starts = indptr.take(src)
    counts = indptr.take(src + 1) - starts
    at = host.ranges(starts, counts)
    others = others.take(at)
    found = numbered(dst, topology.num_dst).take(others)
    kept = (dst.take(found, mode="clip") == others).nonzero()[0] if len(dst) else at[:0]
    rows = np.arange(len(src), dtype=np.int32).repeat(counts)
    return rows.take(kept), found.take(kept), eids.take(at.take(kept))


def numbered(nodes: Array, count: int) -> Array:
    """The position of each of `nodes`, by id. Other entries are junk: clearing them costs O(count)."""
    table, positions = np.empty(count, np.int32), np.arange(len(nodes), dtype=np.int32)
    table[nodes] = positions
    if (repeated := table.take(nodes) != positions).any():
        raise DGLError(f"nodes holds the id {nodes[repeated][0]} twice; use nodes.unique().")
    return table


def renumbered(ids: Array, count: int) -> tuple[Array, Array]:
    """The distinct `ids`, all below `count`, in order of appearance; and where each id is in them."""
    ids = ids.astype(np.int64, copy=False)
    table, positions = np.empty(count, np.int64), np.arange(len(ids))
    table[ids] = len(ids)
    np.minimum.at(table, ids, positions)
    distinct = ids[table.take(ids) == positions]
    table[distinct] = positions[: len(distinct)]
    return distinct, table.take(ids)


def distinct(ids: Array) -> Array:
    """The distinct `ids`, sorted."""
    ids = np.sort(ids)
    first = np.ones(len(ids), bool)
    np.not_equal(ids[1:], ids[:-1], out=first[1:])
    return ids[first]


def within(topology: Topology, end: str, nodes: Array, hops: int) -> Array:
    """`nodes` and those up to `hops` away, sorted, along in-edges (`v`) or out-edges (`u`)."""
    nodes = distinct(nodes.astype(np.int32))
    for _ in range(hops):
        known, nodes = nodes, distinct(np.concatenate([nodes, incident(topology, end, nodes)[1]]))
        if len(nodes) == len(known):
            break
    return nodes
