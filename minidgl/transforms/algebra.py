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
    product = product.coalesce()
    g = _graph(tuple(product.indices()), product.shape, (src, etype, dst), A)
    g.edata[weight_name] = product.values()
    return g


def adj_sum_graph(graphs: Sequence[Graph], weight_name: str) -> Graph:
    """An edge wherever any of `graphs` has one, weighing the sum of their `edata[weight_name]`.

    They have one relation each, between the same nodes. The result has the first one's names.
    """
    if len(shapes := {_shape(g, weight_name) for g in graphs}) != 1:
        raise DGLError(
            f"graphs must be one or more on the same nodes, but have the sizes {shapes}."
        )
    first, (src, dst) = graphs[0], map(torch.cat, zip(*[g.edges() for g in graphs]))
    every = _graph((src, dst), shapes.pop(), first.canonical_etypes[0], first)
    total, places = every.to_simple(None, writeback_mapping=True)
    weights = torch.cat([g.edata[weight_name] for g in graphs])
    total.edata[weight_name] = weights.new_zeros(total.num_edges()).index_add(0, places, weights)
    return total


def _shape(g: Graph, name: str) -> tuple[int, int]:
    """That of the adjacency matrix, after checking its weights."""
    topology, weights = checked_graph(g).topology, g.edata[name]
    if weights.dim() != 1:
        raise DGLError(f"{name!r} must be (num_edges,), but has shape {tuple(weights.shape)}.")
    return topology.num_src, topology.num_dst


def _matrix(g: Graph, name: str) -> Tensor:
    shape, ends = _shape(g, name), torch.stack(g.edges()).long()
    return torch.sparse_coo_tensor(ends, g.edata[name], shape, check_invariants=False)


def _graph(edges: tuple, shape: Sequence[int], etype: tuple[str, str, str], like: Graph) -> Graph:
    if etype[0] == etype[2] and shape[0] != shape[1]:
        raise DGLError(f"Both ends are of type {etype[0]!r}, but number {tuple(shape)}.")
    return heterograph({etype: edges}, dict(zip(etype[::2], shape)), like.idtype, like.device)
