"""Graph attention with edge features, by Kamiński et al. (2022)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges
from minidgl.nn.inputs import both_ends, check_edges
from minidgl.nn.parts import RELU_GAIN
from minidgl.utils import expand_as_pair


class EGATConv(NeedsInEdges):
    """f'ⱼᵢ = LeakyReLU(A [hⱼ ‖ fⱼᵢ ‖ hᵢ] + b) and h'ᵢ = Σⱼ softmaxⱼ(a · f'ⱼᵢ) W hⱼ, for each head.

    `in_node_feats` may be a pair of sizes, for sources and destinations.
    """

    def __init__(
        self,
        in_node_feats: int | tuple[int, int],
        in_edge_feats: int,
        out_node_feats: int,
        out_edge_feats: int,
        num_heads: int,
        bias: bool = True,
        *,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self._in_node_feats = src, dst = expand_as_pair(in_node_feats)
        self._in_edge_feats, self._num_heads = in_edge_feats, num_heads
        width = num_heads * out_edge_feats
        self.fc_node_src = nn.Linear(src, num_heads * out_node_feats, bias=False)
        self.fc_ni = nn.Linear(src, width, bias=False)
        self.fc_nj = nn.Linear(dst, width, bias=False)
        self.fc_fij = nn.Linear(in_edge_feats, width, bias=False)
        self.attn = nn.Parameter(torch.empty(1, num_heads, out_edge_feats))
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU, and a zero bias."""
        for part in self.fc_node_src, self.fc_ni, self.fc_fij, self.fc_nj:
            nn.init.xavier_normal_(part.weight, RELU_GAIN)
        nn.init.xavier_normal_(self.attn, RELU_GAIN)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        graph: Graph,
        nfeats: Any,
        efeats: Tensor,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> tuple[Tensor, ...]:
        """`(num_dst, num_heads, out_node_feats)` and `(num_edges, num_heads, out_edge_feats)`.

        `edge_weight`, `(num_edges,)`, scales the softmax, which `get_attention` returns as well.
        """
        self.check(graph, nfeats)
        h_src, h_dst = both_ends(graph, nfeats, self._in_node_feats)
        check_edges(graph, efeats, "efeats", self._in_edge_feats)
        heads, right = (self._num_heads, -1), self.fc_nj(h_dst)
        ends = ops.u_add_v(
            graph, self.fc_ni(h_src), right if self.bias is None else right + self.bias
        )
        edges = F.leaky_relu(ends + self.fc_fij(efeats)).unflatten(-1, heads)
        alpha = ops.edge_softmax(graph, (edges * self.attn).sum(-1, keepdim=True))
        if edge_weight is not None:
            check_edges(graph, edge_weight, "edge_weight", 1)
            alpha = alpha * edge_weight.reshape(-1, 1, 1)
        nodes = ops.u_mul_e_sum(graph, self.fc_node_src(h_src).unflatten(-1, heads), alpha)
        return (nodes, edges, alpha) if get_attention else (nodes, edges)
