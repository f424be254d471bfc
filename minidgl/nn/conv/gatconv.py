"""Graph attention, by Veličković et al. (2018)."""

from typing import Any

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends, check_edges
from minidgl.nn.layer import Features, NeedsInEdges, RowFn, Size, apply_to_each, glorot, shortcut
from minidgl.nn.second_body import RelationForm, drop_rate
from minidgl.utils import expand_as_pair


class MultiHead(NeedsInEdges):
    """The first and the last step of `GATConv`, which its relatives share."""

    feat_drop: nn.Module
    res_fc: nn.Module | None
    activation: RowFn | None

    def __init__(self, in_feats: Size, out_feats: int, num_heads: int, allow_zero: bool) -> None:
        super().__init__(allow_zero)
        self._in_src_feats, self._in_dst_feats = expand_as_pair(in_feats)
        self._out_feats, self._num_heads = out_feats, num_heads

    def _add_linears(self, in_feats: Size, width: int) -> None:
        """W is `fc`, or for a pair of sizes `fc_src` and `fc_dst`."""
        if isinstance(in_feats, tuple):
            self.fc_src, self.fc_dst = (nn.Linear(size, width, bias=False) for size in in_feats)
        else:
            self.fc = nn.Linear(in_feats, width, bias=False)

    def _linears(self) -> tuple[nn.Linear, ...]:
        return (self.fc,) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)

    def _project(self, graph: Graph, feat: Features) -> tuple[Tensor, Tensor, Tensor]:
        """W h of the sources and of the destinations, by head, and the destinations' h."""
        both_ends(self, graph, feat, self._in_src_feats, self._in_dst_feats)
        feat = apply_to_each(self.feat_drop, feat) if hasattr(self, "feat_drop") else feat
        (h_src, h_dst), linears = expand_as_pair(feat, graph), self._linears()
        z_src = linears[0](h_src)
        is_shared = linears[0] is linears[-1] and not isinstance(feat, tuple)
        z_dst = expand_as_pair(z_src, graph)[1] if is_shared else linears[-1](h_dst)
        return self._by_head(z_src), self._by_head(z_dst), h_dst

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self._num_heads, self._out_feats))

    def _finish(self, out: Tensor, h_dst: Tensor, bias: Tensor | None) -> Tensor:
        if self.res_fc is not None:
            out = out + self._by_head(self.res_fc(h_dst))
        if bias is not None:
            out = out + self._by_head(bias)
        return out if self.activation is None else self.activation(out)


class GATConv(MultiHead):
    """h'ᵢ = Σⱼ αᵢⱼ W hⱼ for each head, with αᵢⱼ = softmaxⱼ(LeakyReLU(aₗ · W hⱼ + aᵣ · W hᵢ)).

    Args:
        in_feats: The width of the input. A pair of widths gives sources and destinations a W each.
        out_feats: The width of each head's output.
        num_heads: How many heads attend, each with its own W, aₗ and aᵣ.
        feat_drop: The share of input features that training drops.
        attn_drop: The share of the αᵢⱼ that training drops.
        negative_slope: LeakyReLU's slope below 0.
        residual: Whether to add hᵢ, through a linear layer if the widths differ.
        activation: A function of the result, applied last.
        allow_zero_in_degree: Whether to accept nodes without in-edges, whose sum is 0.
        bias: Whether to add a learnt bias.

    >>> import minidgl, torch
    >>> g = minidgl.add_self_loop(minidgl.graph(([0, 1], [1, 2])))
    >>> GATConv(8, 2, num_heads=4)(g, torch.ones(3, 8)).shape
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
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_linears(in_feats, width := num_heads * out_feats)
        self.attn_l = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.res_fc = shortcut(self._in_dst_feats, width, bias) if residual else None
        own_bias = bias and not isinstance(self.res_fc, nn.Linear)
        self.bias = nn.Parameter(torch.empty(width)) if own_bias else None
        self._bias, self.activation = bias, activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU, and zero biases."""
        glorot(*self._linears(), self.attn_l, self.attn_r, self.res_fc, bias=self.bias)

    def forward(
        self,
        graph: Graph,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> Tensor | Any:  # a pair, with `get_attention`
        """`(num_src, ..., in_feats)`, or a pair, to `(num_dst, ..., num_heads, out_feats)`.

        `edge_weight`, `(num_edges,)`, scales α after the softmax. With `get_attention`, α is
        returned as well, as `(num_edges, ..., num_heads, 1)`.
        """
        z_src, z_dst, h_dst = self._project(graph, feat)
        with graph.local_scope():
            # 1. Each end has its half of the score, and each edge adds its two
            graph.srcdata["left"] = head_scores(z_src, self.attn_l)
            graph.dstdata["right"] = head_scores(z_dst, self.attn_r)
            graph.apply_edges(fn.u_add_v("left", "right", "score"))
            # 2. α is the softmax over each node's in-edges
            alpha = self.attn_drop(edge_softmax(graph, self.leaky_relu(graph.edata.pop("score"))))
            if edge_weight is not None:
                check_edges(graph, edge_weight, "edge_weight")
                alpha = ops.gsddmm(graph, "mul", alpha, edge_weight, "e", "e")
            # 3. Each node sums α W hⱼ
            graph.srcdata["z"], graph.edata["alpha"] = z_src, alpha
            graph.update_all(fn.u_mul_e("z", "alpha", "m"), fn.sum("m", "out"))
            out = self._finish(graph.dstdata["out"], h_dst, self.bias)
        return (out, alpha) if get_attention else out

    def _relation_form(self) -> RelationForm | None:
        """The formula of `forward`, for `HeteroGraphConv` to run on many relations at once."""
        if self.res_fc is not None or drop_rate(self.feat_drop):
            return None
        src, dst = self._linears()[0], self._linears()[-1]
        settings = self._num_heads, self.leaky_relu.negative_slope, drop_rate(self.attn_drop)
        attention = dst.weight, self.attn_l, self.attn_r
        return RelationForm(settings, self.activation, src.weight, self.bias, *attention)


def head_scores(z: Tensor, attn: Tensor) -> Tensor:
    """a · z for each head: `(..., heads, width)` and `(1, heads, width)` to `(..., heads, 1)`."""
    return (z * attn).sum(-1, keepdim=True)
