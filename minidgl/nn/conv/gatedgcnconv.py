"""The gated graph ConvNet of Bresson and Laurent (2017), as Dwivedi et al. (2020) extend it."""

import torch.nn.functional as F
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_dtype, check_edges, check_nodes, width_of
from minidgl.nn.layer import Layer, RowFn


class GatedGCNConv(Layer):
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
        activation: RowFn | None = F.relu,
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
        check_dtype(self, edge_feat, "edge_feat")
        with graph.local_scope():
            graph.ndata.update(B=self.B(feat), D=self.D(feat), E=self.E(feat))
            graph.apply_edges(fn.u_add_v("D", "E", "ends"))
            e = graph.edata.pop("ends") + self.C(edge_feat)
            graph.edata["gate"] = e.sigmoid()
            graph.update_all(fn.u_mul_e("B", "gate", "m"), fn.sum("m", "gated"))
            graph.update_all(fn.copy_e("gate", "m"), fn.sum("m", "gates"))
            h = self.A(feat) + graph.ndata["gated"] / (graph.ndata["gates"] + 1e-6)
        return self._finish(h, feat, self.bn_node), self._finish(e, edge_feat, self.bn_edge)

    def _finish(self, new: Tensor, old: Tensor, norm: nn.Module) -> Tensor:
        if self.batch_norm:
            new = norm(new)
        if self.activation is not None:
            new = self.activation(new)
        return self.dropout(old + new if self.residual else new)
