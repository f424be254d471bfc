"""Attention by cosine similarity, by Thekumparampil et al. (2018)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from minidgl import ops
from minidgl.graph import Graph
from minidgl.nn.checks import NeedsInEdges
from minidgl.nn.inputs import both_ends
from minidgl.nn.parts import add_scalar
from minidgl.utils import check_eq_shape


class AGNNConv(NeedsInEdges):
    """h'ᵢ = Σⱼ softmaxⱼ(β cos(hᵢ, hⱼ)) hⱼ, over the edges j → i."""

    beta: Tensor

    def __init__(
        self, init_beta: float = 1.0, learn_beta: bool = True, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(allow_zero_in_degree)
        add_scalar(self, "beta", init_beta, learn_beta)

    def forward(self, graph: Graph, feat: Any) -> Tensor:
        """`(num_src, ..., width)`, or a (source, destination) pair, to `(num_dst, ..., width)`."""
        self.check(graph, feat)
        h_src, h_dst = both_ends(graph, feat)
        check_eq_shape((h_src, h_dst))
        unit_src = F.normalize(h_src, dim=-1)
        unit_dst = unit_src if h_dst is h_src else F.normalize(h_dst, dim=-1)
        cosine = ops.u_dot_v(graph, unit_src, unit_dst)
        return ops.u_mul_e_sum(graph, h_src, ops.edge_softmax(graph, self.beta * cosine))
