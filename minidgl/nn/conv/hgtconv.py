"""The heterogeneous graph transformer of Hu et al. (2020)."""

from typing import Any

import torch
from torch import Tensor, nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import is_eager
from minidgl.nn.inputs import both_ends, check_not_overridden
from minidgl.nn.linear import is_plain
from minidgl.nn.typed_linear import TypedLinear, check_types, rows_for, widened


class HGTConv(nn.Module):
    """Attention whose keys, queries and values depend on the types of the nodes and of the edges.

    For each head, an edge j → i of type r scores μᵣ (kⱼ Aᵣ) · qᵢ / √head_size and sends vⱼ Mᵣ.
    The sum, weighted by the softmax of the scores, goes through a linear layer of i's type and
    `dropout`, and is mixed with the input. `use_norm` adds a layer norm. It takes one graph whose
    nodes and edges are labelled with their types, as `to_homogeneous` makes.
    """

    def __init__(
        self,
        in_size: int,
        head_size: int,
        num_heads: int,
        num_ntypes: int,
        num_etypes: int,
        dropout: float = 0.2,
        use_norm: bool = False,
    ) -> None:
        super().__init__()
        self.in_size, self.head_size, self.num_heads = in_size, head_size, num_heads
        self.use_norm, width, heads = use_norm, num_heads * head_size, range(num_heads)
        self.linear_k = TypedLinear(in_size, width, num_ntypes)
        self.linear_q = TypedLinear(in_size, width, num_ntypes)
        self.linear_v = TypedLinear(in_size, width, num_ntypes)
        self.linear_a = TypedLinear(width, width, num_ntypes)
        self.relation_pri = nn.ParameterList(torch.ones(num_etypes) for _ in heads)
        square = head_size, head_size, num_etypes
        self.relation_att = nn.ModuleList(TypedLinear(*square) for _ in heads)
        self.relation_msg = nn.ModuleList(TypedLinear(*square) for _ in heads)
        self.skip, self.drop = nn.Parameter(torch.ones(num_ntypes)), nn.Dropout(dropout)
        if use_norm:
            self.norm = nn.LayerNorm(width)
        if in_size != width:
            self.residual_w = nn.Parameter(torch.empty(in_size, width))
            nn.init.xavier_uniform_(self.residual_w)

    def forward(
        self, g: Graph, x: Tensor, ntype: Tensor, etype: Tensor, *, presorted: bool = False
    ) -> Tensor:
        """`(num_src, in_size)` to `(num_dst, num_heads * head_size)`.

        `ntype` is `(num_src,)` and `etype` is `(num_edges,)`. `presorted` is not needed.
        """
        check_not_overridden(self, "message")
        x, own = both_ends(g, x, self.in_size)
        check_types(ntype, "ntype", g.num_src_nodes(), len(self.skip))
        check_types(etype, "etype", g.num_edges(), len(self.relation_pri[0]))
        own_type, heads = ntype.reshape(-1)[: g.num_dst_nodes()], (self.num_heads, self.head_size)
        key = self.linear_k(x, ntype).unflatten(1, heads)
        query = self.linear_q(own, own_type).unflatten(1, heads)
        value = self.linear_v(x, ntype).unflatten(1, heads)
        out = self._attend(g, key, query, value, etype.reshape(-1)).flatten(1)
        out = self.drop(self.linear_a(out, own_type))
        if own.shape[1] != out.shape[1]:
            own = ops.linear(own, self.residual_w.T)
        share = self.skip.sigmoid().index_select(0, own_type)[:, None]
        out = torch.addcmul(own, out - own, share)
        return self.norm(out) if self.use_norm else out

    def _attend(self, g: Graph, key: Tensor, query: Tensor, value: Tensor, etype: Tensor) -> Tensor:
        if not is_plain(*self.relation_att, *self.relation_msg, kind=TypedLinear):
            keys = _on_edges(self.relation_att, ops.copy_u(g, key), etype)
            prior = torch.stack(list(self.relation_pri), 1)[etype, :, None] / self.head_size**0.5
            alpha = ops.edge_softmax(g, ops.e_dot_v(g, keys, query) * prior)
            sent = _on_edges(self.relation_msg, ops.copy_u(g, value), etype)
            return ops.copy_e_sum(g, sent * alpha)
        # (k A) · q is k · (q Aᵀ), and Σ α v M is (Σ α v) M. So both products are made once for each
        # destination and type, and not for each edge.
        scale = torch.stack(list(self.relation_pri), 1)[:, :, None, None] / self.head_size**0.5
        ask, send = _by_head(self.relation_att).mT * scale, _by_head(self.relation_msg)
        if not is_eager():  # how edges group depends on values, which torch cannot trace
            asked = ops.gather_mm(ops.copy_v(g, query), ask, idx_b=etype)
            alpha = ops.edge_softmax(g, ops.u_dot_e(g, key, asked))
            return ops.typed_spmm(g, value, send, etype, alpha)
        into, onto, lengths = ops.typed_pairs(g, etype, len(ask))
        ask, send = widened(ask), widened(send)
        asked = ops.segment_mm(rows_for(ask, ops.copy_v(onto, query)), ask, lengths)
        scores = ops.u_dot_v(into, key, asked.view(-1, *key.shape[1:]))
        sums = ops.u_mul_e_sum(into, value, ops.edge_softmax(g, scores))
        return ops.copy_u_sum(onto, ops.segment_mm(rows_for(send, sums), send, lengths))


def _by_head(layers: Any) -> Tensor:
    return torch.stack([layer.W for layer in layers], 1)


def _on_edges(layers: Any, x: Tensor, etype: Tensor) -> Tensor:
    return torch.stack([layer(head, etype, False) for layer, head in zip(layers, x.unbind(1))], 1)
