"""The gated graph neural network of Li et al. (2016)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import minidgl.function as fn
from minidgl import ops
from minidgl.base import DGLError
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import check_count, check_edges, check_input, check_nodes
from minidgl.nn.layer import Layer, glorot
from minidgl.nn.second_body import can_read_values, may_skip
from minidgl.ops.typed_products import check_range
from minidgl.runtime import private


class GatedGraphConv(Layer):
    """hᵢ ← GRU(Σⱼ (Wₜ hⱼ + bₜ), hᵢ), `n_steps` times, where t is the type of the edge j → i.

    The input is first padded with zeros to `out_feats`. `bias` is that of the GRU.
    """

    def __init__(
        self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True
    ) -> None:
        super().__init__()
        check_count("out_feats, which the input is padded to,", out_feats, in_feats)
        self._in_feats, self._out_feats = in_feats, out_feats
        self._n_steps = check_count("n_steps", n_steps, 0)
        self._n_etypes = check_count("n_etypes", n_etypes, 1)
        self.linears = nn.ModuleList(nn.Linear(out_feats, out_feats) for _ in range(n_etypes))
        self.gru = nn.GRUCell(out_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """A fresh GRU, Glorot weights scaled for ReLU, and zero biases."""
        self.gru.reset_parameters()
        glorot(*self.linears)

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Has no effect: this layer accepts nodes without in-edges in any case."""

    def forward(self, graph: Graph, feat: Tensor, etypes: Tensor | None = None) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`.

        `etypes`, `(num_edges,)`, holds each edge's type. With one type it may be left out.
        """
        check_nodes(self, graph, feat)
        fits = feat.dim() == 2 and feat.shape[1] <= self._out_feats  # any width that can be padded
        check_input(self, feat, "feat", feat.shape[1] if fits else self._in_feats)
        h = F.pad(feat, (0, self._out_feats - feat.shape[1]))
        with graph.local_scope():
            if etypes is not None or self._n_etypes > 1:
                graph.edata["type"] = etypes = self._checked(graph, etypes)
                if may_skip(self.linears, nn.Linear) and not private.tracing():
                    return self._by_pairs(graph, h, etypes)
                check_range(etypes, "etypes", self._n_etypes)
            for _ in range(self._n_steps):
                graph.ndata["h"] = h
                graph.update_all(self.message, fn.sum("m", "total"))
                h = self.gru(graph.ndata["total"], h)
        return h

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """Wₜ hⱼ + bₜ."""
        m = self.linears[0](edges.src["h"])
        for t in range(1, self._n_etypes):
            m = torch.where(edges.data["type"][:, None] == t, self.linears[t](edges.src["h"]), m)
        return {"m": m}

    def _by_pairs(self, graph: Graph, h: Tensor, etypes: Tensor) -> Tensor:
        """Second body: an edge meets only its own type's weight, and not every type's."""
        pairs = ops.typed_pairs(graph, etypes, self._n_etypes, "etypes")
        weight = torch.stack([linear.get_parameter("weight").T for linear in self.linears])
        biases = torch.stack([linear.get_parameter("bias")[None] for linear in self.linears])
        bias = ops.typed_spmm(graph, torch.ones_like(h[:, :1]), biases, pairs)
        for _ in range(self._n_steps):
            h = self.gru(ops.typed_spmm(graph, h, weight, pairs) + bias, h)
        return h

    def _checked(self, graph: Graph, etypes: Tensor | None) -> Tensor:
        if etypes is None:
            raise DGLError(f"This layer has {self._n_etypes} edge types, so it needs etypes.")
        etypes = check_edges(graph, etypes, "etypes", 1).reshape(-1)
        if etypes.is_floating_point() and can_read_values() and etypes.frac().any():
            raise DGLError("etypes must hold whole numbers, but holds fractions.")
        return etypes.long()
