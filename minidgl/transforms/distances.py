"""Dense tables of the paths between nodes."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidgl.graph import Graph, ordinary
from minidgl.structure import Array, numpy_view
from minidgl.structure.ids import checked_count
from minidgl.transforms.traversal import distances


def adjacency(g: Graph, dense: bool, weights: Array | None = None) -> Any:
    """A float64 array or SciPy matrix, whose entry `[u, v]` counts, or weighs, the edges u → v."""
    if dense:
        (src, dst), n = numpy_view.ends(g.topology), g.num_nodes()
        cells = numpy_view.long(src) * n + dst
        return np.bincount(cells, weights, n * n).reshape(n, n).astype(float)
    values = np.float64(1) if weights is None else weights
    return numpy_view.matrix(g.topology, values, "csr")


def khop_adj(g: Graph, k: int) -> Tensor:
    """A dense float32 matrix, whose entry `[u, v]` counts the paths of `k` edges from u to v.

    >>> khop_adj(Graph(([0, 1], [1, 2])), 2)[0]
    tensor([0., 0., 1.])
    """
    n, k = ordinary(g, "khop_adj").num_nodes(), checked_count(k, "k")
    numpy_view.check_size(n * n, "khop_adj", 8, "numbers", np.inf)
    if n <= 128 or k == 0:
        found = np.linalg.matrix_power(adjacency(g, dense=True), k).astype(np.float32)
    else:
        from scipy.sparse.linalg import matrix_power

        power = matrix_power(adjacency(g, dense=False), k)
        power.data = power.data.astype(np.float32)
        found = power.toarray()
    return torch.from_numpy(found).to(g.device)


def shortest_dist(
    g: Graph, root: int | Tensor | None = None, return_paths: bool = False
) -> Tensor | Any:
    """The fewest edges from each node to each, `(N, N)`, or from `root`, `(N,)`; -1 if none leads.

    `return_paths` also returns the edge ids along one such path, on a last axis padded with -1.

    >>> shortest_dist(Graph(([0, 1], [1, 2]))), shortest_dist(Graph(([0, 1], [1, 2])), 0, True)[1]
    (tensor([[ 0,  1,  2],
            [-1,  0,  1],
            [-1, -1,  0]]), tensor([[-1, -1],
            [ 0, -1],
            [ 0,  1]]))
    """
    n = ordinary(g, "shortest_dist").num_nodes()
    roots = np.arange(n) if root is None else numpy_view.checked(root, "root", n, "nodes")
    numpy_view.check_size(len(roots) * n, "shortest_dist", 20, "numbers", np.inf)
    if not return_paths:
        tables = [distances(g.topology, roots)]
    else:  # SciPy's search picks among equal paths as DGL does
        from scipy.sparse import csgraph

        matrix = adjacency(g, dense=False)
        matrix.sum_duplicates()  # so that the choice among equal paths ignores the edges' order
        search = csgraph.shortest_path if root is None else partial(csgraph.dijkstra, indices=roots)
        found, before = search(matrix, unweighted=True, return_predecessors=True)
        lengths = np.where(found == np.inf, -1, found).astype(np.int64)
        tables = [lengths, _paths(g, lengths, before)]
    single = root is not None and np.ndim(root) == 0
    results = tuple(torch.from_numpy(x[0] if single else x).to(g.device) for x in tables)
    return results if return_paths else results[0]


def _paths(g: Graph, lengths: Array, before: Array) -> Array:
    """Each path is that to the node `before` its end, and one edge more. Shortest come first."""
    n, flat = g.num_nodes(), lengths.ravel()
    ends = (flat > 0).nonzero()[0]
    ends = ends[flat[ends].astype(np.min_scalar_type(n)).argsort(kind="stable")]
    nodes, previous = ends % max(n, 1), before.ravel()[ends]
    eids, shorter = numpy_view.array(g.edge_ids(previous, nodes)), ends - nodes + previous
    stops = np.bincount(flat[ends], minlength=1).cumsum().tolist()
    numpy_view.check_size(len(flat) * len(stops), "shortest_dist", 8, "numbers", np.inf)
    paths = np.full((len(flat), len(stops) - 1), -1, np.int64)
    for known in range(len(stops) - 1):
        level = slice(stops[known], stops[known + 1])
        paths[ends[level], :known] = paths[shorter[level], :known]
        paths[ends[level], known] = eids[level]
    return paths.reshape(*lengths.shape, paths.shape[1])
