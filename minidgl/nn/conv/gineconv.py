"""GIN with edge features, by Hu et al. (2020)."""

import torch
from torch import Tensor

import minidgl.function as fn
from minidgl.base import DGLError
from minidgl.core.udf import EdgeBatch
from minidgl.graph import Graph
from minidgl.nn.input_checks import both_ends, check_edges, check_input, width_of
from minidgl.nn.layer import Features, Layer, RowFn, add_scalar
from minidgl.utils import check_eq_shape


class GINEConv(Layer):
    """h'ᵢ = f((1 + ε) hᵢ + Σⱼ ReLU(hⱼ + eⱼᵢ)), over the edges j → i, where f is `apply_func`."""

    eps: Tensor

    def __init__(
        self, apply_func: RowFn | None = None, init_eps: float = 0, learn_eps: bool = False
    ) -> None:
        super().__init__()
        self.apply_func = apply_func
        add_scalar(self, "eps", init_eps, learn_eps)

    def message(self, edges: EdgeBatch) -> dict[str, Tensor]:
        """ReLU(hⱼ + eⱼᵢ). A subclass may send something else."""
        return {"m": torch.relu(edges.src["hn"] + edges.data["he"])}

    def forward(self, graph: Graph, node_feat: Features, edge_feat: Tensor) -> Tensor:
        """`(num_src, width)`, or a pair, and `(num_edges, width)` to a row per destination."""
        h_src, h_dst = both_ends(self, graph, node_feat)
        check_eq_shape((h_src, h_dst))
        check_edges(graph, edge_feat, "edge_feat")
        if edge_feat.dim() != h_src.dim() or edge_feat.shape[-1] not in (1, h_src.shape[-1]):
            raise DGLError(
                f"edge_feat has rows of shape {tuple(edge_feat.shape[1:])}, but is added to node "
                f"features of shape {tuple(h_src.shape[1:])}. Embed both to one width."
            )
        with graph.local_scope():
            graph.srcdata["hn"], graph.edata["he"] = h_src, edge_feat
            graph.update_all(self.message, fn.sum("m", "neighbours"))
            out = torch.addcmul(graph.dstdata["neighbours"], h_dst, 1 + self.eps)
        check_input(self, out, "node_feat", width_of(self.apply_func))
        return out if self.apply_func is None else self.apply_func(out)
