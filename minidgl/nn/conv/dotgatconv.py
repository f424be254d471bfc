"""Graph attention by scaled dot products."""

from typing import Any

from torch import nn

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges
from minidgl.nn.inputs import both_ends
from minidgl.utils import expand_as_pair


class DotGatConv(NeedsInEdges):
    """h'ᵢ = Σⱼ αᵢⱼ W hⱼ for each head, with αᵢⱼ = softmaxⱼ(W hᵢ · W hⱼ / √out_feats).

    `in_feats` may be a pair of sizes, for sources and destinations, which then have a W each.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self._in_src_feats, self._in_dst_feats = src, dst = expand_as_pair(in_feats)
        self._num_heads, self._out_feats, width = num_heads, out_feats, num_heads * out_feats
        if isinstance(in_feats, tuple):
            self.fc_src = nn.Linear(src, width, bias=False)
            self.fc_dst = nn.Linear(dst, width, bias=False)
        else:
            self.fc = nn.Linear(src, width, bias=False)

    def forward(self, graph: Graph, feat: Any, get_attention: bool = False) -> Any:
        """`(num_src, in_feats)`, or a pair, to `(num_dst, num_heads, out_feats)`.

        With `get_attention`, α is returned as well, as `(num_edges, num_heads, 1)`.
        """
        self.check(graph, feat)
        h_src, h_dst = both_ends(graph, feat, (self._in_src_feats, self._in_dst_feats))
        fc_src, fc_dst = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        heads = (self._num_heads, self._out_feats)
        keys = fc_src(h_src).unflatten(-1, heads)
        same = fc_dst is fc_src and h_dst is h_src
        queries = keys if same else fc_dst(h_dst).unflatten(-1, heads)
        alpha = ops.edge_softmax(graph, ops.u_dot_v(graph, keys, queries) / self._out_feats**0.5)
        out = ops.u_mul_e_sum(graph, keys, alpha)
        return (out, alpha) if get_attention else out
