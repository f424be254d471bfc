"""The convolution for point clouds of Wang et al. (2019)."""

import torch.nn.functional as F
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import both_ends, width_of
from minidgl.nn.layer import Features, NeedsInEdges
from minidgl.nn.second_body import may_skip


class EdgeConv(NeedsInEdges):
    """h'ᵢ = maxⱼ (Θ (hᵢ - hⱼ) + Φ hᵢ), over the edges j → i.

    With `batch_norm`, the messages are normalised before they compete.
    """

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        batch_norm: bool = False,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.batch_norm = batch_norm
        self.theta, self.phi = nn.Linear(in_feat, out_feat), nn.Linear(in_feat, out_feat)
        if batch_norm:
            self.bn = nn.BatchNorm1d(out_feat)

    def forward(self, g: Graph, feat: Features) -> Tensor:
        """`(num_src, in_feat)`, or a (source, destination) pair, to `(num_dst, out_feat)`."""
        h_src, h_dst = both_ends(self, g, feat, width_of(self.theta), width_of(self.theta))
        on_nodes = may_skip([self.theta, self.phi], nn.Linear)

        def message(edges: EdgeBatch) -> dict[str, Tensor]:
            h_j, h_i = edges.src["j"], edges.dst["i"]
            m = h_i - h_j if on_nodes else self.theta(h_i - h_j) + self.phi(h_i)
            return {"m": self.bn(m) if self.batch_norm else m}

        if on_nodes:
            # Second body: the products leave the edges. The compiler never splits Θ (hᵢ - hⱼ),
            # for fear of cancellation, but here Φ hᵢ rounds as badly anyway.
            h_src, h_dst = F.linear(h_src, self.theta.weight), self.theta(h_dst) + self.phi(h_dst)
        with g.local_scope():
            g.srcdata["j"], g.dstdata["i"] = h_src, h_dst
            is_builtin = on_nodes and not self.batch_norm
            g.update_all(fn.v_sub_u("i", "j", "m") if is_builtin else message, fn.max("m", "out"))
            return g.dstdata["out"]
