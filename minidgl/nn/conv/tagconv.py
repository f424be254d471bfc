"""The topology adaptive convolution of Du et al. (2017)."""

import torch
from torch import Tensor, nn

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.conv.edgeweightnorm import EdgeWeightNorm
from minidgl.nn.input_checks import check_count, check_nodes
from minidgl.nn.layer import RELU_GAIN, Layer, RowFn, degree_power


class TAGConv(Layer):
    """H' = σ(b + Σₙ Sⁿ H Wₙ), for n from 0 to `k`, with S = √D⁻¹ A √D⁻¹ as in `SGConv`."""

    _promotes_integers = True

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 2,
        bias: bool = True,
        activation: RowFn | None = None,
    ) -> None:
        super().__init__()
        check_count("k", k, 0)
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self._activation = activation
        self.lin = nn.Linear((k + 1) * in_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot weights, scaled for ReLU."""
        nn.init.xavier_normal_(self.lin.weight, RELU_GAIN)

    def forward(self, graph: Graph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`; `edge_weight` is `(num_edges,)`."""
        check_nodes(self, graph, feat, self._in_feats)
        norm = degree_power(graph.in_degrees(), -0.5, feat)
        hops, message = [feat.to(norm.dtype)], fn.copy_u("h", "m")
        with graph.local_scope():
            if edge_weight is not None:
                graph.edata["s"] = EdgeWeightNorm("both")(graph, edge_weight).to(norm.dtype)
                norm, message = norm.new_ones(()), fn.u_mul_e("h", "s", "m")
            for _ in range(self._k):
                graph.ndata["h"] = hops[-1] * norm
                graph.update_all(message, fn.sum("m", "h"))
                hops.append(graph.ndata["h"] * norm)
        out = self.lin(torch.cat(hops, -1))
        return out if self._activation is None else self._activation(out)
