"""The mixture model network (MoNet) of Monti et al. (2017)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.base import check_option
from minidgl.graph import Graph
from minidgl.nn.input_checks import both_ends, check_dtype, check_edges, sources
from minidgl.nn.layer import AGGREGATORS, Features, NeedsInEdges, Size, glorot, shortcut
from minidgl.utils import expand_as_pair


class GMMConv(NeedsInEdges):
    """h'ᵢ = b + Σₖ Σⱼ exp(-½ ‖(uⱼᵢ - μₖ) / σₖ‖²) Wₖ hⱼ, over `n_kernels` Gaussians k.

    uⱼᵢ holds the `dim` pseudo-coordinates of the edge j → i. `aggregator_type` can put `mean`
    or `max` in place of the sum over j. `in_feats` may be a pair of sizes.
    """

    def __init__(
        self,
        in_feats: Size,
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
        glorot(self.fc, self.res_fc, bias=self.bias)
        nn.init.normal_(self.mu, std=0.1)
        nn.init.ones_(self.inv_sigma)

    def forward(self, graph: Graph, feat: Features, pseudo: Tensor) -> Tensor:
        """`(num_src, in_feats)`, or a pair, and `(num_edges, dim)` to `(num_dst, out_feats)`."""
        h_src = sources(self, graph, feat, self._in_src_feats)
        check_edges(graph, pseudo, "pseudo", self._dim)
        if pseudo.dtype is torch.float64:
            check_dtype(self, pseudo, "pseudo")
        # The edges go on the last axis, because torch is slow along short ones.
        points = pseudo.reshape(-1, self._dim).T.contiguous()
        offsets = (points - self.mu[..., None]).square()  # (kernels, dim, edges)
        weight = torch.bmm(-0.5 * self.inv_sigma[:, None].square(), offsets).exp().permute(2, 0, 1)
        with graph.local_scope():
            graph.srcdata["z"] = self.fc(h_src).unflatten(-1, (self._n_kernels, self._out_feats))
            graph.edata["w"], reduce = weight, getattr(fn, self._aggregator_type)
            graph.update_all(fn.u_mul_e("z", "w", "m"), reduce("m", "out"))
            out = graph.dstdata["out"].sum(1)
        if self.res_fc is not None:
            out = out + self.res_fc(both_ends(self, graph, feat, None, self._in_dst_feats)[1])
        return out if self.bias is None else out + self.bias
