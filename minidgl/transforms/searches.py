"""Breadth-first, depth-first and topological searches.

Each is one loop in plain Python, which numba compiles for all but tiny graphs. Nothing checks
bounds, and unsigned subscripts skip the test for negative ones.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.structure import numpy_view
from minidgl.structure.concat import collector_paused
from minidgl.structure.ids import Ids
from minidgl.structure.numpy_view import PIECE, Array
from minidgl.transforms.arguments import ordinary

FORWARD, BACK, NONTREE = range(3)
Levels = tuple[Tensor, ...]


def bfs_nodes_generator(graph: Graph, source: Ids, reverse: bool = False) -> Levels:
    """The nodes at distance 0, 1, 2, ... from `source`; against the edges, if `reverse`.

    >>> bfs_nodes_generator(Graph(([0, 0, 2], [1, 2, 3])), 0)
    (tensor([0]), tensor([1, 2]), tensor([3]))
    """
    nodes, _, sizes = _bfs_tree("bfs_nodes_generator", graph, source, reverse)
    return _split(nodes, sizes, graph, graph.idtype)


def bfs_edges_generator(graph: Graph, source: Ids, reverse: bool = False) -> Levels:
    """The ids of the edges that first reach the nodes at distance 1, 2, ... from `source`.

    >>> bfs_edges_generator(Graph(([0, 0, 2, 1], [1, 2, 3, 3])), 0)
    (tensor([0, 1]), tensor([3]))
    """
    _, eids, sizes = _bfs_tree("bfs_edges_generator", graph, source, reverse)
    return _split(eids, sizes[1:], graph, graph.idtype)


def topological_nodes_generator(graph: Graph, reverse: bool = False) -> Levels:
    """The nodes in levels, each right after its last predecessor; or successor, if `reverse`.

    >>> topological_nodes_generator(Graph(([0, 0, 2], [1, 2, 1])))
    (tensor([0]), tensor([2]), tensor([1]))
    """
    topology = ordinary(graph, "topological_nodes_generator").topology
    near, far = ("v", "u") if reverse else ("u", "v")
    waiting = numpy_view.array(topology.degrees(far)).copy()
    run = numpy_view.loop(_topological, _steps(topology))
    nodes, sizes = run(*numpy_view.compressed(topology, near)[:2], waiting)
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
    lengths, pieces, done = np.empty(len(sources), np.int64), [numpy_view.NONE], 0
    while done < len(sources):
        piece, done = run(*index, sources, done, *wanted, found_by, lengths)
        pieces.append(piece)
    codes = np.concatenate(pieces)
    steps = numpy_view.ranges(np.zeros_like(lengths), lengths)
    codes, sizes = codes[steps.argsort(kind="stable")], np.bincount(steps)
    eids = _split(codes >> 2, sizes, graph, graph.idtype)
    return (eids, _split(codes & 3, sizes, graph, torch.int64)) if return_labels else eids


def distances(topology: Topology, roots: Array) -> Array:
    """The fewest edges from each of `roots` to each node, or -1: `(roots, nodes)`."""
    index, work = numpy_view.compressed(topology, "u"), len(roots) * _steps(topology)
    found = np.empty((len(roots), topology.num_src), np.int64)
    run = numpy_view.loop(_breadth_first, 4 * work)  # it is run on every graph of a data set
    numpy_view.in_shares(
        lambda i, j: len(run(*index, roots[i:j, None].copy(), found[i:j])), len(roots), work
    )
    return found


def _steps(topology: Topology) -> int:
    return topology.num_src + topology.num_edges


def _start(
    action: str, graph: Graph, source: Ids, reverse: bool
) -> tuple[tuple[Array, ...], Array]:
    """The CSR, or with `reverse` the CSC, and the checked sources."""
    topology = ordinary(graph, action).topology
    sources = numpy_view.checked(source, "source", topology.num_src, "nodes")
    return numpy_view.compressed(topology, "v" if reverse else "u"), sources


def _split(values: Array, sizes: Array, graph: Graph, dtype: torch.dtype) -> Levels:
    with collector_paused():  # there may be a tensor for every edge
        return numpy_view.tensor(values, graph.device, dtype).split_with_sizes(sizes.tolist())


def _bfs_tree(action: str, graph: Graph, source: Ids, reverse: bool) -> tuple[Array, Array, Array]:
    """The nodes as they are found, the edges that found them, and the size of each level."""
    index, sources = _start(action, graph, source, reverse)
    depths = np.empty((1, graph.num_nodes()), np.int64)
    run = numpy_view.loop(_breadth_first, _steps(graph.topology))
    return run(*index, sources[None], depths)


def _breadth_first(
    indptr: Array, others: Array, eids: Array, sources: Array, depths: Array
) -> tuple[Array, Array, Array]:
    """A search from each row of `sources` fills that row of `depths`, with -1 where it never gets.

    Returns `_bfs_tree` for the last search.
    """
    room, stop, level = len(indptr) + sources.shape[1], 0, 0
    queue, via, sizes = np.empty(room, np.int64), np.empty(room, np.int32), np.empty(room, np.int64)
    unseen = np.empty(len(indptr), np.bool_)  # an eighth of the size of `depths`, for the cache
    for search in range(len(sources)):
        start, stop, level = 0, sources.shape[1], 0
        unseen[:], depths[search] = True, -1
        for i in range(stop):
            queue[i], unseen[sources[search, i]] = sources[search, i], False
        while start < stop:
            frontier, sizes[level], start = queue[start:stop], stop - start, stop
            for node in frontier:
                depths[search, node] = level
                for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                    other = np.uint32(others[at])
                    queue[np.uint64(stop)], via[np.uint64(stop)] = other, eids[at]
                    stop += unseen[other]  # a branch would be mispredicted half of the time
                    unseen[other] = False
            level += 1
    return queue[:stop], via[sources.shape[1] : stop], sizes[:level]


def _topological(indptr: Array, others: Array, waiting: Array) -> tuple[Array, Array]:
    """Kahn's algorithm, on the in-degrees `waiting`: the nodes in order, and each level's size."""
    queue, sizes = np.empty(len(indptr), np.int64), np.empty(len(indptr), np.int64)
    level = start = stop = 0
    for node in range(len(waiting)):
        queue[stop] = node
        stop += waiting[node] == 0
    while start < stop:
        frontier, sizes[level], start = queue[start:stop], stop - start, stop
        for node in frontier:
            for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                other = np.uint32(others[at])
                waiting[other] -= 1
                queue[np.uint64(stop)] = other
                stop += waiting[other] == 0
        level += 1
    return queue[:stop], sizes[:level]


def _depth_first(
    indptr: Array,
    others: Array,
    eids: Array,
    sources: Array,
    search: int,
    back: bool,
    nontree: bool,
    found_by: Array,
    lengths: Array,
) -> tuple[Array, int]:
    """A `PIECE` of the searches from `sources[search:]`, each with its length in `lengths`.

    Returns their steps, as `4 * edge + label`, and the search to go on with.
    """
    # For each node on the current path: the next of its edges, and the end of them.
    at, stop = np.empty(len(indptr), np.int32), np.empty(len(indptr), np.int32)
    codes, work = [np.int64(0) for _ in range(0)], 0  # an empty list, whose type numba can tell
    while search < len(sources) and work < PIECE:
        source, depth, before = sources[search], 0, len(codes)
        found_by[source], at[0], stop[0] = search, indptr[source], indptr[source + 1]
        while depth >= 0:
            edge, work = at[depth], work + 1
            if edge == stop[depth]:
                depth -= 1
                if back and depth >= 0:
                    codes.append(4 * np.int64(eids[at[depth] - 1]) + BACK)
                continue
            at[depth], node = edge + 1, others[edge]
            if found_by[node] != search:
                codes.append(4 * np.int64(eids[edge]) + FORWARD)
                depth += 1
                found_by[node], at[depth], stop[depth] = search, indptr[node], indptr[node + 1]
            elif nontree:
                codes.append(4 * np.int64(eids[edge]) + NONTREE)
        lengths[search] = len(codes) - before
        search += 1
    return np.array(codes, np.int64), search
