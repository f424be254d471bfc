"""Attention by cosine similarity, by Thekumparampil et al. (2018)."""

import torch.nn.functional as F
from torch import Tensor

import minidgl.function as fn
from minidgl.base import DGLError
from minidgl.graph import Graph
from minidgl.nn.functional import edge_softmax
from minidgl.nn.input_checks import both_ends
from minidgl.nn.layer import Features, NeedsInEdges, add_scalar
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
            raise DGLError(f"feat is {h_src.dtype}, but cosines need floats: feat = feat.float().")
        with graph.local_scope():
            graph.srcdata["h"], graph.srcdata["left"] = h_src, F.normalize(h_src, dim=-1)
            is_pair = isinstance(feat, tuple)
            unit = F.normalize(h_dst, dim=-1) if is_pair else graph.srcdata["left"]
            graph.dstdata["right"] = unit[: graph.num_dst_nodes()] if graph.is_block else unit
            graph.apply_edges(fn.u_dot_v("left", "right", "cosine"))
            graph.edata["alpha"] = edge_softmax(graph, self.beta * graph.edata["cosine"])
            graph.update_all(fn.u_mul_e("h", "alpha", "m"), fn.sum("m", "out"))
            return graph.dstdata["out"]
