"""LightGCN, by He et al. (2020)."""

import warnings

from torch import Tensor

import minidgl.function as fn
from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_count, check_nodes
from minidgl.nn.layer import Layer, degree_power
from minidgl.nn.second_body import can_read_values


class LightGCN(Layer):
    """(X + S X + ... + Sᴷ X) / (K + 1), with S = √D⁻¹ A √D⁻¹: no weights and no activation.

    Users and items are the nodes of one graph, with edges both ways and no self-loops. D holds
    the in-degrees, at least 1.

    >>> import minidgl, torch
    >>> LightGCN(k=1)(minidgl.graph(([0, 1], [1, 0])), torch.tensor([[4.0], [2.0]]))
    tensor([[3.],
            [3.]])
    """

    def __init__(self, k: int = 3) -> None:
        super().__init__()
        self._k = check_count("k", k, 0)

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, ...)` to the same shape."""
        check_nodes(self, graph, feat)
        if can_read_values() and graph.has_zero_in_degree and graph.topology.cached("v", _one_way):
            warnings.warn(
                "No node has edges both in and out, so either users or items hear nothing. "
                "LightGCN needs edges both ways: g = minidgl.add_reverse_edges(g).",
                stacklevel=1,
            )
        # Sᵏ = D^½ (D⁻¹ A)ᵏ D^-½, so between two scalings each hop is a plain mean.
        root = degree_power(graph.in_degrees(), 0.5, feat)
        total = first = feat / root
        with graph.local_scope():
            for _ in range(self._k):
                graph.ndata["h"] = total
                graph.update_all(fn.copy_u("h", "m"), fn.mean("m", "h"))
                total = graph.ndata["h"].add_(first)
        return total * (root / (self._k + 1))


def _one_way(topology: Topology, end: str) -> bool:
    return topology.num_edges > 0 and not (topology.degrees("u") * topology.degrees("v")).any()
