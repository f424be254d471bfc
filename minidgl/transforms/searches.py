"""The edges that breadth-first and depth-first searches follow."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.graph import Graph
from minidgl.runtime.compiling import compiled
from minidgl.structure import numpy_view
from minidgl.structure.concat import collector_paused
from minidgl.structure.ids import Ids
from minidgl.transforms.arguments import ordinary

FORWARD, BACK, NONTREE = range(3)


def bfs_edges_generator(graph: Graph, source: Ids, reverse: bool = False) -> tuple[Tensor, ...]:
    """The ids of the edges that first reach the nodes at distance 1, 2, ... from `source`.

    >>> bfs_edges_generator(Graph(([0, 0, 2, 1], [1, 2, 3, 3])), 0)
    (tensor([0, 1]), tensor([3]))
    """
    eids, sizes = _search(_breadth_first, "bfs_edges_generator", graph, source, reverse)
    return _split(eids, sizes, graph, graph.idtype)


def dfs_edges_generator(graph: Graph, source: Ids, reverse: bool = False) -> tuple[Tensor, ...]:
    """The ids of the edges of a depth-first search from each `source`, a step of each at a time.

    >>> dfs_edges_generator(Graph(([0, 0, 1], [1, 2, 3])), 0)
    (tensor([0]), tensor([2]), tensor([1]))
    """
    return dfs_labeled_edges_generator(graph, source, reverse, return_labels=False)


def dfs_labeled_edges_generator(
    graph: Graph,
    source: Ids,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    return_labels: bool = True,
) -> Any:
    """`dfs_edges_generator`, and a label for each edge: 0 where it finds a node.

    `has_reverse_edge` lists such an edge again, labelled 1, when the search backs out of it.
    `has_nontree_edge` adds the edges into nodes that were found before, labelled 2.
    """
    wanted = bool(has_reverse_edge), bool(has_nontree_edge)
    codes, lengths = _search(_depth_first, "A depth-first search", graph, source, reverse, *wanted)
    steps = numpy_view.ranges(np.zeros_like(lengths), lengths)
    codes, sizes = codes[steps.argsort(kind="stable")], np.bincount(steps)
    eids = _split(codes >> 2, sizes, graph, graph.idtype)
    return (eids, _split(codes & 3, sizes, graph, torch.int64)) if return_labels else eids


def _split(values: Any, sizes: Any, graph: Graph, dtype: torch.dtype) -> tuple[Tensor, ...]:
    with collector_paused():  # there may be a tensor for every edge
        return numpy_view.tensor(values, graph.device, dtype).split_with_sizes(sizes.tolist())


def _search(loop: Any, action: str, graph: Graph, source: Ids, reverse: bool, *more: bool) -> Any:
    topology = ordinary(graph, action).topology
    sources = numpy_view.checked(source, "source", topology.num_src, "nodes")
    loop = compiled(loop, 100 * topology.num_edges) or loop  # it has no NumPy form
    return loop(*numpy_view.compressed(topology, "v" if reverse else "u"), sources, *more)


def _breadth_first(indptr: Any, others: Any, eids: Any, sources: Any) -> Any:
    """The edges of the search's tree, and how many of them each level has."""
    unseen, room = np.ones(len(indptr), np.bool_), len(indptr) + len(sources)
    queue, via, sizes = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    start, stop, levels = 0, len(sources), 0
    queue[:stop], unseen[sources] = sources, False
    while start < stop:
        level, start = queue[start:stop], stop
        for node in level:
            for at in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                other = np.uint32(others[at])
                queue[np.uint64(stop)], via[np.uint64(stop)] = other, eids[at]
                stop += unseen[other]  # a branch here would be a coin toss
                unseen[other] = False
        sizes[levels] = stop - start
        levels += stop > start
    return via[len(sources) : stop], sizes[:levels]


def _depth_first(
    indptr: Any, others: Any, eids: Any, sources: Any, back: bool, nontree: bool
) -> Any:
    """Each source's search in turn, as `4 * edge + label`, and the length of each."""
    found_by = np.full(len(indptr), -1, np.int32)
    # For each node on the current path: the next of its edges, and the end of them.
    at, stop = np.empty(len(indptr), np.int32), np.empty(len(indptr), np.int32)
    codes, lengths = [np.int64(0) for _ in range(0)], np.empty(len(sources), np.int64)
    for search, source in enumerate(sources):
        depth, before = 0, len(codes)
        found_by[source], at[0], stop[0] = search, indptr[source], indptr[source + 1]
        while depth >= 0:
            edge = at[depth]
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
    return np.array(codes, np.int64), lengths
