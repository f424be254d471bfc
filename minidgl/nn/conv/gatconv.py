"""Graph attention, by Veličković et al. (2018)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges, check_features
from minidgl.nn.linear import dense, is_plain
from minidgl.nn.parts import RELU_GAIN
from minidgl.utils import expand_as_pair


class GATConv(NeedsInEdges):
    """h'ᵢ = Σⱼ αᵢⱼ W hⱼ for each head, with αᵢⱼ = softmaxⱼ(LeakyReLU(aₗ · W hⱼ + aᵣ · W hᵢ)).

    `feat_drop` drops input features and `attn_drop` drops αᵢⱼ. `in_feats` may be a pair of
    sizes, for sources and destinations, which then have a W each.

    >>> import minidgl, torch
    >>> g = minidgl.add_self_loop(minidgl.graph(([0, 1], [1, 2])))
    >>> GATConv(8, 2, num_heads=4)(g, torch.ones(3, 8)).shape
    torch.Size([3, 4, 2])
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self._in_src_feats, self._in_dst_feats = src, dst = expand_as_pair(in_feats)
        self._num_heads, self._out_feats, width = num_heads, out_feats, num_heads * out_feats
        if isinstance(in_feats, tuple):
            self.fc_src, self.fc_dst = (
                nn.Linear(src, width, bias=False),
                nn.Linear(dst, width, bias=False),
            )
        else:
            self.fc = nn.Linear(src, width, bias=False)
        self.attn_l = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.res_fc: nn.Module | None = None
        if residual:
            self.res_fc = nn.Identity() if dst == width else nn.Linear(dst, width, bias=bias)
        own_bias = bias and not isinstance(self.res_fc, nn.Linear)
        self.bias = nn.Parameter(torch.empty(width)) if own_bias else None
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU, and zero biases."""
        linears = [self.fc] if hasattr(self, "fc") else [self.fc_src, self.fc_dst]
        residual = [self.res_fc] if isinstance(self.res_fc, nn.Linear) else []
        for weight in (
            [m.weight for m in linears] + [self.attn_l, self.attn_r] + [m.weight for m in residual]
        ):
            nn.init.xavier_normal_(weight, RELU_GAIN)
        for bias in [self.bias] + [m.bias for m in residual]:
            if bias is not None:
                nn.init.zeros_(bias)

    def forward(
        self,
        graph: Graph,
        feat: Any,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> Any:
        """`(num_src, ..., in_feats)`, or a pair, to `(num_dst, ..., num_heads, out_feats)`.

        `edge_weight`, `(num_edges,)`, scales α after the softmax. With `get_attention`, α is
        returned as well, as `(num_edges, ..., num_heads, 1)`.
        """
        self.check(graph, feat, (self._in_src_feats, self._in_dst_feats))
        heads = (self._num_heads, self._out_feats)
        fc_src, fc_dst = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        feat = tuple(map(self.feat_drop, feat)) if isinstance(feat, tuple) else self.feat_drop(feat)
        h_src, h_dst = expand_as_pair(feat, graph)
        check_features(graph, (h_src, h_dst), (None, self._in_dst_feats))
        z_src = dense(fc_src, h_src).unflatten(-1, heads)
        if isinstance(feat, tuple) or fc_src is not fc_dst:
            z_dst = dense(fc_dst, h_dst).unflatten(-1, heads)
        else:
            z_dst = expand_as_pair(z_src, graph)[1]
        left, right = _scores(z_src, self.attn_l), _scores(z_dst, self.attn_r)
        stock = is_plain(self.attn_drop, kind=nn.Dropout)
        if get_attention or not (stock and is_plain(self.leaky_relu, kind=nn.LeakyReLU)):
            alpha = self.attn_drop(
                ops.edge_softmax(graph, self.leaky_relu(ops.u_add_v(graph, left, right)))
            )
            if edge_weight is not None:
                alpha = ops.gsddmm(graph, "mul", alpha, edge_weight, "e", "e")
            out = ops.u_mul_e_sum(graph, z_src, alpha)
        else:
            dropout = self.attn_drop.p if self.attn_drop.training else 0.0
            out = ops.attention(
                graph, left, right, z_src, self.leaky_relu.negative_slope, dropout, edge_weight
            )
        if self.res_fc is not None:
            out = out + dense(self.res_fc, h_dst).unflatten(-1, heads)
        if self.bias is not None:
            out = out + self.bias.view(heads)
        if self.activation is not None:
            out = self.activation(out)
        return (out, alpha) if get_attention else out


def _scores(z: Tensor, attn: Tensor) -> Tensor:
    """a · z for each head, as a matrix product, which needs no second tensor the size of `z`."""
    heads = attn.shape[1]
    per_head = torch.eye(heads, dtype=attn.dtype, device=attn.device).unsqueeze(-1) * attn
    return ops.linear(z.flatten(-2), per_head.flatten(1)).unsqueeze(-1)
