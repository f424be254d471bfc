"""Graph attention with edge features, by Kamiński et al. (2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends, check_dtype, check_edges
from minidgl.nn.layer import Features, NeedsInEdges, Size, glorot
from minidgl.utils import expand_as_pair


class EGATConv(NeedsInEdges):
    """f'ⱼᵢ = LeakyReLU(A [hⱼ ‖ fⱼᵢ ‖ hᵢ] + b) and h'ᵢ = Σⱼ softmaxⱼ(a · f'ⱼᵢ) W hⱼ, for each head.

    `in_node_feats` may be a pair of sizes, for sources and destinations.
    """

    def __init__(
        self,
        in_node_feats: Size,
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
        self._in_edge_feats, self._out_node_feats = in_edge_feats, out_node_feats
        self._out_edge_feats, self._num_heads = out_edge_feats, num_heads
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
        linears = self.fc_node_src, self.fc_ni, self.fc_fij, self.fc_nj
        glorot(*linears, self.attn, bias=self.bias)

    def forward(
        self,
        graph: Graph,
        nfeats: Features,
        efeats: Tensor,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> tuple[Tensor, ...]:
        """`(num_dst, num_heads, out_node_feats)` and `(num_edges, num_heads, out_edge_feats)`.

        `edge_weight`, `(num_edges,)`, scales the softmax, which `get_attention` returns as well.
        """
        h_src, h_dst = both_ends(self, graph, nfeats, *self._in_node_feats)
        check_dtype(self, check_edges(graph, efeats, "efeats", self._in_edge_feats), "efeats")
        heads, right = (self._num_heads, -1), self.fc_nj(h_dst)
        with graph.local_scope():
            graph.srcdata["left"] = self.fc_ni(h_src)
            graph.dstdata["right"] = right if self.bias is None else right + self.bias
            graph.apply_edges(fn.u_add_v("left", "right", "ends"))
            edges = F.leaky_relu(graph.edata.pop("ends") + self.fc_fij(efeats)).unflatten(-1, heads)
            alpha = edge_softmax(graph, (edges * self.attn).sum(-1, keepdim=True))
            if edge_weight is not None:
                alpha = alpha * check_edges(graph, edge_weight, "edge_weight", 1).reshape(-1, 1, 1)
            graph.srcdata["z"] = self.fc_node_src(h_src).unflatten(-1, heads)
            graph.edata["alpha"] = alpha
            graph.update_all(fn.u_mul_e("z", "alpha", "m"), fn.sum("m", "out"))
            nodes = graph.dstdata["out"]
        return (nodes, edges, alpha) if get_attention else (nodes, edges)
