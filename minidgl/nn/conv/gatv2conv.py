"""Dynamic graph attention, by Brody, Alon and Yahav (2022)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends
from minidgl.nn.layer import (
    Features,
    NeedsInEdges,
    RowFn,
    Size,
    apply_to_each,
    glorot,
    on_both_ends,
    shortcut,
)
from minidgl.utils import expand_as_pair


class GATv2Conv(NeedsInEdges):
    """h'ᵢ = Σⱼ αᵢⱼ Wₗ hⱼ for each head, with αᵢⱼ = softmaxⱼ(a · LeakyReLU(Wₗ hⱼ + Wᵣ hᵢ)).

    `feat_drop` drops input features and `attn_drop` drops αᵢⱼ. `share_weights` makes Wᵣ = Wₗ,
    unless `in_feats` is a pair of sizes, for sources and destinations.
    """

    def __init__(
        self,
        in_feats: Size,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: RowFn | None = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        share_weights: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self._in_src_feats, self._in_dst_feats = src, dst = expand_as_pair(in_feats)
        self._num_heads, self._out_feats, width = num_heads, out_feats, num_heads * out_feats
        self.activation, self.bias, self.share_weights = activation, bias, share_weights
        self.fc_src = nn.Linear(src, width, bias=bias)
        shared = share_weights and not isinstance(in_feats, tuple)
        self.fc_dst = self.fc_src if shared else nn.Linear(dst, width, bias=bias)
        self.attn = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.res_fc = shortcut(dst, width, bias) if residual else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU, and zero biases."""
        glorot(self.fc_src, None if self.share_weights else self.fc_dst, self.attn, self.res_fc)

    def forward(
        self, graph: Graph, feat: Features, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`(num_src, in_feats)`, or a pair, to `(num_dst, num_heads, out_feats)`.

        With `get_attention`, α is returned as well, as `(num_edges, num_heads, 1)`.
        """
        both_ends(self, graph, feat, self._in_src_feats, self._in_dst_feats)
        feat, heads = apply_to_each(self.feat_drop, feat), (self._num_heads, self._out_feats)
        left, right = on_both_ends(graph, feat, self.fc_src, self.fc_dst)
        with graph.local_scope():
            graph.srcdata["left"] = left.unflatten(-1, heads)
            graph.dstdata["right"] = right.unflatten(-1, heads)
            graph.apply_edges(self._score)
            graph.edata["alpha"] = alpha = self.attn_drop(edge_softmax(graph, graph.edata["score"]))
            graph.update_all(fn.u_mul_e("left", "alpha", "m"), fn.sum("m", "out"))
            out = graph.dstdata["out"]
        if self.res_fc is not None:
            out = out + self.res_fc(expand_as_pair(feat, graph)[1]).unflatten(-1, heads)
        if self.activation is not None:
            out = self.activation(out)
        return (out, alpha) if get_attention else out

    def _score(self, edges: EdgeBatch) -> dict[str, Tensor]:
        hidden = self.leaky_relu(edges.src["left"] + edges.dst["right"])
        return {"score": (hidden * self.attn).sum(-1, keepdim=True)}
