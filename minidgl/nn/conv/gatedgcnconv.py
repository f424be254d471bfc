"""The gated graph ConvNet of Bresson and Laurent (2017), as Dwivedi et al. (2020) extend it."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.inputs import check_edges, check_nodes
from minidgl.nn.linear import width_of


class GatedGCNConv(nn.Module):
    """e'ⱼᵢ = D hⱼ + E hᵢ + C eⱼᵢ, and h'ᵢ = A hᵢ + Σⱼ gⱼᵢ B hⱼ / Σⱼ gⱼᵢ with gates g = sigmoid(e').

    Both results then get batch normalisation, the activation, the residual and dropout, in that
    order. The residual is left out unless all three sizes are equal.
    """

    def __init__(
        self,
        input_feats: int,
        edge_feats: int,
        output_feats: int,
        dropout: float = 0,
        batch_norm: bool = True,
        residual: bool = True,
        activation: Callable[[Tensor], Tensor] | None = F.relu,
    ) -> None:
        super().__init__()
        self.dropout, self.batch_norm, self.activation = nn.Dropout(dropout), batch_norm, activation
        self.residual = residual and input_feats == edge_feats == output_feats
        self.A, self.B, self.D, self.E = (nn.Linear(input_feats, output_feats) for _ in range(4))
        self.C = nn.Linear(edge_feats, output_feats)
        self.bn_node, self.bn_edge = nn.BatchNorm1d(output_feats), nn.BatchNorm1d(output_feats)

    def forward(self, graph: Graph, feat: Tensor, edge_feat: Tensor) -> tuple[Tensor, Tensor]:
        """`(num_nodes, input_feats)` and `(num_edges, edge_feats)`, each to `output_feats`."""
        check_nodes(self, graph, feat, width_of(self.A))
        check_edges(graph, edge_feat, "edge_feat", width_of(self.C))
        e = ops.u_add_v(graph, self.D(feat), self.E(feat)) + self.C(edge_feat)
        gate = e.sigmoid()
        gated = ops.u_mul_e_sum(graph, self.B(feat), gate) / (ops.copy_e_sum(graph, gate) + 1e-6)
        h = self.A(feat) + gated
        return self._finish(h, feat, self.bn_node), self._finish(e, edge_feat, self.bn_edge)

    def _finish(self, new: Tensor, old: Tensor, norm: nn.Module) -> Tensor:
        if self.batch_norm:
            new = norm(new)
        if self.activation is not None:
            new = self.activation(new)
        return self.dropout(old + new if self.residual else new)
