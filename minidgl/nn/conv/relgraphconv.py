"""The relational graph convolution of Schlichtkrull et al. (2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import both_ends, check_edges, sources, width_of
from minidgl.nn.layer import RELU_GAIN, Layer, RowFn
from minidgl.nn.second_body import may_skip
from minidgl.nn.typed_linear import TypedLinear, rows_for
from minidgl.ops.typed_products import check_range
from minidgl.runtime import private
from minidgl.structure.ids import as_kinds


class RelGraphConv(Layer):
    """h'ᵢ = σ(b + hᵢ W₀ + Σⱼ cⱼᵢ hⱼ Wᵣ), over the edges j → i, each of some relation r.

    It takes one graph whose edges are labelled with their relations, as `to_homogeneous` makes.

    Args:
        in_feat: The width of the input.
        out_feat: The width of the output.
        num_rels: How many relations there are; `etypes` runs from 0 to one less.
        regularizer: `"basis"` makes each Wᵣ a learnt mix of `num_bases` shared matrices, and
            `"bdd"` gives it `num_bases` blocks on its diagonal. With None, each Wᵣ is free.
        num_bases: For the regularizer; by default `num_rels`.
        bias: Whether to add b.
        activation: σ, a function of the result.
        self_loop: Whether to add hᵢ W₀.
        dropout: The share of the output that training drops, last of all.
        layer_norm: Whether to normalise the sum over the edges.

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
        activation: RowFn | None = None,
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
        h = sources(self, g, feat, width := width_of(self.linear_r))
        etypes = as_kinds(etypes, "etypes", g.num_edges(), g.device)
        norm = None if norm is None else check_edges(g, norm, "norm", 1).reshape(-1, 1)
        is_stock = type(self).message is RelGraphConv.message
        if is_stock and may_skip([self.linear_r], TypedLinear):
            out = self._sum_first(g, h, etypes, norm)
        else:
            check_range(etypes, "etypes", getattr(self.linear_r, "num_types", 2**31))
            with g.local_scope():
                g.srcdata["h"], g.edata["etype"] = h, etypes
                if norm is not None:
                    g.edata["norm"] = norm
                elif is_stock:
                    g.edata.pop("norm", None)  # a field of the caller's is no argument
                g.update_all(self.message, fn.sum("m", "out"))
                out = g.dstdata["out"]
        if self.layer_norm:
            out = self.layer_norm_weight(out)
        bias = self.h_bias if self.bias else None
        if self.self_loop:
            own = both_ends(self, g, feat, None, width)[1]
            out = out + F.linear(own, self.loop_weight.T, bias)
        elif bias is not None:
            out = out + bias
        return self.dropout(out if self.activation is None else self.activation(out))

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """cⱼᵢ hⱼ Wᵣ. The fields have DGL's names, for subclasses."""
        sent = self.linear_r(edges.src["h"], edges.data["etype"], self.presorted)
        return {"m": sent * edges.data["norm"] if "norm" in edges.data else sent}

    def _sum_first(self, g: Graph, h: Tensor, etypes: Tensor, norm: Tensor | None) -> Tensor:
        """Second body: the edges that share a matrix and a destination share one product."""
        linear, nodes, kinds = self.linear_r, g.num_dst_nodes(), self.linear_r.num_types
        # A sum for each node and basis needs one product in all. The other way has a sum for each
        # node and relation, as far as the edges go, and each relation costs as much as 200 more.
        if linear.regularizer == "basis" and (
            private.tracing()
            or 2 * len(linear.W) * nodes <= min(g.num_edges(), kinds * nodes) + 200 * kinds
        ):
            check_range(etypes, "etypes", kinds)
            mix = linear.coeff.index_select(0, etypes)
            sums = ops.u_mul_e_sum(g, h[:, None], (mix if norm is None else mix * norm)[:, :, None])
            return sums.flatten(1) @ linear.W.flatten(0, 1)
        pairs = etypes if private.tracing() else ops.typed_pairs(g, etypes, kinds, "etypes")
        weight = linear.matrices(h)
        return ops.typed_spmm(g, rows_for(weight, h), weight, pairs, norm).flatten(1)
