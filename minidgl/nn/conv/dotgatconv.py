"""Graph attention by scaled dot products."""

from torch import Tensor, nn

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends
from minidgl.nn.layer import Features, NeedsInEdges, Size, on_both_ends
from minidgl.utils import expand_as_pair


class DotGatConv(NeedsInEdges):
    """h'ᵢ = Σⱼ αᵢⱼ W hⱼ for each head, with αᵢⱼ = softmaxⱼ(W hᵢ · W hⱼ / √out_feats).

    `in_feats` may be a pair of sizes, for sources and destinations, which then have a W each.
    """

    def __init__(
        self,
        in_feats: Size,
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

    def forward(
        self, graph: Graph, feat: Features, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`(num_src, in_feats)`, or a pair, to `(num_dst, num_heads, out_feats)`.

        With `get_attention`, α is returned as well, as `(num_edges, num_heads, 1)`.
        """
        both_ends(self, graph, feat, self._in_src_feats, self._in_dst_feats)
        linears = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        keys, queries = on_both_ends(graph, feat, *linears)
        with graph.local_scope():
            graph.srcdata["key"] = keys.unflatten(-1, (self._num_heads, -1))
            graph.dstdata["query"] = queries.unflatten(-1, (self._num_heads, -1))
            graph.apply_edges(fn.u_dot_v("key", "query", "score"))
            alpha = edge_softmax(graph, graph.edata["score"] / self._out_feats**0.5)
            graph.edata["alpha"] = alpha
            graph.update_all(fn.u_mul_e("key", "alpha", "m"), fn.sum("m", "out"))
            return (graph.dstdata["out"], alpha) if get_attention else graph.dstdata["out"]
