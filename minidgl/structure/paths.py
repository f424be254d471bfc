"""Follow edges from one to the next: line graphs, powers, and traversals."""

import numpy as np

from minidgl.base import DGLError
from minidgl.structure import host, loops
from minidgl.structure.host import Array
from minidgl.structure.ids import MAX_COUNT
from minidgl.structure.subgraphs import incident, renumbered
from minidgl.structure.topology import Topology


def line_edges(topology: Topology, backtracking: bool) -> tuple[Array, Array]:
    """The pairs of different edges of which the second starts where the first ends."""
    src, dst = host.ends(topology)
    counts = host.array(topology.degrees("u")).take(dst)
    _check_size(counts.sum(), "line_graph")
    _, reached, second = incident(topology, "u", dst)
    first = np.arange(len(src), dtype=np.int32).repeat(counts)
    kept = first != second if backtracking else reached != src.repeat(counts)
    return first[kept], second[kept]


def path_edges(topology: Topology, length: int) -> tuple[Array, Array]:
    """The two ends of every path of `length` edges."""
    from scipy import sparse

    shape, ones = (topology.num_src, topology.num_dst), np.ones(topology.num_edges)
    steps = sparse.coo_matrix((ones, host.ends(topology)), shape)
    paths = (steps if length == 1 else steps.tocsr() ** length).tocoo(copy=False)
    _check_size(paths.data.sum(), "khop_graph")
    counts = paths.data.astype(np.int64)
    return paths.row.repeat(counts), paths.col.repeat(counts)


def _check_size(edges: float, action: str) -> None:
    if not edges <= MAX_COUNT:
        raise DGLError(
            f"{action} would make {edges:.3g} edges, but a graph holds at most {MAX_COUNT:,}. "
            "Apply it to a subgraph."
        )


def _cost(topology: Topology) -> int:
    return topology.num_edges + 10 * topology.num_src  # each node may be a level of its own


def breadth_first(topology: Topology, end: str, sources: Array) -> tuple[Array, list[int]]:
    """The nodes in the order that a search from `sources` finds them, and each level's size."""
    if loop := loops.compiled(loops.breadth_first, _cost(topology)):
        nodes, sizes = loop(*host.compressed(topology, end)[:2], sources)
        return nodes, sizes.tolist()
    unseen, levels, level = np.ones(topology.num_src, bool), [sources[:0]], sources
    while len(level):
        levels.append(level)
        unseen[level] = False
        reached = incident(topology, end, level)[1]
        level = renumbered(reached[unseen.take(reached)], len(unseen))[0]
    return np.concatenate(levels), [len(level) for level in levels[1:]]


def topological(topology: Topology, end: str) -> tuple[Array, list[int]]:
    """The nodes, each after all that have an edge to it, and each level's size.

    Nodes on a cycle, or after one, are left out.
    """
    waiting = host.array(topology.degrees("v" if end == "u" else "u")).copy()
    if loop := loops.compiled(loops.topological, _cost(topology)):
        nodes, sizes = loop(*host.compressed(topology, end)[:2], waiting)
        return nodes, sizes.tolist()
    level = (waiting == 0).nonzero()[0]
    levels = [level[:0]]
    while len(level):
        levels.append(level)
        reached = incident(topology, end, level)[1]
        np.subtract.at(waiting, reached, 1)
        ready = reached[waiting.take(reached) == 0]  # each takes the place of its last edge
        level = renumbered(ready[::-1], len(waiting))[0][::-1]
    return np.concatenate(levels), [len(level) for level in levels[1:]]
