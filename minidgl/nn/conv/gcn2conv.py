"""GCNII, by Chen et al. (2020)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.input_checks import check_count, check_nodes
from minidgl.nn.layer import NeedsInEdges, RowFn, degree_power


class GCN2Conv(NeedsInEdges):
    """H' = σ(b + ((1 - α) S H + α H₀) ((1 - β) I + β W)), with β = log(`lambda_` / `layer` + 1).

    S is as in `SGConv`, and `layer` counts from 1. Without `project_initial_features`, H₀ has a
    W of its own.
    """

    _promotes_integers = True

    def __init__(
        self,
        in_feats: int,
        layer: int,
        alpha: float = 0.1,
        lambda_: float = 1,
        project_initial_features: bool = True,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        activation: RowFn | None = None,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        check_count("layer", layer, 1)
        self._in_feats, self._layer, self._lambda_ = in_feats, layer, lambda_
        self._project_initial_features, self._activation = project_initial_features, activation
        self.alpha, self.beta = alpha, math.log(lambda_ / layer + 1)
        square = (in_feats, in_feats)
        self.weight1 = nn.Parameter(torch.empty(square))
        self.weight2 = None if project_initial_features else nn.Parameter(torch.empty(square))
        self.bias = nn.Parameter(torch.empty(in_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Standard normal weights and a zero bias."""
        for weight in self.weight1, self.weight2:
            if weight is not None:
                nn.init.normal_(weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self, graph: Graph, feat: Tensor, feat_0: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """H and H₀, each `(num_nodes, in_feats)`, to the same shape. `edge_weight` is A."""
        check_nodes(self, graph, feat, self._in_feats)
        feat_0 = feat_0 if feat_0.shape[0] == feat.shape[0] else feat_0[: feat.shape[0]]
        check_nodes(self, graph, feat_0, self._in_feats)
        norm = degree_power(graph.in_degrees(), -0.5, feat)
        with graph.local_scope():
            if edge_weight is None:
                graph.ndata["h"] = feat * norm
                graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
                h = graph.ndata["h"] * ((1 - self.alpha) * norm)
            else:
                entries = EdgeWeightNorm("both")(graph, edge_weight).to(norm.dtype)
                graph.ndata["h"], graph.edata["s"] = feat, (1 - self.alpha) * entries
                graph.update_all(fn.u_mul_e("h", "s", "m"), fn.sum("m", "h"))
                h = graph.ndata["h"]
        identity = torch.eye(self._in_feats, dtype=self.weight1.dtype, device=feat.device)
        first = identity.lerp(self.weight1, self.beta).T
        if self.weight2 is None:
            out = F.linear(h.add(feat_0, alpha=self.alpha), first, self.bias)
        else:
            second = self.alpha * identity.lerp(self.weight2, self.beta)
            out = F.linear(h, first, self.bias) + feat_0.to(norm.dtype) @ second
        return out if self._activation is None else self._activation(out)
