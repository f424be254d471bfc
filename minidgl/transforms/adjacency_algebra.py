"""Sums and products of weighted adjacency matrices, as graphs whose weights have gradients."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.graph import Graph, checked_graph
from minidgl.sparse import SparseMatrix
from minidgl.transforms.batching import batched_like


def adj_sum_graph(graphs: Sequence[Graph], weight_name: str) -> Graph:
    """The graph whose weighted adjacency matrix is the sum of those of `graphs`.

    Each has one relation, the same nodes, and `(num_edges,)` weights in `edata[weight_name]`. The
    result has the types of the first, and its edges are sorted by their ends.

    >>> import minidgl, torch
    >>> a, b = minidgl.graph(([0, 1], [1, 0])), minidgl.graph(([0], [1]))
    >>> a.edata["w"], b.edata["w"] = torch.tensor([1.0, 2.0]), torch.tensor([4.0])
    >>> adj_sum_graph([a, b], "w").edata["w"]
    tensor([5., 2.])
    """
    matrices = [_matrix(g, weight_name) for g in graphs]
    shapes = [matrix.shape for matrix in matrices]
    if len(set(shapes)) != 1:
        raise DGLError(f"graphs must be one or more with the same nodes, but have {shapes}.")
    total = _between(graphs[0], graphs[0].etypes[0], graphs[0], reduce(add, matrices), weight_name)
    return batched_like(total, graphs)


def adj_product_graph(A: Graph, B: Graph, weight_name: str, etype: str = "_E") -> Graph:
    """The graph whose weighted adjacency matrix is A's times B's.

    It has an edge from a source of `A` to a destination of `B` wherever a path joins them, even if
    its weight comes to 0. The weights are as for `adj_sum_graph`, and so is the order of the edges.
    """
    a, b = _matrix(A, weight_name), _matrix(B, weight_name)
    if A.topology.num_dst != B.topology.num_src:
        raise DGLError(
            f"A has {A.topology.num_dst} destination nodes and B has {B.topology.num_src} source "
            "nodes, but they must be the same nodes."
        )
    return batched_like(_between(A, etype, B, (a @ b).coalesce(), weight_name), [A, B])


def _matrix(g: Graph, name: str) -> SparseMatrix:
    edges = checked_graph(g).topology.num_edges
    if (weights := g.edata[name]).shape != (edges,):
        raise DGLError(f"edata[{name!r}] must have shape ({edges},), not {tuple(weights.shape)}.")
    return g.adj(eweight_name=name).coalesce()


def _between(first: Graph, etype: str, last: Graph, matrix: SparseMatrix, name: str) -> Graph:
    """A graph from the sources of `first` to the destinations of `last`, with these weights."""
    u, v = first.canonical_etypes[0][0], last.canonical_etypes[0][2]
    rows, columns = matrix.shape
    if u == v and rows != columns:
        raise DGLError(f"Both ends have the type {u!r}, but they have {rows} and {columns} nodes.")
    edges = {(u, etype, v): matrix.coo()}
    g = heterograph(edges, {u: rows, v: columns}, first.idtype, first.device)
    g.edata[name] = matrix.val
    return g
