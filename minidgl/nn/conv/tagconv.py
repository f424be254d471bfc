"""The topology adaptive convolution of Du et al. (2017)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.inputs import check_count, check_nodes
from minidgl.nn.linear import is_plain
from minidgl.nn.parts import RELU_GAIN, degree_power


class TAGConv(nn.Module):
    """H' = σ(b + Σₙ Sⁿ H Wₙ), for n from 0 to `k`, with S = √D⁻¹ A √D⁻¹ as in `SGConv`."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 2,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_count("k", k, 0)
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self._activation = activation
        self.lin = nn.Linear((k + 1) * in_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU."""
        nn.init.xavier_normal_(self.lin.weight, RELU_GAIN)

    def forward(self, graph: Graph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`; `edge_weight` is `(num_edges,)`."""
        check_nodes(self, graph, feat, self._in_feats)
        hop: Callable[[Tensor], Tensor]
        if edge_weight is None:
            # Sⁿ = D^½ (D⁻¹ A)ⁿ D^-½, so between two scalings each hop is a plain mean.
            root, hop = degree_power(graph.in_degrees(), 0.5, feat), partial(ops.copy_u_mean, graph)
        else:
            entries = EdgeWeightNorm("both")(graph, edge_weight)
            root, hop = feat.new_ones(()), lambda h: ops.u_mul_e_sum(graph, h, entries)
        h = feat * root.reciprocal()
        if is_plain(self.lin):
            out = self._by_parts(feat, h, hop, root)
        else:
            out = self.lin(torch.cat([feat, *[(h := hop(h)) * root for _ in range(self._k)]], -1))
        return out if self._activation is None else self._activation(out)

    def _by_parts(self, feat: Tensor, h: Tensor, hop: Callable, root: Tensor) -> Tensor:
        """`lin` of the hops, without joining them."""
        (own, *weights), total = self.lin.weight.split(self._in_feats, dim=1), None
        # Hop on the narrower side: after the weights, by Horner's rule, or else before them.
        narrows = self._out_feats < self._in_feats
        for weight in reversed(weights) if narrows else weights:
            if narrows:
                total = hop(_plus(total, ops.linear(h, weight)))
            else:
                h = hop(h)
                total = _plus(total, ops.linear(h, weight))
        out = ops.linear(feat, own, self.lin.bias)
        return out if total is None else torch.addcmul(out, total, root)


def _plus(total: Tensor | None, x: Tensor) -> Tensor:
    return x if total is None else total + x
