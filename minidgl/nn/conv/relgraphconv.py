"""The relational graph convolution of Schlichtkrull et al. (2018)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.checks import check_features, is_eager
from minidgl.nn.inputs import both_ends, check_edges
from minidgl.nn.linear import is_plain, width_of
from minidgl.nn.parts import RELU_GAIN
from minidgl.nn.typed_linear import TypedLinear, check_types, rows_for
from minidgl.utils import expand_as_pair


class RelGraphConv(nn.Module):
    """h'ᵢ = σ(b + hᵢ W₀ + Σⱼ cⱼᵢ hⱼ Wᵣ), over the edges j → i, each of some relation r.

    It takes one graph whose edges are labelled with their relations, as `to_homogeneous` makes.
    `regularizer` and `num_bases`, by default `num_rels`, are those of `TypedLinear`. `self_loop`
    adds the term in W₀, `layer_norm` normalises the sum, and `dropout` applies last.

    >>> import minidgl, torch
    >>> g = minidgl.graph(([0, 1, 2], [1, 2, 1]))
    >>> RelGraphConv(8, 2, num_rels=3)(g, torch.ones(3, 8), torch.tensor([0, 2, 0])).shape
    torch.Size([3, 2])
    """

    presorted = False  # subclasses written for DGL pass it on to `linear_r`

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        num_rels: int,
        regularizer: str | None = None,
        num_bases: int | None = None,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        self_loop: bool = True,
        dropout: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        num_bases = num_rels if num_bases is None else num_bases
        self.linear_r = TypedLinear(in_feat, out_feat, num_rels, regularizer, num_bases)
        self.bias, self.self_loop, self.layer_norm = bias, self_loop, layer_norm
        if bias:
            self.h_bias = nn.Parameter(torch.zeros(out_feat))
        if layer_norm:
            self.layer_norm_weight = nn.LayerNorm(out_feat)
        if self_loop:
            self.loop_weight = nn.Parameter(torch.empty(in_feat, out_feat))
            nn.init.xavier_uniform_(self.loop_weight, RELU_GAIN)
        self.activation, self.dropout = activation, nn.Dropout(dropout)

    def forward(
        self,
        g: Graph,
        feat: Tensor,
        etypes: Tensor,
        norm: Tensor | None = None,
        *,
        presorted: bool = False,
    ) -> Tensor:
        """`(num_src, in_feat)` to `(num_dst, out_feat)`. `etypes`, `(num_edges,)`, holds each r.

        `norm`, `(num_edges, 1)`, holds each c, or they are 1. `presorted` is not needed.
        """
        if self.self_loop:
            feat, own = both_ends(g, feat, width_of(self.linear_r))
        else:
            check_features(g, feat := expand_as_pair(feat)[0], width_of(self.linear_r))
        check_types(etypes, "etypes", g.num_edges(), getattr(self.linear_r, "num_types", 2**31))
        if norm is not None:
            check_edges(g, norm, "norm", 1)
            norm = norm.reshape(-1)
        out = self._sum(g, feat, etypes.reshape(-1), norm)
        if self.layer_norm:
            out = self.layer_norm_weight(out)
        bias = self.h_bias if self.bias else None
        if self.self_loop:
            out = out + ops.linear(own, self.loop_weight.T, bias)
        elif bias is not None:
            out = out + bias
        return self.dropout(out if self.activation is None else self.activation(out))

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """What each edge sends. It is called only if it or `linear_r` was changed: see `_sum`."""
        sent = self.linear_r(edges.src["h"], edges.data["etype"], self.presorted)
        return {"m": sent * edges.data["norm"] if "norm" in edges.data else sent}

    def _sum(self, g: Graph, feat: Tensor, etypes: Tensor, norm: Tensor | None) -> Tensor:
        """The sum of `message` into each node, with a product for many edges at a time."""
        linear = self.linear_r
        if type(self).message is not RelGraphConv.message or not is_plain(linear, kind=TypedLinear):
            with g.local_scope():
                g.srcdata["h"], g.edata["etype"] = feat, etypes
                if norm is not None:
                    g.edata["norm"] = norm[:, None]
                g.update_all(self.message, fn.sum("m", "h"))
                return g.dstdata["h"]
        # A sum for each node and basis needs one product in all. The other way has a sum for each
        # node and relation, as far as the edges go, and each relation costs as much as 200 more.
        nodes, kinds = g.num_dst_nodes(), linear.num_types
        if linear.regularizer == "basis" and (
            not is_eager()
            or 2 * linear.num_bases * nodes <= min(g.num_edges(), kinds * nodes) + 200 * kinds
        ):
            mix = linear.coeff.index_select(0, etypes)
            mix = mix if norm is None else mix * norm[:, None]
            sums = ops.u_mul_e_sum(g, feat[:, None], mix[:, :, None])
            return ops.linear(sums.flatten(1), linear.W.flatten(0, 1).T)
        weight = linear.matrices()
        return ops.typed_spmm(g, rows_for(weight, feat), weight, etypes, norm).flatten(1)
