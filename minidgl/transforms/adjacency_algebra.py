"""Sums and products of weighted adjacency matrices, as graphs whose weights have gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.convert import heterograph
from minidgl.core.topology import Topology
from minidgl.graph import Graph, checked_graph
from minidgl.structure import numpy_view, reachability
from minidgl.transforms.batching import batched_like


def adj_sum_graph(graphs: Sequence[Graph], weight_name: str) -> Graph:
    """The graph whose weighted adjacency matrix is the sum of those of `graphs`.

    Each has one relation, the same nodes, and `(num_edges,)` weights in `edata[weight_name]`. The
    result has the types of the first, and its edges are sorted by their ends.

    >>> import minidgl
    >>> a, b = minidgl.graph(([0, 1], [1, 0])), minidgl.graph(([0], [1]))
    >>> a.edata["w"], b.edata["w"] = torch.tensor([1.0, 2.0]), torch.tensor([4.0])
    >>> adj_sum_graph([a, b], "w").edata["w"]
    tensor([5., 2.])
    """
    weights = [_weights(g, weight_name) for g in graphs]
    shapes = [(g.topology.num_src, g.topology.num_dst) for g in graphs]
    if len(set(shapes)) != 1:
        raise DGLError(f"graphs must be one or more with the same nodes, but have {shapes}.")
    first, edges = graphs[0], tuple(map(torch.cat, zip(*[g.edges() for g in graphs])))
    total, places = _between(first, first.etypes[0], first, edges).to_simple(None, True)
    every = torch.cat(weights)
    total.edata[weight_name] = every.new_zeros(total.num_edges()).index_add(0, places, every)
    return batched_like(total, graphs)


def adj_product_graph(A: Graph, B: Graph, weight_name: str, etype: str = "_E") -> Graph:
    """The graph whose weighted adjacency matrix is A's times B's.

    It has an edge from a source of `A` to a destination of `B` wherever a path joins them, even if
    its weight comes to 0. The weights are as for `adj_sum_graph`, and so is the order of the edges.
    """
    a, b = _weights(A, weight_name), _weights(B, weight_name)
    if A.topology.num_dst != B.topology.num_src:
        raise DGLError(
            f"A has {A.topology.num_dst} destination nodes and B has {B.topology.num_src} source "
            "nodes, but they must be the same nodes."
        )
    product = _between(A, etype, B, reachability.reachable([A.topology, B.topology]))
    product.edata[weight_name] = _Product.apply(A.topology, B.topology, product.topology, a, b)
    return batched_like(product, [A, B])


def _weights(g: Graph, name: str) -> Tensor:
    edges = checked_graph(g).topology.num_edges
    if (weights := g.edata[name]).shape != (edges,):
        raise DGLError(f"edata[{name!r}] must have shape ({edges},), not {tuple(weights.shape)}.")
    return weights


def _between(first: Graph, etype: str, last: Graph, edges: Any) -> Graph:
    """A graph from the sources of `first` to the destinations of `last`."""
    u, v = first.canonical_etypes[0][0], last.canonical_etypes[0][2]
    rows, columns = first.topology.num_src, last.topology.num_dst
    if u == v and rows != columns:
        raise DGLError(f"Both ends have the type {u!r}, but they have {rows} and {columns} nodes.")
    return heterograph({(u, etype, v): edges}, {u: rows, v: columns}, first.idtype, first.device)


class _Product(torch.autograd.Function):
    """A product of two sparse matrices, read at the edges of `at`. So is each of its gradients."""

    @staticmethod
    def forward(ctx: Any, A: Topology, B: Topology, at: Topology, a: Tensor, b: Tensor) -> Tensor:
        from scipy.sparse import csr_array

        ctx.topologies = A, B, at
        ctx.save_for_backward(a, b)
        dtype = torch.result_type(a, b)
        if not at.num_edges:
            return a.new_zeros(0, dtype=dtype)
        wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
        left, right = (
            csr_array((x.to(wide).numpy(force=True), numpy_view.ends(t)), (t.num_src, t.num_dst))
            for t, x in ((A, a), (B, b))
        )
        product = left @ right
        product.sort_indices()  # so that an entry is found by bisection
        rows, columns = (
            ids.copy() for ids in numpy_view.ends(at)
        )  # SciPy wants to set their flags
        return torch.from_numpy(product[rows, columns]).to(a.device, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        (A, B, at), (a, b) = ctx.topologies, ctx.saved_tensors
        of_a = _Product.apply(at, B.reverse(), A, grad, b) if ctx.needs_input_grad[3] else None
        of_b = _Product.apply(A.reverse(), at, B, a, grad) if ctx.needs_input_grad[4] else None
        return None, None, None, of_a, of_b
