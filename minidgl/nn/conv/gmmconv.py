"""The mixture model network (MoNet) of Monti et al. (2017)."""

from typing import Any

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import check_option
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges
from minidgl.nn.inputs import both_ends, check_edges
from minidgl.nn.parts import AGGREGATORS, RELU_GAIN, shortcut
from minidgl.utils import expand_as_pair


class GMMConv(NeedsInEdges):
    """h'ᵢ = b + Σₖ Σⱼ exp(-½ ‖(uⱼᵢ - μₖ) / σₖ‖²) Wₖ hⱼ, over `n_kernels` Gaussians k.

    uⱼᵢ holds the `dim` pseudo-coordinates of the edge j → i. `aggregator_type` can put `mean`
    or `max` in place of the sum over j. `in_feats` may be a pair of sizes.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        dim: int,
        n_kernels: int,
        aggregator_type: str = "sum",
        residual: bool = False,
        bias: bool = True,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        check_option("aggregator_type", aggregator_type, AGGREGATORS)
        self._in_src_feats, self._in_dst_feats = src, dst = expand_as_pair(in_feats)
        self._out_feats, self._dim, self._n_kernels = out_feats, dim, n_kernels
        self._aggregator_type = aggregator_type
        self.mu = nn.Parameter(torch.empty(n_kernels, dim))
        self.inv_sigma = nn.Parameter(torch.empty(n_kernels, dim))
        self.fc = nn.Linear(src, n_kernels * out_feats, bias=False)
        self.res_fc = shortcut(dst, out_feats) if residual else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights scaled for ReLU, Gaussians of width 1 near the origin, and a zero bias."""
        for linear in self.fc, self.res_fc:
            if isinstance(linear, nn.Linear):
                nn.init.xavier_normal_(linear.weight, RELU_GAIN)
        nn.init.normal_(self.mu, std=0.1)
        nn.init.ones_(self.inv_sigma)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: Graph, feat: Any, pseudo: Tensor) -> Tensor:
        """`(num_src, in_feats)`, or a pair, and `(num_edges, dim)` to `(num_dst, out_feats)`."""
        self.check(graph, feat, (self._in_src_feats, None))
        check_edges(graph, pseudo, "pseudo", self._dim)
        # The edges go on the last axis, because torch is slow along short ones.
        points = pseudo.reshape(-1, self._dim).T.contiguous()
        offsets = (points - self.mu[..., None]).square()  # (kernels, dim, edges)
        weight = torch.bmm(-0.5 * self.inv_sigma[:, None].square(), offsets).exp().permute(2, 0, 1)
        values = self.fc(expand_as_pair(feat)[0]).unflatten(-1, (self._n_kernels, self._out_feats))
        out = ops.gspmm(graph, "mul", self._aggregator_type, values, weight).sum(1)
        if self.res_fc is not None:
            out = out + self.res_fc(both_ends(graph, feat, (None, self._in_dst_feats))[1])
        return out if self.bias is None else out + self.bias
