"""Attention by cosine similarity, by Thekumparampil et al. (2018)."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor

import minidgl.function as fn
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends, check_dtype
from minidgl.nn.layer import Features, NeedsInEdges, add_scalar, on_both_ends
from minidgl.utils import check_eq_shape


class AGNNConv(NeedsInEdges):
    """h'ᵢ = Σⱼ softmaxⱼ(β cos(hᵢ, hⱼ)) hⱼ, over the edges j → i."""

    beta: Tensor

    def __init__(
        self, init_beta: float = 1.0, learn_beta: bool = True, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(allow_zero_in_degree)
        add_scalar(self, "beta", init_beta, learn_beta)

    def forward(self, graph: Graph, feat: Features) -> Tensor:
        """`(num_src, ..., width)`, or a (source, destination) pair, to `(num_dst, ..., width)`."""
        h_src, h_dst = both_ends(self, graph, feat)
        check_eq_shape((h_src, h_dst))
        if not h_src.is_floating_point():
            check_dtype(self, h_src, "feat")
        unit = partial(F.normalize, dim=-1)
        with graph.local_scope():
            graph.srcdata["h"] = h_src
            graph.srcdata["left"], graph.dstdata["right"] = on_both_ends(graph, feat, unit, unit)
            graph.apply_edges(fn.u_dot_v("left", "right", "cosine"))
            graph.edata["alpha"] = edge_softmax(graph, self.beta * graph.edata["cosine"])
            graph.update_all(fn.u_mul_e("h", "alpha", "m"), fn.sum("m", "out"))
            return graph.dstdata["out"]
