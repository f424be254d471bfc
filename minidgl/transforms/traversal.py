"""Breadth-first, depth-first and topological searches, and passing messages in their order.

There are two loops, in plain Python, which numba compiles for all but tiny graphs. Nothing checks
bounds, and unsigned subscripts skip the test for negative ones.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.core.udf import MessageFn, NodeFn
from minidgl.graph import Graph, ordinary
from minidgl.methods.as_function import as_function
from minidgl.runtime.imports import export_definitions
from minidgl.structure import Array, numpy_view
from minidgl.structure.concat import collector_paused
from minidgl.typing import Ids

FORWARD, BACK, NONTREE = range(3)
ONCE = np.ones(1, np.int32)  # a node is found by the first edge that reaches it
Index = tuple[Array, ...]  # a CSR or CSC: offsets, other ends and edge ids
Levels = tuple[Tensor, ...]


def bfs_nodes_generator(graph: Graph, source: Ids, reverse: bool = False) -> Levels:
    """The nodes at distance 0, 1, 2, ... from `source`; against the edges, if `reverse`.

    >>> bfs_nodes_generator(Graph(([0, 0, 2], [1, 2, 3])), 0)
    (tensor([0]), tensor([1, 2]), tensor([3]))
    """
    nodes, _, sizes = _levels("bfs_nodes_generator", graph, source, reverse)
    return _split(nodes, sizes, graph, graph.idtype)


def bfs_edges_generator(graph: Graph, source: Ids, reverse: bool = False) -> Levels:
    """The ids of the edges that first reach the nodes at distance 1, 2, ... from `source`.

    >>> bfs_edges_generator(Graph(([0, 0, 2, 1], [1, 2, 3, 3])), 0)
    (tensor([0, 1]), tensor([3]))
    """
    _, eids, sizes = _levels("bfs_edges_generator", graph, source, reverse)
    return _split(eids, sizes[1:], graph, graph.idtype)


def topological_nodes_generator(graph: Graph, reverse: bool = False) -> Levels:
    """The nodes in levels, each right after its last predecessor; or successor, if `reverse`.

    >>> topological_nodes_generator(Graph(([0, 0, 2], [1, 2, 1])))
    (tensor([0]), tensor([2]), tensor([1]))
    """
    topology = ordinary(graph, "topological_nodes_generator").topology
    degrees = numpy_view.array(topology.degrees("u" if reverse else "v")).astype(np.int32)
    roots = np.flatnonzero(degrees == 0)
    nodes, _, sizes = _levels("topological_nodes_generator", graph, roots, reverse, degrees)
    if left := graph.num_nodes() - len(nodes):
        raise DGLError(
            f"The graph has no topological order: {left} of its nodes are on a cycle or behind "
            "one. Self-loops and edges in both directions are cycles too."
        )
    return _split(nodes, sizes, graph, graph.idtype)


def dfs_edges_generator(graph: Graph, source: Ids, reverse: bool = False) -> Levels:
    """The ids of the edges of a depth-first search from each `source`, a step of each at a time.

    >>> dfs_edges_generator(Graph(([0, 0, 1], [1, 2, 3])), 0)
    (tensor([0]), tensor([2]), tensor([1]))
    """
    return cast(Levels, dfs_labeled_edges_generator(graph, source, reverse, return_labels=False))


def dfs_labeled_edges_generator(
    graph: Graph,
    source: Ids,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    return_labels: bool = True,
) -> Levels | tuple[Levels, Levels]:
    """`dfs_edges_generator`, and a label for each edge: 0 where it finds a node.

    `has_reverse_edge` lists such an edge again, labelled 1, when the search backs out of it.
    `has_nontree_edge` adds the edges into nodes that were found before, labelled 2.
    """
    index, sources = _start("A depth-first search", graph, source, reverse)
    run = numpy_view.loop(_depth_first, _steps(graph.topology))
    wanted, found_by = (bool(has_reverse_edge), bool(has_nontree_edge)), np.full(len(index[0]), -1)
    searches = [run(index, found_by, i, node, *wanted) for i, node in enumerate(sources.tolist())]
    steps = np.concatenate([numpy_view.NONE, *(np.arange(len(x)) for x in searches)])
    codes = np.concatenate([numpy_view.NONE, *searches])[steps.argsort(kind="stable")]
    sizes = np.bincount(steps)
    eids = _split(codes >> 2, sizes, graph, graph.idtype)
    return (eids, _split(codes & 3, sizes, graph, torch.int64)) if return_labels else eids


prop_nodes = as_function(Graph.prop_nodes, __name__, "graph")
prop_edges = as_function(Graph.prop_edges, __name__, "graph")


def prop_nodes_topo(
    graph: Graph,
    message_func: MessageFn,
    reduce_func: NodeFn,
    reverse: bool = False,
    apply_node_func: NodeFn | None = None,
) -> None:
    """`prop_nodes` in topological order, as a Tree-LSTM goes from the leaves to the root."""
    levels = topological_nodes_generator(graph, reverse)
    graph.prop_nodes(levels, message_func, reduce_func, apply_node_func)


def prop_nodes_bfs(
    graph: Graph,
    source: Ids,
    message_func: MessageFn,
    reduce_func: NodeFn,
    reverse: bool = False,
    apply_node_func: NodeFn | None = None,
) -> None:
    """`prop_nodes` over the levels of `bfs_nodes_generator`."""
    levels = bfs_nodes_generator(graph, source, reverse)
    graph.prop_nodes(levels, message_func, reduce_func, apply_node_func)


def prop_edges_dfs(
    graph: Graph,
    source: Ids,
    message_func: MessageFn,
    reduce_func: NodeFn,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    apply_node_func: NodeFn | None = None,
) -> None:
    """`prop_edges` over the steps of `dfs_labeled_edges_generator`."""
    kinds = has_reverse_edge, has_nontree_edge
    steps = dfs_labeled_edges_generator(graph, source, reverse, *kinds, return_labels=False)
    graph.prop_edges(steps, message_func, reduce_func, apply_node_func)


def distances(topology: Topology, roots: Array) -> Array:
    """The fewest edges from each of `roots` to each node, or -1: `(roots, nodes)`."""
    index, work = numpy_view.compressed(topology, "u"), len(roots) * _steps(topology)
    found = np.empty((len(roots), topology.num_src), np.int64)
    run = numpy_view.loop(_breadth_first, 4 * work)  # it is run on every graph of a data set
    numpy_view.in_shares(
        lambda i, j: len(run(index, roots[i:j, None].copy(), ONCE, found[i:j])), len(roots), work
    )
    return found


def _steps(topology: Topology) -> int:
    return topology.num_src + topology.num_edges


def _start(action: str, graph: Graph, source: Ids, reverse: bool) -> tuple[Index, Array]:
    """The CSR, or with `reverse` the CSC, and the checked sources."""
    topology = ordinary(graph, action).topology
    sources = numpy_view.checked(source, "source", topology.num_src, "nodes")
    return numpy_view.compressed(topology, "v" if reverse else "u"), sources


def _split(values: Array, sizes: Array, graph: Graph, dtype: torch.dtype) -> Levels:
    with collector_paused():  # there may be a tensor for every edge
        return numpy_view.tensor(values, graph.device, dtype).split_with_sizes(sizes.tolist())


def _levels(action: str, graph: Graph, source: Ids, reverse: bool, needed: Array = ONCE) -> Index:
    """The nodes as they are found, the edges that found them, and the size of each level."""
    index, sources = _start(action, graph, source, reverse)
    run = numpy_view.loop(_breadth_first, _steps(graph.topology))
    return run(index, sources[None], needed, np.empty((1, graph.num_nodes()), np.int64))


def _breadth_first(index: Index, sources: Array, needed: Array, depths: Array) -> Index:
    """A search from each row of `sources` fills that row of `depths`, with -1 where it never gets.

    A node is found once `needed` of its in-edges have been followed. With all of them, this is
    Kahn's topological sort. Returns `_levels` for the last search.
    """
    (indptr, others, eids), stop, level = index, 0, 0
    room, waiting = len(indptr) + sources.shape[1], np.empty(depths.shape[1], np.int32)
    queue, via, sizes = np.empty(room, np.int64), np.empty(room, np.int32), np.empty(room, np.int64)
    for search in range(len(sources)):
        start, stop, level = 0, sources.shape[1], 0
        waiting[:], depths[search] = 0, -1
        waiting += needed
        for i in range(stop):
            queue[i], waiting[sources[search, i]] = sources[search, i], 0
        while start < stop:
            frontier, sizes[level], start = queue[start:stop], stop - start, stop
            for node in frontier:
                depths[search, node] = level
                for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                    other = np.uint32(others[at])
                    queue[np.uint64(stop)], via[np.uint64(stop)] = other, eids[at]
                    waiting[other] -= 1
                    stop += waiting[other] == 0  # a branch would be mispredicted half of the time
            level += 1
    return queue[:stop], via[sources.shape[1] : stop], sizes[:level]


def _depth_first(
    index: Index, found_by: Array, search: int, source: int, back: bool, nontree: bool
) -> Array:
    """The steps of one search, as `4 * edge + label`. It marks its nodes in `found_by`."""
    (indptr, others, eids), found_by[source] = index, search
    path = [(indptr[source], indptr[source + 1])]  # for each of its nodes, the edges left to try
    codes = [np.int64(0) for _ in range(0)]  # an empty list, whose type numba can tell
    while path:
        edge, stop = path.pop()
        if edge == stop:
            if back and path:
                codes.append(4 * np.int64(eids[path[-1][0] - 1]) + BACK)
            continue
        node = others[edge]
        path.append((np.int32(edge + 1), stop))
        if found_by[node] != search:
            found_by[node] = search
            codes.append(4 * np.int64(eids[edge]) + FORWARD)
            path.append((indptr[node], indptr[node + 1]))
        elif nontree:
            codes.append(4 * np.int64(eids[edge]) + NONTREE)
    return np.array(codes, np.int64)


export_definitions(globals(), "distances")
