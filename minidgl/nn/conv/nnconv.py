"""The edge network of Gilmer et al. (2017)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.base import check_option
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import both_ends, check_edges, check_input, sources, width_of
from minidgl.nn.layer import AGGREGATORS, Features, Layer, RowFn, Size, glorot, shortcut
from minidgl.utils import expand_as_pair


class NNConv(Layer):
    """h'ᵢ = b + meanⱼ hⱼ f(eⱼᵢ), where `edge_func` f gives each edge j → i a matrix.

    The matrix is `(in_feats, out_feats)`, or that flattened. `aggregator_type` is `mean`, `sum`
    or `max`; as in DGL, the maximum is taken for each input feature before they are added up.
    `in_feats` may be a pair of sizes, for sources and destinations.
    """

    def __init__(
        self,
        in_feats: Size,
        out_feats: int,
        edge_func: RowFn,
        aggregator_type: str = "mean",
        residual: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_option("aggregator_type", aggregator_type, AGGREGATORS)
        self._in_src_feats, self._in_dst_feats = expand_as_pair(in_feats)
        self._out_feats, self._aggre_type, self.edge_func = out_feats, aggregator_type, edge_func
        self.res_fc = shortcut(self._in_dst_feats, out_feats) if residual else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights for the residual, and a zero bias. `edge_func` is left as it is."""
        glorot(self.res_fc, bias=self.bias)

    def forward(self, graph: Graph, feat: Features, efeat: Tensor) -> Tensor:
        """`(num_src, in_feats)`, or a pair, and `(num_edges, ...)` to `(num_dst, out_feats)`."""
        h_src = sources(self, graph, feat, self._in_src_feats)
        check_input(self, check_edges(graph, efeat, "efeat"), "efeat", width_of(self.edge_func))
        shape, each_input = (self._in_src_feats, self._out_feats), self._aggre_type == "max"

        def message(edges: EdgeBatch) -> dict[str, Tensor]:
            matrices = self.edge_func(edges.data["e"])
            check_edges(graph, matrices, "edge_func(efeat)", shape[0] * shape[1])
            products = edges.src["h"].unsqueeze(-1) * matrices.reshape(-1, *shape)
            return {"m": products if each_input else products.sum(1)}

        with graph.local_scope():
            graph.srcdata["h"], graph.edata["e"] = h_src, efeat
            graph.update_all(message, getattr(fn, self._aggre_type)("m", "out"))
            out = graph.dstdata["out"].sum(1) if each_input else graph.dstdata["out"]
        if self.res_fc is not None:
            out = out + self.res_fc(both_ends(self, graph, feat, None, self._in_dst_feats)[1])
        return out if self.bias is None else out + self.bias
