"""Personalised PageRank as a layer, by Gasteiger, Bojchevski and Günnemann (2019)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.input_checks import check_count, check_nodes
from minidgl.nn.layer import Layer, degree_power


class APPNPConv(Layer):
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
            weight = before.new_ones(graph.num_edges())
        else:
            before = after = feat.new_ones(())
            weight = EdgeWeightNorm("both")(graph, edge_weight)
        h, restart, after = feat, self._alpha * feat, (1 - self._alpha) * after
        with graph.local_scope():
            for _ in range(self._k):
                graph.ndata["h"], graph.edata["w"] = h * before, self.edge_drop(weight)
                graph.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "h"))
                h = torch.addcmul(restart, graph.ndata["h"], after)
        return h
