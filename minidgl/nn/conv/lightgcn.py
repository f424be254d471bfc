"""LightGCN, by He et al. (2020)."""

import warnings

from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import is_eager
from minidgl.nn.inputs import check_count, check_nodes
from minidgl.nn.parts import degree_power


class LightGCN(nn.Module):
    """(X + S X + ... + Sᴷ X) / (K + 1), with S = √D⁻¹ A √D⁻¹: no weights and no activation.

    Users and items are the nodes of one graph, with edges both ways and no self-loops. D holds
    the in-degrees, at least 1.

    >>> import minidgl, torch
    >>> LightGCN(k=1)(minidgl.graph(([0, 1], [1, 0])), torch.tensor([[4.0], [2.0]]))
    tensor([[3.],
            [3.]])
    """

    _seen = 0  # the size of the graph last checked: a check at each call would stall a GPU

    def __init__(self, k: int = 3) -> None:
        super().__init__()
        check_count("k", k, 0)
        self._k = k

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, ...)` to the same shape."""
        check_nodes(self, graph, feat)
        degrees = graph.in_degrees()
        if is_eager() and graph.has_zero_in_degree and self._seen != graph.num_edges():
            self._seen = graph.num_edges()
            if graph.num_edges() and not (degrees * graph.out_degrees()).any():
                warnings.warn(
                    "No node has edges both in and out, so either users or items hear nothing. "
                    "LightGCN needs edges both ways: g = minidgl.add_reverse_edges(g).",
                    stacklevel=1,
                )
        root = degree_power(degrees, 0.5, feat, widen=True)
        # Sᵏ = D^½ (D⁻¹ A)ᵏ D^-½, so between two scalings each hop is a plain mean.
        total = first = ops.scale_rows(feat, 1 / root)
        for _ in range(self._k):
            total = ops.copy_u_mean(graph, total).add_(first)
        return ops.scale_rows(total, root / (self._k + 1))

    def extra_repr(self) -> str:
        return f"k={self._k}"
