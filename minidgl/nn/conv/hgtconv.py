"""The heterogeneous graph transformer of Hu et al. (2020)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends
from minidgl.nn.layer import Layer
from minidgl.nn.second_body import may_skip
from minidgl.nn.typed_linear import TypedLinear, rows_for, widened
from minidgl.ops.typed_products import Pairs, Segments, check_range, remembered, segments_of
from minidgl.runtime import private
from minidgl.structure.ids import as_kinds


class HGTConv(Layer):
    """Attention whose keys, queries and values depend on the types of the nodes and of the edges.

    For each head, an edge j → i of type r scores μᵣ (kⱼ Aᵣ) · qᵢ / √head_size and sends vⱼ Mᵣ.
    The sum, weighted by the softmax of the scores, goes through a linear layer of i's type and
    dropout, and is mixed with the input. It takes one graph whose nodes and edges are labelled
    with their types, as `to_homogeneous` makes.

    Args:
        in_size: The width of the input.
        head_size: The width of each head's output.
        num_heads: How many heads attend. Their outputs stand side by side.
        num_ntypes: How many node types there are; `ntype` runs from 0 to one less.
        num_etypes: How many edge types there are; `etype` runs from 0 to one less.
        dropout: The share of the result that training drops, before the input is mixed in.
        use_norm: Whether to apply a layer norm, last of all.

    >>> import minidgl, torch
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> ntype, etype = torch.tensor([0, 0, 1]), torch.tensor([0, 2])
    >>> HGTConv(8, 4, 3, num_ntypes=2, num_etypes=3)(g, torch.ones(3, 8), ntype, etype).shape
    torch.Size([3, 12])
    """

    presorted = False  # subclasses written for DGL pass it on to the `TypedLinear`s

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
        x, own = both_ends(self, g, x, self.in_size, self.in_size)
        ntype = as_kinds(ntype, "ntype", g.num_src_nodes(), g.device)
        etype = as_kinds(etype, "etype", g.num_edges(), g.device)
        counts, own_type = (len(self.skip), len(self.relation_pri[0])), ntype[: g.num_dst_nodes()]
        parts = [self.linear_k, self.linear_q, self.linear_v, self.linear_a]
        stock = may_skip([*parts, *self.relation_att, *self.relation_msg], TypedLinear)
        of_src: Segments | Tensor
        of_dst: Segments | Tensor
        if stock and type(self).message is HGTConv.message and not private.tracing():
            # One comparison finds all the groupings, so a device is waited for once.
            types = torch.cat([ntype, etype])
            of_src, of_dst, pairs = remembered(g.topology, types, _groups, *counts)
        else:
            of_src, of_dst, pairs = ntype, own_type, None
            check_range(ntype, "ntype", counts[0])
            check_range(etype, "etype", counts[1])
        heads = (self.num_heads, self.head_size)
        key = self.linear_k(x, of_src).unflatten(1, heads)
        query = self.linear_q(own, of_dst).unflatten(1, heads)
        value = self.linear_v(x, of_src).unflatten(1, heads)
        if pairs is not None:
            out = self._by_pairs(g, key, query, value, pairs)
        else:
            with g.local_scope():
                g.srcdata["k"], g.dstdata["q"], g.srcdata["v"] = key, query, value
                g.edata["etype"] = etype
                g.apply_edges(self.message)
                g.edata["m"] = g.edata["m"] * edge_softmax(g, g.edata["a"]).unsqueeze(-1)
                g.update_all(fn.copy_e("m", "m"), fn.sum("m", "out"))
                out = g.dstdata["out"]
        out = self.drop(self.linear_a(out.flatten(1), of_dst))
        if own.shape[1] != out.shape[1]:
            own = own @ self.residual_w
        share = self.skip.sigmoid().index_select(0, own_type)[:, None]
        out = torch.addcmul(own, out - own, share)
        return self.norm(out) if self.use_norm else out

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """Each head's score `a` and value `m`. The fields have DGL's names, for subclasses."""
        etype = edges.data["etype"]

        def each_head(linears: nn.ModuleList, x: Tensor) -> Tensor:
            return torch.stack([f(x[:, i], etype, False) for i, f in enumerate(linears)], 1)

        scores = (each_head(self.relation_att, edges.src["k"]) * edges.dst["q"]).sum(-1)
        prior = torch.stack(list(self.relation_pri), 1).index_select(0, etype) / self.sqrt_d
        return {"a": scores * prior, "m": each_head(self.relation_msg, edges.src["v"])}

    @property
    def sqrt_d(self) -> float:
        """What the scores are divided by."""
        return self.head_size**0.5

    def _by_pairs(
        self, g: Graph, key: Tensor, query: Tensor, value: Tensor, pairs: Pairs
    ) -> Tensor:
        """Second body: a product for each (type, destination) pair, and not for each edge.

        It rests on (k A) · q = k · (q Aᵀ) and Σ α v M = (Σ α v) M.
        """
        ask, send = (
            torch.stack([linear.get_parameter("W") for linear in linears], 1)
            for linears in (self.relation_att, self.relation_msg)
        )
        prior = torch.stack(list(self.relation_pri), 1)[:, :, None, None] / self.sqrt_d
        ask, send = widened(ask.mT * prior, query), widened(send, value)
        asked = ops.segment_mm(rows_for(ask, ops.copy_v(pairs.onto, query)), ask, pairs.lengths)
        scores = ops.u_dot_v(pairs.into, key, asked.view(-1, *key.shape[1:]))
        sums = ops.u_mul_e_sum(pairs.into, value, edge_softmax(g, scores))
        return ops.copy_u_sum(pairs.onto, ops.segment_mm(rows_for(send, sums), send, pairs.lengths))


def _groups(
    topology: Topology, types: Tensor, num_ntypes: int, num_etypes: int
) -> tuple[Segments, Segments, Pairs]:
    """The sources, the destinations and the edges by type. `types` holds the nodes' first."""
    ntype, etype = types.split([topology.num_src, topology.num_edges])
    nodes = [segments_of(x, num_ntypes, "ntype") for x in (ntype, ntype[: topology.num_dst])]
    return nodes[0], nodes[1], ops.typed_pairs(topology, etype, num_etypes, "etype")
