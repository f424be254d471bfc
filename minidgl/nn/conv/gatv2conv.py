"""Dynamic graph attention, by Brody, Alon and Yahav (2022)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.conv.gatconv import MultiHead
from minidgl.nn.functional import edge_softmax
from minidgl.nn.layer import Features, RowFn, Size, glorot, shortcut


class GATv2Conv(MultiHead):
    """h'ᵢ = Σⱼ αᵢⱼ Wₗ hⱼ for each head, with αᵢⱼ = softmaxⱼ(a · LeakyReLU(Wₗ hⱼ + Wᵣ hᵢ)).

    Args:
        in_feats: The width of the input, or a pair of widths, for sources and destinations.
        out_feats: The width of each head's output.
        num_heads: How many heads attend, each with its own Wₗ, Wᵣ and a.
        feat_drop: The share of input features that training drops.
        attn_drop: The share of the αᵢⱼ that training drops.
        negative_slope: LeakyReLU's slope below 0.
        residual: Whether to add hᵢ, through a linear layer if the widths differ.
        activation: A function of the result, applied last.
        allow_zero_in_degree: Whether to accept nodes without in-edges, whose sum is 0.
        bias: Whether the linear layers have biases.
        share_weights: Whether Wᵣ is Wₗ. It has no effect on a pair of widths.

    >>> import minidgl, torch
    >>> g = minidgl.add_self_loop(minidgl.graph(([0, 1], [1, 2])))
    >>> GATv2Conv(8, 2, num_heads=4)(g, torch.ones(3, 8)).shape
    torch.Size([3, 4, 2])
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
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        src, dst, width = self._in_src_feats, self._in_dst_feats, num_heads * out_feats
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
        left, right, h_dst = self._project(graph, feat)
        with graph.local_scope():
            graph.srcdata["left"], graph.dstdata["right"] = left, right
            graph.apply_edges(self._score)
            graph.edata["alpha"] = alpha = self.attn_drop(edge_softmax(graph, graph.edata["score"]))
            graph.update_all(fn.u_mul_e("left", "alpha", "m"), fn.sum("m", "out"))
            out = self._finish(graph.dstdata["out"], h_dst, bias=None)
        return (out, alpha) if get_attention else out

    def _score(self, edges: EdgeBatch) -> dict[str, Tensor]:
        hidden = self.leaky_relu(edges.src["left"] + edges.dst["right"])
        return {"score": (hidden * self.attn).sum(-1, keepdim=True)}
