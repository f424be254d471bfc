"""Personalised PageRank as a layer, by Gasteiger, Bojchevski and Günnemann (2019)."""

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.inputs import check_count, check_nodes
from minidgl.nn.linear import is_plain
from minidgl.nn.parts import degree_power


class APPNPConv(nn.Module):
    """H ← (1 - α) S H + α X, `k` times from H = X, with S = √D⁻¹ A √D⁻¹. It has no parameters.

    In training, each step drops a share `edge_drop` of the entries of S.

    >>> import minidgl
    >>> APPNPConv(k=1, alpha=0.25)(minidgl.graph(([0, 1], [1, 0])), torch.tensor([4.0, 0.0]))
    tensor([1., 3.])
    """

    def __init__(self, k: int, alpha: float, edge_drop: float = 0.0) -> None:
        super().__init__()
        check_count("k", k, 0)
        self._k, self._alpha, self.edge_drop = k, alpha, nn.Dropout(edge_drop)

    def forward(self, graph: Graph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_nodes, ...)` to the same shape. `edge_weight`, `(num_edges,)`, is A."""
        check_nodes(self, graph, feat)
        if edge_weight is None:
            before = degree_power(graph.out_degrees(), -0.5, feat)
            after = degree_power(graph.in_degrees(), -0.5, feat)
            drop = self.edge_drop
            dropping = not is_plain(drop, kind=nn.Dropout) or (drop.training and drop.p > 0)
            weight = before.new_ones(graph.num_edges()) if dropping else None
        else:
            before = after = feat.new_ones(())
            weight = EdgeWeightNorm("both")(graph, edge_weight)

        def gather(h: Tensor) -> Tensor:
            if weight is None:
                return ops.copy_u_sum(graph, h)
            return ops.u_mul_e_sum(graph, h, self.edge_drop(weight))

        if self._k == 0:
            return feat
        # Between steps, h holds `before * H`. That makes a step one sum and one multiply-add.
        h, after = before * feat, (1 - self._alpha) * after
        restart, between = self._alpha * h, before * after
        for _ in range(self._k - 1):
            h = torch.addcmul(restart, gather(h), between)
        return torch.addcmul(self._alpha * feat, gather(h), after)
