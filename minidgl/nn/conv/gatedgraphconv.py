"""The gated graph neural network of Li et al. (2016)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minidgl import ops
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.checks import is_eager
from minidgl.nn.inputs import check_count, check_edges, check_nodes
from minidgl.nn.linear import is_plain
from minidgl.nn.parts import RELU_GAIN


class GatedGraphConv(nn.Module):
    """hᵢ ← GRU(Σⱼ (Wₜ hⱼ + bₜ), hᵢ), `n_steps` times, where t is the type of the edge j → i.

    The input is first padded with zeros to `out_feats`. `bias` is that of the GRU.
    """

    def __init__(
        self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True
    ) -> None:
        super().__init__()
        check_count("out_feats, which the input is padded to,", out_feats, in_feats)
        check_count("n_steps", n_steps, 0)
        check_count("n_etypes", n_etypes, 1)
        self._in_feats, self._out_feats = in_feats, out_feats
        self._n_steps, self._n_etypes = n_steps, n_etypes
        self.linears = nn.ModuleList(nn.Linear(out_feats, out_feats) for _ in range(n_etypes))
        self.gru = nn.GRUCell(out_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """A fresh GRU, Glorot weights scaled for ReLU, and zero biases."""
        self.gru.reset_parameters()
        for linear in self.linears:
            nn.init.xavier_normal_(linear.get_parameter("weight"), RELU_GAIN)
            nn.init.zeros_(linear.get_parameter("bias"))

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Has no effect: this layer accepts nodes without in-edges in any case."""

    def forward(self, graph: Graph, feat: Tensor, etypes: Tensor | None = None) -> Tensor:
        """`(num_nodes, in_feats)` to `(num_nodes, out_feats)`.

        `etypes`, `(num_edges,)`, holds each edge's type. With one type it may be left out.
        """
        check_nodes(self, graph, feat)
        if feat.dim() != 2 or feat.shape[1] > self._out_feats:
            raise DGLError(
                f"feat has shape {tuple(feat.shape)}, but this layer needs "
                f"({len(feat)}, {self._in_feats})."
            )
        h = F.pad(feat, (0, self._out_feats - feat.shape[1]))
        if etypes is None and self._n_etypes == 1:
            for _ in range(self._n_steps):
                h = self.gru(ops.copy_u_sum(graph, self.linears[0](h)), h)
            return h
        kinds = self._checked(graph, etypes)
        if not is_plain(*self.linears):
            src = graph.edges()[0]
            for _ in range(self._n_steps):
                sent = torch.stack([linear(h) for linear in self.linears])[kinds, src]
                h = self.gru(ops.copy_e_sum(graph, sent), h)
            return h
        weight = torch.stack([linear.weight.T for linear in self.linears])  # type: ignore[misc]
        biases = torch.stack([linear.bias[None] for linear in self.linears])  # type: ignore[index]
        bias = ops.typed_spmm(graph, torch.ones_like(h[:, :1]), biases, kinds)
        for _ in range(self._n_steps):
            h = self.gru(ops.typed_spmm(graph, h, weight, kinds) + bias, h)
        return h

    def _checked(self, graph: Graph, etypes: Tensor | None) -> Tensor:
        if etypes is None:
            raise DGLError(f"This layer has {self._n_etypes} edge types, so it needs etypes.")
        check_edges(graph, etypes, "etypes", 1)
        kinds = etypes.reshape(-1).long()
        if is_eager():
            wrong = (kinds.clamp(0, self._n_etypes - 1) != etypes.reshape(-1)).nonzero()
            if len(wrong):
                raise DGLError(
                    f"etypes must hold whole numbers from 0 to {self._n_etypes - 1}, but holds "
                    f"{etypes[wrong[0]].item()}."
                )
        return kinds
