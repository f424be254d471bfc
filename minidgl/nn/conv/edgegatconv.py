"""Graph attention over nodes and edges, by Monninger et al. (2023)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.conv.gatconv import MultiHead, head_scores
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import check_edges, check_input
from minidgl.nn.layer import Features, RowFn, Size, glorot


class EdgeGATConv(MultiHead):
    """h'ᵢ = W₀ hᵢ + Σⱼ αᵢⱼ (W hⱼ + Wₑ eⱼᵢ) for each head, over the edges j → i.

    αᵢⱼ = softmaxⱼ(LeakyReLU(a · [W hⱼ ‖ W hᵢ ‖ Wₑ eⱼᵢ])). `edge_feats` is the width of eⱼᵢ, and
    `residual` adds the term in W₀. The other arguments are those of `GATConv`.
    """

    def __init__(
        self,
        in_feats: Size,
        edge_feats: int,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = True,
        activation: RowFn | None = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_linears(in_feats, width := num_heads * out_feats)
        self._edge_feats, self.activation = edge_feats, activation
        self.attn_l = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.res_fc = nn.Linear(self._in_dst_feats, width, bias=False) if residual else None
        self.fc_edge = nn.Linear(edge_feats, width, bias=False)
        self.attn_edge = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU, and a zero bias."""
        glorot(*self._linears(), self.attn_l, self.attn_r, self.fc_edge, self.attn_edge)
        glorot(self.res_fc, bias=self.bias)

    def forward(
        self, graph: Graph, feat: Features, edge_feat: Tensor, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`(num_src, in_feats)`, or a pair, to `(num_dst, num_heads, out_feats)`.

        `edge_feat` is `(num_edges, edge_feats)`. With `get_attention`, α is returned as well.
        """
        z_src, z_dst, h_dst = self._project(graph, feat)
        check_input(self, check_edges(graph, edge_feat, "edge_feat"), "edge_feat", self._edge_feats)
        with graph.local_scope():
            graph.srcdata.update(z=z_src, left=head_scores(z_src, self.attn_l))
            graph.dstdata["right"] = head_scores(z_dst, self.attn_r)
            graph.edata["z"] = self._by_head(self.fc_edge(edge_feat))
            graph.apply_edges(fn.u_add_v("left", "right", "score"))
            score = graph.edata["score"] + head_scores(graph.edata["z"], self.attn_edge)
            alpha = self.attn_drop(edge_softmax(graph, self.leaky_relu(score)))
            graph.edata["alpha"] = alpha
            graph.update_all(_message, fn.sum("m", "out"))
            out = self._finish(graph.dstdata["out"], h_dst, self.bias)
        return (out, alpha) if get_attention else out


def _message(edges: EdgeBatch) -> dict[str, Tensor]:
    return {"m": edges.data["alpha"] * (edges.src["z"] + edges.data["z"])}
