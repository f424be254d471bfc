"""Sums and products of weighted adjacency matrices, as graphs, with gradients for the weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.graph import Graph, checked_graph


def adj_product_graph(A: Graph, B: Graph, weight_name: str, etype: str = "_E") -> Graph:
    """An edge u → w wherever `A` has u → v and `B` has v → w, weighing the sum of their products.

    Both have one relation, and a number on each edge in `edata[weight_name]`, as the result does.
    Its edges are sorted by their ends. Parallel edges count with the sum of their weights.

    >>> import minidgl, torch
    >>> g = minidgl.graph(([0, 1], [1, 2]))
    >>> g.edata["w"] = torch.tensor([2.0, 3.0])
    >>> adj_product_graph(g, g, "w").edata["w"]
    tensor([6.])
    """
    first, second = _matrix(A, weight_name), _matrix(B, weight_name)
    (src, _, middle), (start, _, dst) = A.canonical_etypes[0], B.canonical_etypes[0]
    if (middle, first.shape[1]) != (start, second.shape[0]):
        raise DGLError(
            f"A ends at {first.shape[1]} nodes of type {middle!r}, but B starts at "
            f"{second.shape[0]} of type {start!r}. They must be the same nodes."
        )
    dtype = torch.promote_types(first.dtype, second.dtype)
    product = torch.sparse.mm(first.to(dtype).coalesce(), second.to(dtype).coalesce())
    return _graph(product, (src, etype, dst), weight_name, A)


def adj_sum_graph(graphs: Sequence[Graph], weight_name: str) -> Graph:
    """An edge wherever any of `graphs` has one, weighing the sum of their `edata[weight_name]`.

    They have one relation each, between the same nodes. The result has the first one's names.
    """
    matrices = [_matrix(g, weight_name) for g in graphs]
    if len(shapes := {tuple(matrix.shape) for matrix in matrices}) != 1:
        raise DGLError(
            f"graphs must be one or more on the same nodes, but have the sizes {shapes}."
        )
    total = sum(matrices[1:], matrices[0])
    return _graph(total, graphs[0].canonical_etypes[0], weight_name, graphs[0])


def _matrix(g: Graph, name: str) -> Tensor:
    topology, weights = checked_graph(g).topology, g.edata[name]
    if weights.dim() != 1:
        raise DGLError(f"{name!r} must be (num_edges,), but has shape {tuple(weights.shape)}.")
    ends, shape = torch.stack(g.edges()).long(), (topology.num_src, topology.num_dst)
    return torch.sparse_coo_tensor(ends, weights, shape, check_invariants=False)


def _graph(matrix: Tensor, etype: tuple[str, str, str], name: str, like: Graph) -> Graph:
    if etype[0] == etype[2] and matrix.shape[0] != matrix.shape[1]:
        raise DGLError(f"Both ends are of type {etype[0]!r}, but number {tuple(matrix.shape)}.")
    matrix = matrix.coalesce()
    counts = dict(zip(etype[::2], matrix.shape))
    g = heterograph({etype: tuple(matrix.indices())}, counts, like.idtype, like.device)
    g.edata[name] = matrix.values()
    return g
