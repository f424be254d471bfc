"""Graph attention by scaled dot products."""

from torch import Tensor

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.conv.gatconv import MultiHead
from minidgl.nn.functional import edge_softmax
from minidgl.nn.layer import Features, Size


class DotGatConv(MultiHead):
    """h'ᵢ = Σⱼ αᵢⱼ W hⱼ for each head, with αᵢⱼ = softmaxⱼ(W hᵢ · W hⱼ / √out_feats).

    `in_feats` may be a pair of sizes, for sources and destinations, which then have a W each.
    """

    def __init__(
        self, in_feats: Size, out_feats: int, num_heads: int, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_linears(in_feats, num_heads * out_feats)

    def forward(
        self, graph: Graph, feat: Features, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`(num_src, in_feats)`, or a pair, to `(num_dst, num_heads, out_feats)`.

        With `get_attention`, α is returned as well, as `(num_edges, num_heads, 1)`.
        """
        keys, queries, _ = self._project(graph, feat)
        with graph.local_scope():
            graph.srcdata["key"], graph.dstdata["query"] = keys, queries
            graph.apply_edges(fn.u_dot_v("key", "query", "score"))
            alpha = edge_softmax(graph, graph.edata["score"] / self._out_feats**0.5)
            graph.edata["alpha"] = alpha
            graph.update_all(fn.u_mul_e("key", "alpha", "m"), fn.sum("m", "out"))
            return (graph.dstdata["out"], alpha) if get_attention else graph.dstdata["out"]
