"""Graph attention, by Veličković et al. (2018)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends, check_edges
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
from minidgl.nn.second_body import RelationForm, drop_rate
from minidgl.utils import expand_as_pair


class GATConv(NeedsInEdges):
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
        super().__init__(allow_zero_in_degree)
        self._in_src_feats, self._in_dst_feats = src, dst = expand_as_pair(in_feats)
        self._num_heads, self._out_feats, width = num_heads, out_feats, num_heads * out_feats
        if isinstance(in_feats, tuple):
            self.fc_src = nn.Linear(src, width, bias=False)
            self.fc_dst = nn.Linear(dst, width, bias=False)
        else:
            self.fc = nn.Linear(src, width, bias=False)
        self.attn_l = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.res_fc = shortcut(dst, width, bias) if residual else None
        own_bias = bias and not isinstance(self.res_fc, nn.Linear)
        self.bias = nn.Parameter(torch.empty(width)) if own_bias else None
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU, and zero biases."""
        linears = [self.fc] if hasattr(self, "fc") else [self.fc_src, self.fc_dst]
        glorot(*linears, self.attn_l, self.attn_r, self.res_fc, bias=self.bias)

    def forward(
        self,
        graph: Graph,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`(num_src, ..., in_feats)`, or a pair, to `(num_dst, ..., num_heads, out_feats)`.

        `edge_weight`, `(num_edges,)`, scales α after the softmax. With `get_attention`, α is
        returned as well, as `(num_edges, ..., num_heads, 1)`.
        """
        both_ends(self, graph, feat, self._in_src_feats, self._in_dst_feats)
        feat = apply_to_each(self.feat_drop, feat)
        linears = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        heads = (self._num_heads, self._out_feats)
        z_src, z_dst = (z.unflatten(-1, heads) for z in on_both_ends(graph, feat, *linears))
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
            out = graph.dstdata["out"]
        if self.res_fc is not None:
            out = out + self.res_fc(expand_as_pair(feat, graph)[1]).unflatten(-1, heads)
        if self.bias is not None:
            out = out + self.bias.view(heads)
        if self.activation is not None:
            out = self.activation(out)
        return (out, alpha) if get_attention else out

    def _relation_form(self) -> RelationForm | None:
        """The formula of `forward`, for `HeteroGraphConv` to run on many relations at once."""
        if self.res_fc is not None or drop_rate(self.feat_drop):
            return None
        src, dst = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        settings = self._num_heads, self.leaky_relu.negative_slope, drop_rate(self.attn_drop)
        attention = dst.weight, self.attn_l, self.attn_r
        return RelationForm(settings, self.activation, src.weight, self.bias, *attention)


def head_scores(z: Tensor, attn: Tensor) -> Tensor:
    """a · z for each head: `(..., heads, width)` and `(1, heads, width)` to `(..., heads, 1)`."""
    return (z * attn).sum(-1, keepdim=True)
