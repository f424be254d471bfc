"""The topology adaptive convolution of Du et al. (2017)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.inputs import check_count, check_nodes
from minidgl.nn.parts import RELU_GAIN, degree_power


class TAGConv(nn.Module):
    """H' = σ(b + Σₙ Sⁿ H Wₙ), for n from 0 to `k`, with S = D^-½ A D^-½ as in `SGConv`."""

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
        norm = degree_power(graph.in_degrees(), -0.5, feat)
        entries = None if edge_weight is None else EdgeWeightNorm("both")(graph, edge_weight)

        def hop(h: Tensor) -> Tensor:
            if entries is None:
                return ops.scale_rows(ops.copy_u_sum(graph, ops.scale_rows(h, norm)), norm)
            return ops.u_mul_e_sum(graph, h, entries)

        if self._out_feats < self._in_feats:
            # Horner's rule, H W₀ + S (H W₁ + S (...)), hops on the narrower side.
            *weights, last = self.lin.weight.split(self._in_feats, dim=1)
            out = F.linear(feat, last)
            for weight in reversed(weights):
                out = F.linear(feat, weight) + hop(out)
            out = out if self.lin.bias is None else out + self.lin.bias
        else:
            powers = [feat]
            for _ in range(self._k):
                powers.append(hop(powers[-1]))
            out = self.lin(torch.cat(powers, dim=-1))
        return out if self._activation is None else self._activation(out)
