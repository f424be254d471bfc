"""The convolution for point clouds of Wang et al. (2019)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges, is_eager
from minidgl.nn.inputs import both_ends
from minidgl.nn.linear import is_plain, width_of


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

    def forward(self, g: Graph, feat: Any) -> Tensor:
        """`(num_src, in_feat)`, or a (source, destination) pair, to `(num_dst, out_feat)`."""
        self.check(g, feat)
        h_src, h_dst = both_ends(g, feat, width_of(self.theta))
        if not is_plain(self.theta, self.phi):
            return self._largest(g, h_src, h_dst, lambda j, i: self.theta(i - j) + self.phi(i))
        # Θ goes on the nodes, not the edges. Θ hᵢ - Θ hⱼ rounds no worse than Φ hᵢ does anyway.
        weight, bias = self.theta.weight + self.phi.weight, self.theta.bias + self.phi.bias
        theirs, own = ops.linear(h_src, -self.theta.weight), ops.linear(h_dst, weight, bias)
        if self.batch_norm:
            return self._largest(g, theirs, own, torch.add)
        if not is_eager() or g.has_zero_in_degree:
            own = ops.scale_rows(own, g.in_degrees() > 0)
        return own + ops.copy_u_max(g, theirs)

    def _largest(self, g: Graph, of_src: Tensor, of_dst: Tensor, formula: Callable) -> Tensor:
        def message(edges: EdgeBatch) -> dict[str, Tensor]:
            value = formula(edges.src["j"], edges.dst["i"])
            return {"m": self.bn(value) if self.batch_norm else value}

        with g.local_scope():
            g.srcdata["j"], g.dstdata["i"] = of_src, of_dst
            g.update_all(message, fn.max("m", "out"))
            return g.dstdata["out"]
