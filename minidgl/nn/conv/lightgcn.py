"""LightGCN, by He et al. (2020)."""

import warnings

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import check_features
from minidgl.structure.ids import checked_count
from minidgl.structure.topology import Topology


class LightGCN(nn.Module):
    """(X + S X + ... + Sᴷ X) / (K + 1), with S = D^-½ A D^-½: no weights and no activation.

    Users and items are the nodes of one graph, with edges both ways and no self-loops. D holds
    the in-degrees, at least 1.

    >>> import minidgl
    >>> LightGCN(k=1)(minidgl.graph(([0, 1], [1, 0])), torch.tensor([[4.0], [2.0]]))
    tensor([[3.],
            [3.]])
    """

    def __init__(self, k: int = 3) -> None:
        super().__init__()
        self._k = checked_count(k, "k")

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        """`(num_nodes, ...)` to the same shape."""
        check_features(graph, feat)
        graph._require_ordinary("LightGCN")
        if not torch.compiler.is_compiling() and graph.topology.cached("v", _one_way):
            warnings.warn(
                "No node has edges both in and out, so either users or items hear nothing. "
                "LightGCN needs edges both ways: g = minidgl.add_reverse_edges(g).",
                stacklevel=1,
            )
        root = graph.in_degrees().clamp(min=1).to(torch.promote_types(feat.dtype, torch.float32))
        root = root.sqrt()
        # Sᵏ = D^½ (D⁻¹ A)ᵏ D^-½, so between two scalings each hop is a plain mean.
        total = first = ops.scale_rows(feat, 1 / root)
        for _ in range(self._k):
            total = ops.copy_u_mean(graph, total).add_(first)
        return ops.scale_rows(total, root / (self._k + 1))

    def extra_repr(self) -> str:
        return f"k={self._k}"


def _one_way(topology: Topology, end: str) -> bool:
    relays = (topology.degrees("u") > 0) & (topology.degrees("v") > 0)
    return topology.num_edges > 0 and not relays.any()
